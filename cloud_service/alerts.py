"""A job's alerts, worked out from how things stand, so that each clears when its cause does."""

import logging
import time
from collections.abc import Iterator, Sequence

from cloud_service import promotion
from cloud_service.capacity import KEPT_FOR_RECORDS
from cloud_service.rounds.presence import DISK_TROUBLE, Clocks, Signals
from cloud_service.store.jobs import Job, JobState, Share
from cloud_service.store.members import Member
from cloud_service.store.store import Store
from protofed.alerts import Alert, AlertKind

log = logging.getLogger(__name__)

# Longer than a service manager waits before it starts the other copy again.
CLONE_SECONDS = 600


def too_old_message(edge: str) -> str:
    return f"{edge} is too old for this cloud: it serves its models, but learns nothing until you upgrade its protofed"


class Alerts:
    """What the edges report is not stored: they repeat it for as long as it holds."""

    def __init__(self, store: Store, clocks: Clocks, signals: Signals) -> None:
        self._store = store
        self._clocks = clocks
        self._signals = signals
        self._reported: dict[int | None, Sequence[Alert]] = {}
        self._cloned_at: dict[int | None, float] = {}
        self._too_old: set[int] = set()

    def of(self, job: Job) -> list[Alert]:
        alerts = [] if job.ended else list(self._of_job(job))
        for share in () if job.ended else self._store.jobs.shares(job):
            own = [a for a in self._reported.get(share.edge_id, ()) if a.job_id in ("", job.id)]
            kinds = {alert.kind for alert in own}
            alerts += [*own, *(alert for alert in self._of_share(share) if alert.kind not in kinds)]
        return alerts if job.ended else [*alerts, *self._of_old_edges(job)]

    def for_edge(self, job: Job, share: Share | None) -> list[Alert]:
        """Those that concern an edge, and that it cannot know by itself."""
        return [] if job.ended else [*self._of_job(job), *(self._of_share(share) if share else ())]

    def take_report(self, edge: Member, alerts: Sequence[Alert]) -> None:
        before, now = self._reported.get(edge.id, []), [alert.about(edge.name) for alert in alerts]
        if now == before:
            return
        for job in self._store.jobs.held_by(edge.id):
            if _is_hindered(before, job) and not _is_hindered(now, job):  # there may be no round in which to show that
                self._store.attendance.clear_problem(job, edge.id)
        self._reported[edge.id] = now
        self._signals.edge_changed(edge.id)

    def note_clone(self, edge: Member) -> None:
        log.warning("two copies of %s's state folder are running", edge.name)
        self._cloned_at[edge.id] = time.monotonic()
        self._signals.edge_changed(edge.id)

    def set_too_old(self, edge: Member, too_old: bool) -> None:
        """Raise or clear the alert that the edge must be upgraded."""
        if too_old == (edge.id in self._too_old):
            return
        if too_old:
            log.warning("%s", too_old_message(edge.name))
        self._too_old ^= {edge.id}
        self._signals.progressed()

    def _of_old_edges(self, job: Job) -> Iterator[Alert]:
        """Such an edge gets no new share, so it also concerns the jobs that it would otherwise join."""
        holders = {share.edge_id for share in self._store.jobs.shares(job)}
        for edge in map(self._store.members.get, sorted(self._too_old)):
            if not edge.revoked and (edge.id in holders or None in holders or job.spec.standing):
                yield Alert(AlertKind.SITS_OUT, too_old_message(edge.name), edge.name)

    def _of_job(self, job: Job) -> Iterator[Alert]:
        number, reason = promotion.held_back(self._store, job)
        if reason and job.spec.scores_round(number):
            cause = "bring an edge online" if reason == promotion.UNSCORED else "correct the files"
            remedy = f"{cause}, or accept it with `protofed model promote {job.name} {number}` and then `auto`"
            yield Alert(AlertKind.HELD_BACK, f"version {number} is held back ({reason}): {remedy}")
        if job.state is JobState.PAUSED and job.error:
            yield Alert(AlertKind.PAUSED, f"{job.error}; mend that, and run `protofed job resume {job.name}`")
        if self._clocks.of(job).stands_still or self._store.files.free_bytes < KEPT_FOR_RECORDS:
            yield Alert(AlertKind.DISK_FULL, DISK_TROUBLE)

    def _of_share(self, share: Share) -> Iterator[Alert]:
        if share.edge and share.problem:
            yield Alert(AlertKind.SITS_OUT, f"{share.edge} sits out ({share.problem})", share.edge)
        if share.edge and time.monotonic() - self._cloned_at.get(share.edge_id, -CLONE_SECONDS) < CLONE_SECONDS:
            remedy = "stop one, and give it a new state folder and an invite of its own"
            yield Alert(
                AlertKind.CLONED, f"two copies of {share.edge}'s state folder are running: {remedy}", share.edge
            )


def _is_hindered(alerts: Sequence[Alert], job: Job) -> bool:
    return any(a.kind in (AlertKind.SITS_OUT, AlertKind.DISK_FULL) and a.job_id in ("", job.id) for a in alerts)
