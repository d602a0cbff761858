"""Threads that keep the cloud informed while the agent is busy: of a step's progress, and of the edge's alerts."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from edge_service.agent.link import Link
from edge_service.alerts import AlertList
from shared.alerts import Alert
from shared.errors import ProtofedError, Transient, WrongState
from shared.rounds import Step
from shared.wire.channel import LONGEST_HEARTBEAT_SECONDS

_STATUS_SECONDS = 0.5


@contextmanager
def beating(link: Link, step: Step) -> Iterator[Callable[[float], None]]:
    """Yields the function that takes the progress. It raises WrongState once the step is no longer wanted."""
    over = threading.Event()
    progress = 0.0

    def beat() -> None:
        while not over.wait(link.heartbeat_seconds):
            try:
                if not link.heartbeat(step, progress):
                    over.set()
            except Transient:
                pass  # work goes on while the cloud is away
            except ProtofedError:
                over.set()  # the next poll meets the same refusal, and acts on it

    def report(fraction: float) -> None:
        nonlocal progress
        progress = fraction
        if over.is_set():
            raise WrongState("the cloud has cancelled it")

    threading.Thread(target=beat, name="heartbeat", daemon=True).start()
    try:
        yield report
    finally:
        over.set()


class StatusReporter:
    """Keeps the edge's alerts current, and keeps it online while it loads an encoder or fetches a model."""

    def __init__(self, link: Link, alerts: AlertList) -> None:
        self._link = link
        self._alerts = alerts
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="status", daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread.ident is not None:
            self._thread.join(_STATUS_SECONDS)  # a call to a silent cloud must not hold up the edge's exit

    def _run(self) -> None:
        sent: list[Alert] | None = None
        sent_at = 0.0
        while not self._stop.is_set():
            self._alerts.edge = self._link.name or self._alerts.edge
            self._alerts.refresh()
            own, due = self._alerts.own, time.monotonic() - sent_at > LONGEST_HEARTBEAT_SECONDS
            # Alerts are repeated, as the cloud forgets them when it restarts.
            if self._link.name and (
                own != sent or (due and (own or self._link.silent_seconds > LONGEST_HEARTBEAT_SECONDS))
            ):
                with suppress(ProtofedError, ValueError):  # the agent deals with the first; the second is a closed link
                    self._link.report_status(own)
                    sent, sent_at = own, time.monotonic()
            self._stop.wait(_STATUS_SECONDS)
        self._alerts.close()
