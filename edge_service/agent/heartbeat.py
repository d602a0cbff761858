"""Tells the cloud how a step is going, from a thread of its own, and hears when the step is cancelled."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from edge_service.agent.link import Link
from shared.errors import ProtofedError, Transient, WrongState
from shared.rounds import Step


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
