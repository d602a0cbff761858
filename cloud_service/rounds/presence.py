"""Which edges are there right now, and how far they have got. A restarted cloud learns it again in seconds."""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from cloud_service.rounds.signals import Signals
from shared.rounds import Step
from shared.wire.channel import HEARTBEAT_SECONDS, LONGEST_HEARTBEAT_SECONDS, OFFLINE_SECONDS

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
