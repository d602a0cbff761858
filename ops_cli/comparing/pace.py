"""Estimates how long the runs will take, from the rounds that have been seen."""

from collections.abc import Collection
from statistics import median

from ops_cli.comparing.runs import Run

ROUNDS_TO_SEE = 3


class Pace:
    def __init__(self) -> None:
        self._seconds: dict[Run, list[float]] = {}
        self._start_ups: dict[Run, float] = {}

    def note(self, run: Run, round_seconds: float, since_start: float | None) -> None:
        """`since_start` is None for a round that an earlier command did."""
        self._seconds.setdefault(run, []).append(round_seconds)
        if since_start is not None:  # the processes start, and their first round loads the data
            self._start_ups.setdefault(run, since_start)

    def rounds_seen(self, run: Run) -> int:
        return len(self._seconds.get(run, ()))

    @property
    def known(self) -> bool:
        return any(self.rounds_seen(run) >= min(ROUNDS_TO_SEE, run.plan.job.rounds) for run in self._start_ups)

    def seconds_left(self, runs: Collection[Run], at_once: int) -> float:
        each = [self._left(run) for run in runs]
        return max(sum(each) / at_once, *each, 0)

    def _left(self, run: Run) -> float:
        """An arm that has not been seen is taken to cost as much, for each share that it learns, as the others."""
        alike = [other for other in self._seconds if other.arm is run.arm] or list(self._seconds)
        a_share = median(median(self._seconds[other][1:] or self._seconds[other]) / _shares(other) for other in alike)
        seen = self.rounds_seen(run)
        start_up = 0 if seen else median(self._start_ups.values())
        return start_up + (run.plan.job.rounds - max(seen, 1)) * a_share * _shares(run)


def _shares(run: Run) -> int:
    return 1 if run.arm.kind == "alone" else int(run.plan.job.scenario.model_dump()["shares"])


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
