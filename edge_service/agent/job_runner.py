"""Does one job's steps at an edge: it joins the learner, its tasks, the state folder and the cloud."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edge_service import monitoring
from edge_service.agent.cloud_client import CloudClient
from edge_service.hardware import Host
from edge_service.learners.seam import (
    SEEDED,
    Learner,
    Model,
    Start,
    State,
    Trained,
    Turn,
    build_learner,
    encoder_commit,
)
from edge_service.state import JobStore, StagedUpdate
from edge_service.tasks.queue import Tasks
from edge_service.tasks.scenario import Stream, generator, open_stream
from protofed.errors import BadInput, refusing
from protofed.job.policies import ClassNames
from protofed.model.prototypes import check_prototypes
from protofed.model.scores import Fall, Tally, compare_recalls
from protofed.model.tensor_file import TensorFile
from protofed.model.tensors import BLOCK_VALUES, STEPS, Array, pack_difference
from protofed.model.version import Version
from protofed.rounds import Assignment, JobMembership, Phase, Step

log = logging.getLogger(__name__)

# Packs an update, with error feedback: what one round's rounding leaves out is added to the next round's change.

_RESIDUAL = "compression residual/"


def learners_own(state: State) -> State:
    """The residuals are staged with the learner's state, so they too count only once a version includes the update."""
    return replace(state, tensors={name: t for name, t in state.tensors.items() if not name.startswith(_RESIDUAL)})


def compressed(trained: Trained, base: Mapping[str, Array], before: State, bits: int) -> Trained:
    tensors, state = dict(trained.tensors), dict(trained.state.tensors)
    for name in trained.parameters:
        values = tensors[name]
        alike = name in base and (values.dtype, values.shape) == (base[name].dtype, base[name].shape)
        if alike and values.dtype == np.float32 and values.size >= BLOCK_VALUES:
            change = values - base[name] + before.tensors.get(_RESIDUAL + name, 0)
            tensors[name], tensors[STEPS + name], state[_RESIDUAL + name] = pack_difference(change, bits)
    return replace(trained, tensors=tensors, state=replace(trained.state, tensors=state))


# Brings an edge and the cloud into step again when either has been restored from a backup.
#
# The edge then lacks the stage that the cloud says it has included. Its newest stage takes that place: what the edge
# has learnt stays learnt, and counts once.


class Alignment(Enum):
    IN_STEP = auto()
    STATE_LOST = auto()
    """The cloud has included rounds of this edge that it has no state for. It sits out."""
    LEDGER_VOID = auto()
    """The ledger counts as taught what neither side holds. The edge must read its inbox anew."""


def realign_scenario(store: JobStore, assignment: Assignment) -> None:
    """A scenario's tasks can be dealt again, so they keep their numbers."""
    included = assignment.last_included_round
    if not included or store.has_stage(included):
        return
    if newest := store.keep_newest_stage():
        store.renumber(newest, included, store.tasks_learnt(newest))
        older, name = "the cloud" if included < newest else "this edge", assignment.job.name
        log.warning(
            "%s: %s has been restored from a backup; going on with what round %d left here", name, older, newest
        )
    else:  # as for an edge that takes the share over
        log.warning("%s: this edge's state of the job is gone; going on with an empty memory", assignment.job.name)
        store.begin_empty()
        store.renumber(0, included, 0)


def realign_standing(store: JobStore, tasks: Tasks, membership: JobMembership, *, afresh: bool = False) -> Alignment:
    """Give the edge's state the cloud's numbers, and have it sent again. With `afresh`, an empty state will do."""
    _finish(store, tasks)
    included, done = membership.last_included_round, membership.tasks_done
    if tasks.done <= done and (not included or store.is_included(included, done, membership.included_sha256)):
        return Alignment.IN_STEP
    if (newest := store.keep_newest_stage()) is None:
        if not included:
            return Alignment.LEDGER_VOID
        if tasks.done or not afresh:
            return Alignment.STATE_LOST
        store.begin_empty()
    state, note = store.state(newest := newest or 0), json.dumps([newest, included, done, membership.included_sha256])
    tasks.renumber(store.tasks_learnt(newest), done, resend=bool(state.tensors or state.notes), note=note)
    _finish(store, tasks)
    log.warning("%s: the cloud's record of this edge differs from its own; going on with its own", membership.job.name)
    return Alignment.IN_STEP


