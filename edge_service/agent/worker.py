"""Does one job's steps: it joins the learner, the share's tasks, the store and the link."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from edge_service import metrics
from edge_service.agent.compression import compressed, learners_own
from edge_service.agent.link import Link
from edge_service.data.randomness import generator
from edge_service.data.streams import Stream, open_stream
from edge_service.hardware import Host
from edge_service.learners.seam import SEEDED, Learner, Model, Start, State, Trained, Turn, build_learner
from edge_service.store import JobStore, StagedUpdate
from shared.errors import BadInput, refusing
from shared.job.class_names import ClassNames
from shared.model.prototypes import check_prototypes
from shared.model.tensor_file import TensorFile
from shared.model.version import Version
from shared.rounds import Assignment, Phase, Step

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, learner: Learner, stream: Stream, link: Link, store: JobStore) -> None:
        self._learner = learner
        self._stream = stream
        self._link = link
        self._store = store

    @classmethod
    def of_scenario(cls, first: Assignment, link: Link, store: JobStore, host: Host, data: Path) -> "Worker":
        folder = (data / first.job.data_set).resolve()
        stream, data_sha256 = open_stream(first.job, folder, first.share)
        if store.pinned("data_sha256", data_sha256) != data_sha256:  # trained samples could now be held-out ones
            raise BadInput(f"the samples in {folder} are not those that the job began with")
        worker = cls(build_learner(first.job, host), stream, link, store)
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
        models = [self._model(assignment, wanted) for wanted in (version, assignment.promoted) if wanted]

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
                held_out = self._stream.held_out(assignment.tasks_done, models[0].classifier)
                tallies = [self._learner.score(model, learners_own(state), held_out, turn) for model in models]
                send = partial(self._link.report_scores, step, *tallies)
        # Outside the lock, as it lasts for as long as the cloud is away.
        with refusing():
            send() if send else self._link.sit_out(step)

    def _upload(self, step: Step, update: StagedUpdate) -> None:
        try:
            self._link.upload(step, update.header, update.path)
        except BadInput:
            self._store.discard(step.round)  # asked again once the cause is mended, the edge trains again
            raise
        metrics.transferred.labels("out").inc(update.header.tensors.size)

    def _make_update(
        self, assignment: Assignment, models: list[Model], state: State, turn: Turn
    ) -> StagedUpdate | None:
        """None from an edge of a standing job that has never had a sample: it would only dilute the others' updates."""
        if assignment.step.phase is Phase.INITIALISING:
            earlier = assignment.start_job
            start = Start(models[0].tensors, earlier.learner.settings) if earlier else None
            trained = Trained(self._learner.initialise(start))
        else:
            task = self._task(assignment)
            if assignment.job.standing and not task and not assignment.last_included_round:
                return None
            trained = self._learner.train(models[0], learners_own(state), task, turn)
            if assignment.job.uploads.compressed:
                trained = compressed(trained, models[0].tensors, state, assignment.job.uploads.bits)
            figures = "".join(f", {name} {value:.3f}" for name, value in trained.metrics.items())
            log.info("%s: round %d: trained on %d samples%s", assignment.job.name, turn.round, trained.samples, figures)
        return self._store.stage(assignment, trained, self._learner.frozen_sha256)

    def _task(self, assignment: Assignment) -> Sequence[Any]:
        done = assignment.tasks_done
        if assignment.job.standing or not getattr(self._learner, "cumulative", False):
            return self._stream.task(done)
        missed = range(self._store.tasks_learnt(assignment.last_included_round), done)
        return [sample for index in (*missed, done) for sample in self._stream.task(index)]

    def _model(self, assignment: Assignment, version: Version) -> Model:
        path = self._store.version_path(version, also_keep=(assignment.version, assignment.promoted))
        if not self._store.integrity.holds(path, version.tensors):
            if path.exists():
                log.warning("%s does not match its hash, and is fetched again", path)
            self._link.fetch(assignment.step.job_id, version, path, start=assignment.start_job is not None)
            self._store.integrity.trust(path, version.tensors)
            metrics.transferred.labels("in").inc(version.tensors.size)
        return Model(version.number, TensorFile(path).mapped(), version.classifier or version.pooled)


def _seed_torch(seed: int) -> None:
    """Without a GPU, `torch.manual_seed` would still note the call for one, with a traceback that takes a while."""
    (torch if torch.cuda.is_available() else torch.default_generator).manual_seed(seed)
