"""Wakes whoever waits for a change."""

import asyncio
import contextlib
import uuid


class Signal:
    def __init__(self) -> None:
        self._events: dict[int | None, asyncio.Event] = {}
        self._run, self._rings = uuid.uuid4().hex, 0

    @property
    def revision(self) -> str:
        return f"{self._run}-{self._rings}"

    def ring(self, only: int | None = None) -> None:
        """For everyone, or `only` for whoever waits under that id."""
        self._rings += 1
        for waiter in list(self._events) if only is None else self._events.keys() & {only}:
            self._events.pop(waiter).set()

    async def wait(self, seconds: float | None = None, waiter: int | None = None) -> None:
        """Until the next ring, or for `seconds`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._events.setdefault(waiter, asyncio.Event()).wait()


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

    def edge_changed(self, edge_id: int) -> None:
        self.edges.ring(only=edge_id)
        self.heard_from_edge()

    def job_changed(self) -> None:
        self.edges.ring()
        self.heard_from_edge()

    def stop(self) -> None:
        """Make long polls answer now."""
        self.stopping = True
        self.job_changed()
