"""Carries runs out, a few at a time, and says how far they have come."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from statistics import median
from threading import Event, Lock

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from ops_cli.compare.runs import Report, Run
from ops_cli.local_run import edge_threads
from ops_cli.output import Document, say, stderr
from protofed.errors import ProtofedError

# Estimates how long the runs will take, from the rounds that have been seen.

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


# Carries runs out, a few at a time, and says how far they have come.

_GLANCE_SECONDS = 0.2

Perform = Callable[[Run, Mapping[str, object], Report, Event], Document]


class Schedule:
    def __init__(
        self, runs: Sequence[Run], at_once: int, edge_options: Mapping[str, object], perform: Perform = Run.perform
    ) -> None:
        self.failures: dict[str, str] = {}
        """By arm. Its other seeds are not tried, and the other arms go on."""
        self._runs = runs
        self._at_once = min(at_once, len(runs))
        self._edge_options = edge_options
        self._perform_run = perform
        self._pace = Pace()
        self._pace_lock = Lock()
        self._stop = Event()

    def carry_out(self, finished: Callable[[Run, Document], str], *, only_estimate: bool = False) -> float | None:
        """`finished` gives the line to show for a run. Returns the first estimate of the seconds left."""
        columns = (TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}", markup=False))
        estimate = None
        with (
            ThreadPoolExecutor(self._at_once) as pool,
            Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as progress,
        ):
            bar = progress.add_task("timing the first rounds", total=sum(run.plan.job.rounds for run in self._runs))
            pending = {pool.submit(self._perform, run): run for run in self._runs}
            try:
                while pending:
                    done, _ = wait(pending, _GLANCE_SECONDS, "FIRST_COMPLETED")
                    left = self._seconds_left([run for call, run in pending.items() if call not in done])
                    if left is not None and estimate is None:
                        estimate = left
                        say(f"This will take about {in_words(left)} more, going by the first rounds.")
                        if only_estimate:
                            break
                    for call in done:
                        self._conclude(pending.pop(call), call, finished, left if pending else None)
                    if left is not None:
                        under_way = "; ".join(str(run) for call, run in pending.items() if call.running())
                        rounds = sum(map(self._pace.rounds_seen, self._runs))
                        progress.update(bar, completed=rounds, description=f"{in_words(left)} left: {under_way}")
            finally:
                self._stop.set()
        return estimate

    def _seconds_left(self, runs: Sequence[Run]) -> float | None:
        with self._pace_lock:
            wanted = [run for run in runs if run.arm.name not in self.failures]
            return self._pace.seconds_left(wanted, self._at_once) if self._pace.known else None

    def _perform(self, run: Run) -> Document | None:
        if self._stop.is_set() or run.arm.name in self.failures:
            return None

        def report(seconds: float, since_start: float | None) -> None:
            with self._pace_lock:
                self._pace.note(run, seconds, since_start)

        threads = self._edge_options.get("threads") or edge_threads(run.plan, self._at_once)
        try:
            return self._perform_run(run, {**self._edge_options, "threads": threads}, report, self._stop)
        except ProtofedError as error:
            self.failures[run.arm.name] = str(error)
            say(f"{run}: {error}", "red")
            return None

    def _conclude(
        self, run: Run, call: "Future[Document | None]", finished: Callable[[Run, Document], str], left: float | None
    ) -> None:
        if result := call.result():
            say(f"{run}: {finished(run, result)}" + (f" (about {in_words(left)} left)" if left else ""))
