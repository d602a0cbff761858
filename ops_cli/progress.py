"""A job's live progress on stderr: a line for each round and, on a terminal, a bar for the step under way."""

import time
from collections.abc import Iterable

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from ops_cli import output
from ops_cli.output import alerts, phase_name, say, state_name, stderr
from protofed.errors import Unreachable
from protofed.wire.v1 import ops_pb2 as pb

# In a log there is no bar, so a wait is reported once it has lasted this long.
_PATIENCE_SECONDS = 15


def show_progress(feed: Iterable[pb.GetJobResponse | Unreachable]) -> None:
    columns = (TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as progress:
        bar = progress.add_task("connecting", total=None)
        last_line_at, reported = time.monotonic(), ""
        alerted: list[str] = []
        for news in feed:
            if isinstance(news, Unreachable):
                status = f"{news} (still trying)"
            else:
                status = _status(news.job)
                progress.update(bar, total=news.job.rounds_planned or None, completed=_rounds_done(news.job))
                for completed in news.rounds:
                    say(output.round_line(completed, news.job))
                    last_line_at = time.monotonic()
                if not news.more_rounds:
                    for alert in (current := alerts(news.job)):
                        if alert not in alerted:
                            say(alert, "yellow")
                    alerted = current
            progress.update(bar, description=status)
            if progress.disable and status != reported and time.monotonic() - last_line_at > _PATIENCE_SECONDS:
                say(status)
                last_line_at, reported = time.monotonic(), status


def _status(job: pb.Job) -> str:
    doing = f"waiting for {job.waiting_for}" if job.waiting_for else state_name(job)
    return f"round {job.round}: {doing}" if job.round else doing


def _rounds_done(job: pb.Job) -> float:
    """Training is most of a round, so it stands for the round."""
    if phase_name(job) != "training":
        return job.round
    return job.round - 1 + sum(share.progress for share in job.shares) / max(len(job.shares), 1)