def _finish(store: JobStore, tasks: Tasks) -> None:
    """The ledger notes what the stage must become, so a crash between the two changes loses nothing."""
    if tasks.renumbering:
        newest, included, done, sha256 = json.loads(tasks.renumbering)
        if store.has_stage(newest):
            store.renumber(newest, included, done, sha256)
        tasks.finish_renumbering()


# Does one job's steps: it joins the learner, the share's tasks, the store and the link.


class Worker:
    def __init__(self, learner: Learner, stream: Stream, link: CloudClient, store: JobStore) -> None:
        self._learner = learner
        self._recalls: Callable[..., Sequence[Tally]] | None = getattr(learner, "recalls", None)
        self._stream = stream
        self._link = link
        self._store = store

    @classmethod
    def of_scenario(cls, first: Assignment, link: CloudClient, store: JobStore, host: Host, data: Path) -> "Worker":
        folder = (data / first.job.data_set).resolve()
        stream, data_sha256 = open_stream(first.job, folder, first.share)
        if store.pinned("data_sha256", data_sha256) != data_sha256:  # trained samples could now be held-out ones
            raise BadInput(f"the samples in {folder} are not those that the job began with")
        built_on = (first.version.frozen_sha256, first.version.encoder_commit) if first.version else ()
        worker = cls(build_learner(first.job, host, *built_on), stream, link, store)
        worker.check_encoder(first)
        return worker

    def check_encoder(self, assignment: Assignment) -> None:
        try:
            if assignment.version:
                assignment.version.check_frozen(self._learner.frozen_sha256)
        except BadInput as error:
            if not assignment.start_job:
                raise
            encoder = assignment.start_job.learner.settings.get("encoder")
            raise BadInput(f"the model to start from was made with learner.encoder={encoder}; {error}") from None

    def perform(self, assignment: Assignment, report: Callable[[float], None]) -> None:
        step, version = assignment.step, assignment.version
        state = self._store.settle(assignment)
        # Version 0 must not depend on which edge builds it.
        random = generator(assignment.job.seed, step.phase, step.round, assignment.share if step.round else 0)
        seed = int(random.integers(2**63))
        names = ClassNames(assignment.job.classes, (version.classifier or version.pooled) if version else ())
        last_round = None if assignment.job.standing else assignment.job.rounds
        turn = Turn(step.round, random, report, names, effort=assignment.effort, last_round=last_round)
        wanted, start = list(filter(None, (version, assignment.promoted))), assignment.start_job is not None
        models = [self._model(step.job_id, version, wanted, start=start) for version in wanted]

        with SEEDED:
            _seed_torch(seed)
            if step.takes_update:
                update = self._store.staged(assignment) or self._make_update(assignment, models, state, turn)
                send = partial(self._upload, step, update) if update else None
            elif step.phase is Phase.SEALING:
                turn = replace(turn, unseen=self._stream.thresholds(assignment.tasks_done))
                prototypes = self._learner.prototypes(models[0], learners_own(state), turn)
                with refusing():
                    prototypes = check_prototypes(prototypes)
                send = partial(self._link.report_prototypes, step, prototypes)
            else:
                send = partial(self._link.report_scores, step, *self._score(assignment, models, state, turn))
        # Outside the lock, as it lasts for as long as the cloud is away.
        with refusing():
            send() if send else self._link.sit_out(step)

    def falls(self, membership: JobMembership, served: Model, promoted: Version) -> dict[str, Fall]:
        """The classes whose recall on this edge's samples the promoted version would lower past the tolerance."""
        state, held_out = learners_own(self._store.state(membership.last_included_round)), self._stream.held_out(0, ())
        if not held_out and not state.tensors:
            return {}
        promoted.check_frozen(self._learner.frozen_sha256)
        turn = Turn(
            0,
            generator(membership.job.seed),
            lambda _: None,
            ClassNames(membership.job.classes, promoted.classifier or ()),
        )
        models, count = (
            (served, self._model(membership.job_id, promoted, [promoted])),
            self._recalls or self._learner.score,
        )
        with SEEDED:
            changes = compare_recalls(*(count(model, state, held_out, turn) for model in models))
        tolerance = membership.job.promotion.tolerance
        return {label: fall for label, falls in changes.items() for fall in reversed(falls) if fall.exceeds(tolerance)}

    def _score(self, assignment: Assignment, models: list[Model], state: State, turn: Turn) -> list[Sequence[Tally]]:
        """The counts of the sealed version, then of the one that it is measured against, then its own for the gate."""
        # The last round scores every class, even at an edge that has missed some tasks.
        dealt = assignment.job.rounds if turn.round == turn.last_round else assignment.tasks_done
        state, held_out = learners_own(state), self._stream.held_out(dealt, models[0].classifier)
        tallies = [self._learner.score(models[0], state, held_out, turn)]
        if len(models) > 1 and self._recalls and assignment.job.standing:
            return [*tallies, *(self._recalls(model, state, held_out, turn) for model in reversed(models))]
        return [*tallies, *(self._learner.score(model, state, held_out, turn) for model in models[1:])]

    def _upload(self, step: Step, update: StagedUpdate) -> None:
        try:
            self._link.upload(step, update.header, update.path)
        except BadInput:
            self._store.discard(step.round)  # asked again once the cause is mended, the edge trains again
            raise
        monitoring.transferred.labels("out").inc(update.header.tensors.size)

    def _make_update(
        self, assignment: Assignment, models: list[Model], state: State, turn: Turn
    ) -> StagedUpdate | None:
        """None from an edge of a standing job that has learnt nothing: it would only dilute the others' updates."""
        task: Sequence[Any] = ()
        if assignment.step.phase is Phase.INITIALISING:
            earlier = assignment.start_job
            start = Start(models[0].tensors, earlier.learner.settings) if earlier else None
            trained = Trained(self._learner.initialise(start))
        else:
            task = self._task(assignment)
            if assignment.job.standing and not (task or state.tensors or state.notes):
                return None
            trained = self._learner.train(models[0], learners_own(state), task, turn)
            if assignment.job.uploads.compressed:
                trained = compressed(trained, models[0].tensors, state, assignment.job.uploads.bits)
            figures = "".join(f", {name} {value:.3f}" for name, value in trained.metrics.items())
            log.info("%s: round %d: trained on %d samples%s", assignment.job.name, turn.round, trained.samples, figures)
        corrected = {was for sample in task if (was := getattr(sample, "was", None))}
        return self._store.stage(
            assignment, trained, self._learner.frozen_sha256, encoder_commit(self._learner), corrected
        )

    def _task(self, assignment: Assignment) -> Sequence[Any]:
        done = assignment.tasks_done
        if assignment.job.standing or not getattr(self._learner, "cumulative", False):
            return self._stream.task(done)
        missed = range(self._store.tasks_learnt(assignment.last_included_round), done)
        return list(dict.fromkeys(sample for index in (*missed, done) for sample in self._stream.task(index)))

    def _model(self, job_id: str, version: Version, needed: Sequence[Version], *, start: bool = False) -> Model:
        path = self._store.version_path(version, also_keep=needed)
        if not self._store.integrity.holds(path, version.tensors):
            if path.exists():
                log.warning("%s does not match its hash, and is fetched again", path)
            self._link.fetch(job_id, version, path, start=start)
            self._store.integrity.trust(path, version.tensors)
            monitoring.transferred.labels("in").inc(version.tensors.size)
        return Model(version.number, TensorFile(path).mapped(), version.classifier or version.pooled)


def _seed_torch(seed: int) -> None:
    """Without a GPU, `torch.manual_seed` would still note the call for one, with a traceback that takes a while."""
    (torch if torch.cuda.is_available() else torch.default_generator).manual_seed(seed)
