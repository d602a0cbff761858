"""Executes a comparison's runs, a few at a time, and estimates how long they will take."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from statistics import median
from threading import Event, Lock

from ops_cli.compare.runs import OnRound, Run
from ops_cli.local_run import edge_threads
from ops_cli.output import progress_bar, say
from protofed.errors import ProtofedError
from protofed.wire.documents import Document

CHECK_SECONDS = 0.2
"""How often a wait for a run looks whether it should stop."""
_ROUNDS_FOR_ESTIMATE = 3

Execute = Callable[[Run, Mapping[str, object], OnRound, Event], Document]


class Schedule:
    def __init__(
        self, runs: Sequence[Run], at_once: int, edge_options: Mapping[str, object], execute: Execute = Run.execute
    ) -> None:
        self.failures: dict[str, str] = {}
        """Why each failed arm failed. Its other seeds are not tried, and the other arms go on."""
        self._runs = runs
        self._at_once = min(at_once, len(runs))
        self._edge_options = edge_options
        self._execute = execute
        self._pace = Pace()
        self._pace_lock = Lock()
        self._stop = Event()

    def run(self, finished: Callable[[Run, Document], str], *, only_estimate: bool = False) -> float | None:
        """Execute the runs, and return the first estimate of the seconds left. `finished` words a run's result."""
        estimate = None
        with ThreadPoolExecutor(self._at_once) as pool, progress_bar() as progress:
            bar = progress.add_task("timing the first rounds", total=sum(run.plan.job.rounds for run in self._runs))
            pending = {pool.submit(self._try, run): run for run in self._runs}
            try:
                while pending:
                    done, _ = wait(pending, CHECK_SECONDS, "FIRST_COMPLETED")
                    left = self._seconds_left([run for call, run in pending.items() if call not in done])
                    if left is not None and estimate is None:
                        estimate = left
                        say(f"This will take about {_duration(left)} more, going by the first rounds.")
                        if only_estimate:
                            break
                    for call in done:
                        run = pending.pop(call)
                        if result := call.result():
                            outlook = f" (about {_duration(left)} left)" if left and pending else ""
                            say(f"{run}: {finished(run, result)}{outlook}")
                    if left is not None:
                        under_way = "; ".join(str(run) for call, run in pending.items() if call.running())
                        rounds = sum(map(self._pace.rounds_seen, self._runs))
                        progress.update(bar, completed=rounds, description=f"{_duration(left)} left: {under_way}")
            finally:
                self._stop.set()
        return estimate

    def _seconds_left(self, runs: Sequence[Run]) -> float | None:
        with self._pace_lock:
            wanted = [run for run in runs if run.arm.name not in self.failures]
            return self._pace.seconds_left(wanted, self._at_once) if self._pace.known else None

    def _try(self, run: Run) -> Document | None:
        """Execute one run, in a thread of the pool. None if it is skipped or fails."""
        if self._stop.is_set() or run.arm.name in self.failures:
            return None

        def on_round(seconds: float, since_start: float | None) -> None:
            with self._pace_lock:
                self._pace.note(run, seconds, since_start)

        threads = self._edge_options.get("threads") or edge_threads(run.plan, self._at_once)
        try:
            result = self._execute(run, {**self._edge_options, "threads": threads}, on_round, self._stop)
        except ProtofedError as error:
            self.failures[run.arm.name] = str(error)
            say(f"{run}: {error}", "red")
            return None
        run.delete_state()
        return result


class Pace:
    """Estimates how long runs will take, from the rounds that have been timed."""

    def __init__(self) -> None:
        self._seconds: dict[Run, list[float]] = {}
        self._start_ups: dict[Run, float] = {}

    def note(self, run: Run, round_seconds: float, since_start: float | None) -> None:
        """Record a round's time. `since_start` is None for a round that an earlier command did."""
        self._seconds.setdefault(run, []).append(round_seconds)
        if since_start is not None:  # the processes start, and their first round loads the data
            self._start_ups.setdefault(run, since_start)

    def rounds_seen(self, run: Run) -> int:
        return len(self._seconds.get(run, ()))

    @property
    def known(self) -> bool:
        """Whether enough rounds have been timed for an estimate."""
        return any(self.rounds_seen(run) >= min(_ROUNDS_FOR_ESTIMATE, run.plan.job.rounds) for run in self._start_ups)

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


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
