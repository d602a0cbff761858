"""Does one job's steps: it joins the learner, the share's tasks, the store and the link."""

import logging
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.numpy import load_file

from edge_service.agent.link import Link
from edge_service.data.randomness import generator
from edge_service.data.streams import open_stream
from edge_service.hardware import Host
from edge_service.learners.seam import Model, Start, State, Trained, Turn, build_learner
from edge_service.store import JobStore, StagedUpdate
from shared.errors import BadInput
from shared.model.prototypes import check_prototypes
from shared.rounds import Assignment, Phase

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, first: Assignment, link: Link, store: JobStore, host: Host, data: Path) -> None:
        self._link = link
        self._store = store
        folder = (data / first.job.data_set).resolve()
        self._stream, data_sha256 = open_stream(first.job, folder, first.share)
        if store.pinned("data_sha256", data_sha256) != data_sha256:  # trained samples could now be held-out ones
            raise BadInput(f"the samples in {folder} are not those that the job began with")
        self._learner = build_learner(first.job, host)
        if first.version:
            try:
                first.version.check_frozen(self._learner.frozen_sha256)
            except BadInput as error:
                if not first.start_job:
                    raise
                encoder = first.start_job.learner.settings.get("encoder")
                raise BadInput(f"the model to start from was made with learner.encoder={encoder}; {error}") from None

    def perform(self, assignment: Assignment, report: Callable[[float], None]) -> None:
        step = assignment.step
        state = self._store.settle(assignment)
        # Version 0 must not depend on which edge builds it.
        random = generator(assignment.job.seed, step.phase, step.round, assignment.share if step.round else 0)
        torch.manual_seed(int(random.integers(2**63)))
        turn = Turn(step.round, random, report)

        if step.takes_update:
            update = self._store.staged(assignment) or self._make_update(assignment, state, turn)
            self._link.upload(step, update.header, update.path)
        elif step.phase is Phase.SEALING:
            prototypes = self._learner.prototypes(self._model(assignment), state, turn)
            self._link.report_prototypes(step, check_prototypes(prototypes))
        else:
            model = self._model(assignment)
            held_out = self._stream.held_out(assignment.tasks_done, model.classifier)
            self._link.report_scores(step, self._learner.score(model, state, held_out, turn))

    def _make_update(self, assignment: Assignment, state: State, turn: Turn) -> StagedUpdate:
        if assignment.step.phase is Phase.INITIALISING:
            earlier = assignment.start_job
            start = Start(self._model(assignment).tensors, earlier.learner.settings) if earlier else None
            trained = Trained(self._learner.initialise(start))
        else:
            task = self._stream.task(assignment.tasks_done)
            trained = self._learner.train(self._model(assignment), state, task, turn)
            figures = "".join(f", {name} {value:.3f}" for name, value in trained.metrics.items())
            log.info("%s: round %d: trained on %d samples%s", assignment.job.name, turn.round, trained.samples, figures)
        return self._store.stage(assignment, trained, self._learner.frozen_sha256)

    def _model(self, assignment: Assignment) -> Model:
        version = assignment.version
        assert version is not None
        path = self._store.version_path(version)
        if not path.exists():
            self._link.fetch(assignment.step.job_id, version, path, start=assignment.start_job is not None)
        return Model(version.number, load_file(path), version.classifier or {})
