"""What the cloud holds only in memory: who is online, how long each step has been open, and who waits for a change."""

import asyncio
import contextlib
import logging
import math
import time
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from cloud_service.store.jobs import Job
from protofed.rounds import Step
from protofed.wire.channel import HEARTBEAT_SECONDS, LONGEST_HEARTBEAT_SECONDS, OFFLINE_SECONDS

log = logging.getLogger(__name__)

# Wakes whoever waits for a change.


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


# How long each job's step has been open. Nothing here is stored, so deadlines start again with the cloud.

DISK_TROUBLE = "the cloud's disk is full or failing: see its log"
# Longer than the pause after which an edge, or the cloud itself, tries to store again.
_STANDSTILL_SECONDS = 5.0


class Clock:
    def __init__(self, step: Step) -> None:
        self.step = step
        self.quorum_at: float | None = None
        self.answered_at: dict[int, float] = {}
        """By share."""
        self._seconds = 0.0
        self._read_at = time.monotonic()
        self._still_until = -math.inf

    @property
    def seconds(self) -> float:
        now = time.monotonic()
        self._seconds += max(now - max(self._read_at, self._still_until), 0)
        self._read_at = now
        return self._seconds

    @property
    def stands_still(self) -> bool:
        return time.monotonic() < self._still_until

    def stand_still(self) -> None:
        self._seconds = self.seconds
        self._still_until = time.monotonic() + _STANDSTILL_SECONDS

    def note(self, answered: Iterable[int], *, quorum_met: bool) -> None:
        now = self.seconds
        self.answered_at = {share: self.answered_at.get(share, now) for share in answered}
        if not quorum_met or self.quorum_at is None:
            self.quorum_at = now if quorum_met else None


class Clocks:
    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._clocks: dict[str, Clock] = {}

    def of(self, job: Job) -> Clock:
        if job.id not in self._clocks or self._clocks[job.id].step != job.step:
            self._clocks[job.id] = Clock(job.step)
        return self._clocks[job.id]

    def stop_for_disk(self, job: Job, cause: object) -> None:
        """The cloud cannot store, which is no edge's fault."""
        clock = self.of(job)
        if not clock.stands_still:
            log.warning("%s: cannot store round %d, and will try again: %s", job.name, job.step.round, cause)
            self._signals.progressed()
        clock.stand_still()

    def forget(self, job: Job) -> None:
        self._clocks.pop(job.id, None)


# Which edges are there right now, and how far they have got. A restarted cloud learns it again in seconds.

_HEARTBEATS_A_SECOND = 100


class Presence:
    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._started_at = time.monotonic()
        self._last_seen: dict[int | None, float] = {}
        self._beating: dict[int, float] = {}  # the edges at work, by their latest heartbeat
        self._hung_up: set[int | None] = set()
        self._blocked: dict[int | None, Collection[str]] = {}
        self._polls: Counter[int | None] = Counter()
        self._progress: dict[int | None, tuple[Step, float]] = {}

    @property
    def heartbeat_seconds(self) -> float:
        return min(max(len(self._beating) / _HEARTBEATS_A_SECOND, HEARTBEAT_SECONDS), LONGEST_HEARTBEAT_SECONDS)

    def online(self, edge_id: int | None) -> bool:
        if self._polls[edge_id] > 0:
            return True
        return edge_id in self._last_seen and edge_id not in self._hung_up and self.silence(edge_id) < OFFLINE_SECONDS

    def silence(self, edge_id: int | None) -> float:
        """Seconds since the edge was last heard, or since the cloud started."""
        return 0.0 if self._polls[edge_id] else time.monotonic() - self._last_seen.get(edge_id, self._started_at)

    def expected(self, edge_id: int | None) -> bool:
        """Online, or not yet back because the cloud itself has only just started."""
        return self.online(edge_id) or time.monotonic() - self._started_at < OFFLINE_SECONDS

    def blocked(self, edge_id: int | None, job_id: str) -> bool:
        """The edge cannot work on that job at the moment, and so is as good as offline for it."""
        return job_id in self._blocked.get(edge_id, ())

    def progress(self, edge_id: int | None, step: Step) -> float:
        reported_step, fraction = self._progress.get(edge_id, (step, 0.0))
        return fraction if reported_step == step else 0.0

    def heartbeat(self, edge_id: int, step: Step, fraction: float) -> None:
        self.saw(edge_id)
        self._beating.pop(edge_id, None)
        self._beating[edge_id] = now = time.monotonic()
        while now - self._beating[oldest := next(iter(self._beating))] > OFFLINE_SECONDS:
            del self._beating[oldest]
        self._progress[edge_id] = (step, min(fraction, 1.0) if fraction > 0 else 0.0)
        self._signals.progressed()

    @contextmanager
    def polling(self, edge_id: int, blocked_job_ids: Collection[str] = ()) -> Iterator[None]:
        self._blocked[edge_id] = blocked_job_ids
        self.saw(edge_id)
        self._polls[edge_id] += 1
        try:
            yield
            self.saw(edge_id)
        except BaseException:
            self._last_seen[edge_id] = time.monotonic()
            self._hung_up.add(edge_id)  # or was turned away, so it should not be given a share
            raise
        finally:
            self._polls[edge_id] -= 1

    def saw(self, edge_id: int) -> None:
        arrived = not self.online(edge_id)
        self._last_seen[edge_id] = time.monotonic()
        self._hung_up.discard(edge_id)
        if arrived:
            self._signals.heard_from_edge()
