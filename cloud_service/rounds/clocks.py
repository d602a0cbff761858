"""How long each job's step has been open. Nothing here is stored, so deadlines start again with the cloud."""

import logging
import math
import time
from collections.abc import Iterable

from cloud_service.rounds.signals import Signals
from cloud_service.store.jobs import Job
from shared.rounds import Step

log = logging.getLogger(__name__)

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
