"""Asks the cloud for work and does it, for as long as the edge runs. One job's trouble stops no other, nor serving."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import torch

from edge_service import monitoring
from edge_service.agent.cloud_client import CloudClient, StatusReporter, beating
from edge_service.agent.job_runner import Worker, realign_scenario
from edge_service.agent.promoted import Follower
from edge_service.agent.standing import StandingJob
from edge_service.erasing import erase_learnt
from edge_service.hardware import DeviceLost, Host, require_alive
from edge_service.monitoring import AlertList
from edge_service.serving.model_cache import ModelCache
from edge_service.state import EdgeStore, JobStore, StateLost
from edge_service.tasks.membership import Membership
from protofed import logs
from protofed.alerts import AlertKind
from protofed.errors import Fenced, ProtofedError, Refused, Unauthenticated, WrongState, cause_of
from protofed.job.spec import JobSpec
from protofed.rounds import Assignment, JobMembership, Step
from protofed.wire import codec
from protofed.wire.v1 import federation_pb2

log = logging.getLogger(__name__)

_BLOCKED_SECONDS = 10
_REFUSALS_REMEMBERED = 100
_FATAL = (Fenced, Unauthenticated, DeviceLost)


class CannotCarryOn(ProtofedError):
    """A scenario that has worked here no longer opens, say for want of a mount. The job waits, and does not fail."""


class Agent:
    def __init__(
        self,
        link: CloudClient,
        store: EdgeStore,
        host: Host,
        data: Path,
        threads: Callable[[], int],
        model_cache: ModelCache | None = None,
    ) -> None:
        """Without a model cache, the edge serves nothing and joins no standing job."""
        self.alerts = AlertList(store.folder)
        self._link = link
        self._store = store
        self._host = host
        self._data = data
        self._threads = threads
        self._model_cache = model_cache
        self._follower = Follower(model_cache, link, store) if model_cache else None
        self._status = StatusReporter(link, self.alerts)
        self._workers: dict[str, tuple[int, Worker]] = {}  # with the share that each was opened for
        self._standing: dict[str, StandingJob] = {}
        self._pinned_threads: dict[str, int] = {}
        self._blocked_until: dict[str, float] = {}
        self._memberships = federation_pb2.JobMemberships()
        self._complaints: dict[tuple[str, str], str] = {}
        self._refusals: deque[str] = deque(maxlen=_REFUSALS_REMEMBERED)
        link.while_away = self._tend

    def resume(self) -> None:
        """Watch the inboxes that were being watched, whether or not the cloud is there."""
        self._status.start()
        for job_id in self._store.job_ids() if self._model_cache else ():
            with self._alone(job_id, "follow"):
                if membership := Membership.read(self._store.job(job_id).folder):
                    self._stand(job_id, membership.job)
        self._tend()

    def run(self) -> NoReturn:
        self._status.start()
        try:
            while True:
                try:
                    self.poll()
                except ProtofedError as error:
                    if isinstance(error, _FATAL) or not self._model_cache:
                        raise
                    log.warning("cannot get work, and will go on serving and try again: %s", error)
                    time.sleep(_BLOCKED_SECONDS)
        except Fenced:
            with suppress(ProtofedError):  # a call in a session that has been replaced shows the cloud a second copy
                self._link.report_status([])
            raise
        finally:
            self._status.close()

    def close(self) -> None:
        self._status.close()
        for job in self._standing.values():
            job.close()

    def poll(self) -> None:
        """Wait for the next news, and do the assignment if one comes."""
        blocked = [job_id for job_id, until in self._blocked_until.items() if until > time.monotonic()]
        known = self._memberships.revision if self._model_cache else None
        response = self._link.next_assignment(self._store.job_ids(), known, blocked)
        for reason in response.refusals:
            self._note_refusal(reason)
        if response.HasField("memberships") and self._model_cache:
            self._memberships = response.memberships
        if self._model_cache and self._follower:
            self._follow_memberships(self._model_cache, self._follower)
        for job_id in response.ended_job_ids:
            with self._alone(job_id, "erase"):
                self._close_job(job_id)
                self._store.forget(job_id)
            if job_id in self._store.job_ids():  # the cloud names it again at once
                time.sleep(1)
        self._tend()
        if response.HasField("assignment"):
            step = codec.decode_step(response.assignment.step)
            with logs.about(round=step.round, phase=step.phase), monitoring.step_seconds.labels(step.phase).time():
                monitoring.steps.labels(step.phase, self._attempt(step, response.assignment)).inc()

    def _tend(self) -> None:
        """What must go on whether or not the cloud answers."""
        require_alive(self._host.device)
        for job_id, standing in list(self._standing.items()):
            with self._alone(job_id, "tend"):
                standing.try_to_open()
                if (erased_at := standing.record.erased_at) and erased_at <= time.time():
                    log.info("%s: erasing what the cancelled job has learnt here", standing.record.job.name)
                    self._erase(job_id)

    def _follow_memberships(self, model_cache: ModelCache, follower: Follower) -> None:
        """After every poll, so that what failed is tried again."""
        listed = {message.job_id for message in self._memberships.jobs}
        unlisted = {*self._store.job_ids(), *model_cache.job_ids()} - listed
        for job_id in unlisted.intersection(self._memberships.deleted_job_ids):
            with self._alone(job_id, "erase"):
                self._erase(job_id)
                model_cache.drop(job_id)
        alerts = []
        for message in self._memberships.jobs:
            job_id, membership = message.job_id, None
            with self._alone(job_id, "follow"):
                membership = codec.decode_membership(message)
                alerts += [replace(alert, job_id=job_id) for alert in membership.alerts]
                if membership.job.standing and not membership.ended and job_id not in self._store.job_ids():
                    self._take_over(membership, model_cache, listed)
                if membership.job.standing and (job_id in self._standing or not membership.ended):
                    self._stand(job_id, membership.job).follow(membership)
            with self._alone(job_id, "serve"):
                if membership:
                    follower.follow(membership, self._standing.get(job_id))
        self.alerts.set_from_cloud(alerts)
        self._set_aside_all_but(listed, model_cache)
        model_cache.warm()

    def _take_over(self, membership: JobMembership, model_cache: ModelCache, listed: set[str]) -> None:
        """A job that the cloud has lost, and that has been submitted again, goes on with all that it was taught."""
        for job_id, standing in list(self._standing.items()):
            earlier, job = standing.record.job, membership.job
            same = (earlier.name, earlier.data_set, earlier.learner) == (job.name, job.data_set, job.learner)
            if same and job_id not in listed and job_id not in self._memberships.deleted_job_ids:
                log.warning("%s: going on with what this edge learnt in the earlier job of that name", job.name)
                model_cache.rename(job_id, membership.job_id)
                self._close_job(job_id)
                self._store.rename(job_id, membership.job_id)
                return

    def _set_aside_all_but(self, listed: set[str], model_cache: ModelCache) -> None:
        """Their state stays: the cloud may have been restored from the wrong backup."""
        for job_id, standing in self._standing.items():
            message = ""
            if job_id not in listed and not standing.record.cancelled_at:
                message = "has a job that the cloud lacks: submit it again, or erase it with `protofed edge forget`"
                if standing.listed:
                    log.warning("%s: the cloud no longer has the job; this edge keeps it", standing.record.job.name)
                standing.listed = False
                standing.close()
            self.alerts.set(job_id, "unlisted", AlertKind.SITS_OUT, message)
        for job_id in set(model_cache.job_ids()) - listed:
            with self._alone(job_id, "serve"):
                model_cache.end(job_id)

    def _close_job(self, job_id: str) -> None:
        for kept in (self._workers, self._pinned_threads, self._blocked_until):
            kept.pop(job_id, None)
        if standing := self._standing.pop(job_id, None):
            standing.close()
        self.alerts.clear(job_id)

    def _erase(self, job_id: str) -> None:
        self._close_job(job_id)
        erase_learnt(self._store.folder, job_id)

    @contextmanager
    def _alone(self, job_id: str, activity: str) -> Iterator[None]:
        """A failure within this is one job's. It is an alert until the same activity succeeds."""
        cause = ""
        try:
            yield
        except _FATAL:
            raise
        except Exception as error:
            if self._complaints.get((job_id, activity)) != cause_of(error):
                bug = None if isinstance(error, ProtofedError | OSError) else error
                log.warning("cannot keep up with a job, and will try again: %s", cause_of(error), exc_info=bug)
            self._complaints[job_id, activity] = cause_of(error)
            if not self.alerts.note_failure(error) and not isinstance(error, WrongState):  # or the job has moved on
                cause = f"cannot keep up with the job ({cause_of(error)})"
        else:
            self._complaints.pop((job_id, activity), None)
        self.alerts.set(job_id, activity, AlertKind.SITS_OUT, cause)

    def _stand(self, job_id: str, job: JobSpec) -> StandingJob:
        if job_id not in self._standing:
            parts = (self._link, self._store, self._host, self._data, self._threads, self.alerts)
            self._standing[job_id] = StandingJob(job_id, job, *parts)
        return self._standing[job_id]

    def _attempt(self, step: Step, message: federation_pb2.Assignment) -> str:
        """How the step ended."""
        try:
            with beating(self._link, step) as report:
                assignment = codec.decode_assignment(message)
                with logs.about(job=assignment.job.name):
                    (self._perform_standing if assignment.job.standing else self._perform)(assignment, report)
        except _FATAL:
            raise
        except WrongState as error:
            log.info("dropped round %d's %s: %s", step.round, step.phase, error)
            return "dropped"
        except Refused as error:
            self._note_refusal(str(error))
            self._give_up(step, error)
            return "refused"
        except Exception as error:
            require_alive(self._host.device)
            return self._recover(step, error)
        if self._follower:
            self._follower.note(assignment)
        self.alerts.set(step.job_id, "blocked", AlertKind.SITS_OUT, "")
        return "done"

    def _recover(self, step: Step, error: Exception) -> str:
        of_disk = self.alerts.note_failure(error)
        if (
            isinstance(error, CannotCarryOn) and not self._model_cache
        ):  # a local run's edge has no other job, and no reader
            raise error
        if step.job_id not in self._standing and (of_disk or isinstance(error, CannotCarryOn)):
            if self._complaints.get((step.job_id, "blocked")) != str(error):
                log.warning("round %d waits%s: %s", step.round, " for the disk" * of_disk, error)
            self._complaints[step.job_id, "blocked"] = str(error)
            self.alerts.set(step.job_id, "blocked", AlertKind.SITS_OUT, "" if of_disk else str(error))
            self._blocked_until[step.job_id] = time.monotonic() + _BLOCKED_SECONDS
            return "dropped"
        if not isinstance(error, ProtofedError) and not of_disk:  # such as a plug-in's bug, which ends only its job
            log.error("round %d's %s went wrong", step.round, step.phase, exc_info=error)
        if step.job_id not in self._standing:
            log.error("cannot do round %d's %s: %s", step.round, step.phase, cause_of(error))
        self._give_up(step, error)
        return "failed"

    def _perform_standing(self, assignment: Assignment, report: Callable[[float], None]) -> None:
        job_id = assignment.step.job_id
        standing = self._stand(job_id, assignment.job)
        # A step deletes the stages that the cloud does not name, so it must never come before this has succeeded.
        standing.follow(codec.decode_membership(next(job for job in self._memberships.jobs if job.job_id == job_id)))
        torch.set_num_threads(self._threads())
        standing.worker.check_encoder(assignment)
        standing.worker.perform(assignment, report)
        if assignment.step.takes_update:
            standing.succeeded()

    def _perform(self, assignment: Assignment, report: Callable[[float], None]) -> None:
        job_id = assignment.step.job_id
        store = self._store.job(job_id)
        if job_id not in self._pinned_threads:  # sums round differently on another number, and the hash would change
            store.pinned("name", assignment.job.name)
            self._pinned_threads[job_id] = store.pinned("threads", self._threads())
        torch.set_num_threads(self._pinned_threads[job_id])
        if job_id not in self._workers or self._workers[job_id][0] != assignment.share:
            worker = self._open(assignment, store)
            log.info("%s: share %d, threads %d", assignment.job.name, assignment.share, torch.get_num_threads())
            self._workers[job_id] = assignment.share, worker
        realign_scenario(store, assignment)
        try:
            self._workers[job_id][1].perform(assignment, report)
        except StateLost as error:
            raise CannotCarryOn(f"cannot carry on with {assignment.job.name}: {error}") from None

    def _open(self, assignment: Assignment, store: JobStore) -> Worker:
        try:
            return Worker.of_scenario(assignment, self._link, store, self._host, self._data)
        except (ProtofedError, OSError) as error:
            if not assignment.last_included_round:
                raise
            raise CannotCarryOn(
                f"cannot carry on with {assignment.job.name}: {error}; mend that, or cancel the job"
            ) from None

    def _note_refusal(self, reason: str) -> None:
        if reason not in self._refusals:
            self._refusals.append(reason)
            log.warning("%s", reason)

    def _give_up(self, step: Step, error: Exception) -> None:
        if step.job_id in self._standing:
            self._standing[step.job_id].failed(error, passing=not step.takes_update)
        with suppress(WrongState):  # the cloud has the refusal on record, or the job has moved on
            self._link.report_failure(step, cause_of(error), refused=isinstance(error, Refused))
