"""Wakes whoever waits for a change."""

import asyncio
import contextlib
import uuid


class Signal:
    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.revision = uuid.uuid4().hex

    def ring(self) -> None:
        self._event.set()
        self._event = asyncio.Event()
        self.revision = uuid.uuid4().hex

    async def wait(self, seconds: float | None = None) -> None:
        """Until the next ring, or for `seconds`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._event.wait()


class Signals:
    """One signal for each kind of waiter, so that one edge's answer does not wake all the other edges."""

    def __init__(self) -> None:
        self.edges = Signal()
        self.drivers = Signal()
        self.watchers = Signal()
        self.stopping = False

    def progressed(self) -> None:
        self.watchers.ring()

    def heard_from_edge(self) -> None:
        self.drivers.ring()
        self.progressed()

    def job_changed(self) -> None:
        self.edges.ring()
        self.heard_from_edge()

    def stop(self) -> None:
        """Make long polls answer now."""
        self.stopping = True
        self.job_changed()
