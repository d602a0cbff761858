"""The promoted model of each job, kept so that an edge answers after a restart with the cloud down."""

import logging
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from safetensors.numpy import load_file

from edge_service.baseline import Baseline
from edge_service.hardware import Host
from edge_service.inputs.kinds import InputKind
from edge_service.inputs.registry import implied_kind, input_kind
from edge_service.inputs.texts import Texts
from edge_service.learners.seam import Batching, Learner, Model, build_learner
from edge_service.serving.batching import Batches
from edge_service.serving.review import ReviewQueue
from edge_service.serving.status import RECORD, Record, served_folder, vocabulary_folders
from edge_service.terms.vocabulary import KeptVocabulary, Vocabulary
from protofed import storage
from protofed.errors import BadInput, WrongState, cause_of
from protofed.job.policies import ClassNames
from protofed.job.spec import JobSpec
from protofed.model.exported import BASELINE, ExportedModel
from protofed.model.tensor_file import FileDigest, Integrity
from protofed.model.version import Version
from protofed.names import check_name, folded

log = logging.getLogger(__name__)

_INCOMING = "incoming-"
_QUICK_SECONDS = 10  # a build that fails more slowly rests for as long as it took


def load_model(exported: ExportedModel, job: JobSpec) -> Model:
    """`job` is as it is now: an update may have changed its rules since the version was made."""
    model = Model(exported.version.number, load_file(exported.tensors_path), exported.version.classifier or {})
    model = _under(job, model)
    return model.at_plant(Baseline.read(exported.folder / BASELINE)) if exported.baseline_sha256 else model


def _under(job: JobSpec, model: Model) -> Model:
    return replace(
        model, files=job.files, normal=ClassNames(job.classes, model.classifier).normal_among(model.classifier)
    )


class ServedJob:
    """One job's served version, on disk and in memory, and the learner that answers with it."""

    def __init__(self, folder: Path, host: Host, integrity: Integrity) -> None:
        self._folder = folder
        self._host = host
        self._integrity = integrity
        self._predicting = threading.Lock()  # for the learner, which is not thread-safe
        self.batches = Batches(self._batch_share)
        self._kind: InputKind | None = None
        self._learner: Learner | None = None
        self._building = threading.Lock()
        self._failure: Exception | None = None
        self._retry_at = 0.0
        self._asked = False
        self._swap = threading.Lock()  # for all below. No prediction holds it, so a swap waits for none
        self._loaded: tuple[Version, Model] | None = None
        self._sound: bool | None = None  # whether the files match their hash; None until they have been read
        self._warmed = False
        self._vocabulary = KeptVocabulary()
        self.record: Record | None = None
        if (folder / RECORD).exists():
            try:
                self.record = Record.read(folder)
            except BadInput as error:
                log.warning("%s; the edge will fetch that model again", error)
        self._sweep(_INCOMING)

    def holds(self) -> str:
        """The served version's `model_sha256`. Empty if there is none, or if its files are damaged."""
        with self._swap:
            if self.record and self._sound is None:
                self._verified(self.record)
            return self.record.model_sha256 if self.record and self._sound else ""

    def put(
        self, job: JobSpec, version: Version, fetch: Callable[[Path], None], *, ended: bool, baseline: Baseline | None
    ) -> None:
        """Have `fetch` write the version's tensors to a path, check and store them, and swap that version in."""
        # Named for the content, so that a download which was cut off is resumed, and only by the same one.
        incoming = storage.make_folder(self._folder) / f"{_INCOMING}{version.tensors.sha256[:16]}"
        incoming.mkdir(exist_ok=True)
        self._sweep(incoming.name)
        tensors = incoming / "tensors.safetensors"
        fetch(tensors)
        types = job.learner.settings.get("types") if isinstance(self.kind(job), Texts) else None
        record = Record(
            folder=f"version-{version.number}-{uuid.uuid4().hex[:8]}",
            version=version.number,
            model_sha256=version.model_sha256,
            classes=tuple(sorted(map(str, types if isinstance(types, list) else version.classifier or ()))),
            ended=ended,
            spec=job,
        )
        folder = storage.make_folder(self._folder / record.folder)
        try:
            ExportedModel(folder, job, version, {}).adopt(tensors, self._integrity)
            if baseline:
                own = {"threshold": baseline.threshold, "baseline_sha256": baseline.write(folder / BASELINE)}
                record = record.model_copy(update=own | {"baseline_round": baseline.round})
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        finally:
            shutil.rmtree(incoming, ignore_errors=True)
        with self._swap:
            self._adopt(record)
            self._loaded, self._sound, self._warmed = None, True, False
        self._sweep()

    def revise(self, job: JobSpec, *, ended: bool) -> None:
        with self._swap:
            if (record := self.record) and (record.spec, record.ended) != (job, ended):
                before, after = (ClassNames(spec.classes).normal_among(record.classes) for spec in (record.spec, job))
                if record.baseline_sha256 and folded(before) != folded(after):  # it was fitted on another class
                    record, self._loaded = record.model_copy(update={"threshold": 0.0, "baseline_sha256": ""}), None
                self._adopt(record.model_copy(update={"spec": job, "ended": ended}))

    def move(self, folder: Path) -> None:
        with self._swap:
            storage.publish(self._folder, folder)
            self._folder = folder

    def model(self) -> Model:
        """The served version. Raises WrongState if there is none that can be read."""
        with self._swap:
            return (self._loaded or self._load(self._current(), self._integrity))[1]

    def vocabulary(self) -> Vocabulary:
        """The plant's, for the terms of entities. Call it within `in_use`."""
        return self._vocabulary.current(vocabulary_folders(self._folder))

    def kind(self, job: JobSpec) -> InputKind:
        """The input kind of `job`, which is the one served here."""
        if self._kind is None:
            try:
                self._kind = input_kind(job)
            except Exception:  # a plug-in can fail in any way, which must cost only its own job's requests
                self._kind = implied_kind(job)
        return self._kind

    def drop(self) -> None:
        with self._swap:
            (self._folder / RECORD).unlink(missing_ok=True)  # first, so that no crash leaves it without its model
            self.record = self._loaded = self._learner = None
        shutil.rmtree(self._folder, ignore_errors=True)

    def warm(self) -> None:
        """Build the learner and load the version ahead of any request.

        This is tried once for each version. Requests try again, as someone may have put a missing encoder in place.
        """
        if self.record and not self.record.ended and not self._warmed:
            self._warmed = True
            try:
                learner = self._built()
                if self.record.standing or self._asked:  # most versions of a scenario are never asked anything
                    self._model_for(learner, self._integrity)  # a later load hashes the file again
            except WrongState as error:
                log.warning("%s", error)

    @contextmanager
    def in_use(self) -> Iterator[tuple[Learner, Model]]:
        """The learner and the served version, for one batch at a time. Raises WrongState if either is unusable."""
        self._asked = True
        learner = self._built()
        with self._predicting:
            yield learner, self._model_for(learner)

    def _batch_share(self, given: str) -> float:
        learner = self._learner
        return learner.batch_share(given) if isinstance(learner, Batching) else 1

    def _adopt(self, record: Record) -> None:
        record.write(self._folder)
        self.record = record
        if self._loaded:
            self._loaded = self._loaded[0], _under(record.spec, self._loaded[1])
        if record.ended and not self._asked:  # or every job that an edge has ever run would stay in memory
            self._loaded = self._learner = None

    def _built(self) -> Learner:
        if (learner := self._learner) is not None:
            return learner
        with self._building:  # not `SEEDED`: a download must hold up no other job
            if (learner := self._learner) is None:
                record = self._current()
                if self._failure and time.monotonic() < self._retry_at:  # a silent hub must not hold up every request
                    raise _unusable(record, self._failure)
                started = time.monotonic()
                try:
                    learner = self._learner = build_learner(record.spec, self._host, *self._encoder(record))
                except Exception as error:  # a plug-in or a pretrained model can fail in any way
                    waited = time.monotonic() - started
                    self._failure, self._retry_at = error, time.monotonic() + waited * (waited > _QUICK_SECONDS)
                    raise _unusable(record, error) from None
                if self._failure:  # its plug-in may only just have been installed
                    self._kind = None
            return learner

    def _encoder(self, record: Record) -> tuple[str, str]:
        """The fingerprint and commit of the version's encoder. A damaged version is reported when it is loaded."""
        try:
            version = ExportedModel.read(self._folder / record.folder, self._integrity).version
        except (BadInput, OSError):
            return "", ""
        return version.frozen_sha256, version.encoder_commit

    def _model_for(self, learner: Learner, integrity: Integrity | None = None) -> Model:
        with self._swap:
            record = self._current()
            version, model = self._loaded = self._loaded or self._load(record, integrity)
        try:
            version.check_frozen(learner.frozen_sha256)
        except BadInput as error:
            self._learner = None  # the next request looks for the encoder anew
            raise _unusable(record, error) from None
        return model

    def _load(self, record: Record, integrity: Integrity | None) -> tuple[Version, Model]:
        if not (exported := self._verified(record, integrity)):
            raise WrongState(
                f"the edge's copy of version {record.version} of {record.job} is damaged: "
                "it fetches a new one when it reaches the cloud"
            )
        try:
            return exported.version, load_model(replace(exported, baseline_sha256=record.baseline_sha256), record.spec)
        except Exception as error:  # safetensors has errors of its own
            raise _unusable(record, error) from None

    def _verified(self, record: Record, integrity: Integrity | None = None) -> ExportedModel | None:
        try:
            exported = ExportedModel.read(self._folder / record.folder, integrity)
            if exported.version.model_sha256 != record.model_sha256:
                raise BadInput(f"{exported.folder} holds another model")
            if record.baseline_sha256 and FileDigest.of(exported.folder / BASELINE).sha256 != record.baseline_sha256:
                raise BadInput(f"{exported.folder / BASELINE} does not match its hash")
        except (BadInput, OSError) as error:
            if self._sound is not False:
                log.warning("%s: version %d must be fetched again (%s)", record.job, record.version, error)
            self._sound = False
            return None
        self._sound = True
        return exported

    def _current(self) -> Record:
        if (record := self.record) is None:
            raise WrongState("the model is not ready: the edge has just stopped serving that job")
        return record

    def _sweep(self, *spared_prefixes: str) -> None:
        """Delete the folders that the record does not name."""
        served = self.record.folder if self.record else None
        for folder in list(self._folder.glob("*/")):
            if folder.name != served and not folder.name.startswith(spared_prefixes):
                shutil.rmtree(folder, ignore_errors=True)


def _unusable(record: Record, error: Exception) -> WrongState:
    return WrongState(f"the edge cannot use version {record.version} of {record.job}: {cause_of(error)}")


class ModelCache:
    """The served version of every job, by the job's ID.

    Any thread may read it at any time. A job is put in, revised or dropped by one thread at a time.
    """

    def __init__(self, state: Path, host: Host, integrity: Integrity | None = None) -> None:
        self._state = state
        self._open = partial(ServedJob, host=host, integrity=integrity or Integrity())
        self._folder = storage.make_folder(served_folder(state))
        self._lock = threading.Lock()
        self._jobs = {folder.name: self._open(folder) for folder in self._folder.glob("*/")}
        self._reviews: dict[str, ReviewQueue] = {}
        for record, _ in self.records():
            self.review(record.job).trim(record.spec.unknown.review_size)

    def job_ids(self) -> list[str]:
        """All jobs that take up room here, even with a first version that has not arrived."""
        with self._lock:
            return sorted(self._jobs)

    def holds(self, job_id: str) -> str:
        """The served version's `model_sha256`. Empty if there is none, or if its files are damaged."""
        served = self._jobs.get(job_id)
        return served.holds() if served else ""

    def served(self, job_id: str) -> ServedJob | None:
        return self._jobs.get(job_id)

    def rename(self, job_id: str, new_id: str) -> None:
        """The job's model goes on answering, as that of the job which has taken its place."""
        with self._lock:
            if job_id in self._jobs and new_id not in self._jobs:
                self._jobs[job_id].move(self._folder / check_name(new_id))
                self._jobs[new_id] = self._jobs.pop(job_id)

    def serves(self, job_id: str, number: int, model_sha256: str) -> bool:
        """Whether this very version is served. A round that changes nothing gives the same hash another number."""
        record = served.record if (served := self._jobs.get(job_id)) else None
        return record is not None and (record.version, self.holds(job_id)) == (number, model_sha256)

    def put(
        self,
        job_id: str,
        job: JobSpec,
        version: Version,
        fetch: Callable[[Path], None],
        *,
        ended: bool,
        baseline: Baseline | None = None,
    ) -> None:
        """Serve this version from now on. The one before answers until then, and stays if anything here raises."""
        with self._lock:
            if job_id not in self._jobs:
                self._jobs[job_id] = self._open(self._folder / check_name(job_id))
            served = self._jobs[job_id]
        self.revise(job_id, job, ended=ended)
        has_baseline = not baseline or (served.record and served.record.baseline_round == baseline.round)
        if has_baseline and self.serves(job_id, version.number, version.model_sha256):
            return
        served.put(job, version, fetch, ended=ended, baseline=baseline)
        log.info("%s: serving version %d", job.name, version.number)

    def revise(self, job_id: str, job: JobSpec, *, ended: bool) -> None:
        """Note the job's current settings, and whether it has ended."""
        if (served := self._jobs.get(job_id)) and (before := served.record):
            served.revise(job, ended=ended)
            if job.unknown.review_size < before.spec.unknown.review_size:
                self.review(job.name).trim(job.unknown.review_size)

    def end(self, job_id: str) -> None:
        """Mark the job as ended. Its model still answers, unless that of a job which goes on can."""
        if (served := self._jobs.get(job_id)) and (record := served.record):
            served.revise(record.spec, ended=True)

    def drop(self, job_id: str) -> None:
        """Stop serving the job, and delete its model. The review folder stays: its files are the plant's."""
        with self._lock:
            served = self._jobs.pop(job_id, None)
        if served:
            served.drop()

    def erase(self, job_id: str) -> None:
        """As `drop`, for a deleted job. Its failed and decided inputs go too, as no page would show them again."""
        names = {served: record.job for record, served in self.records()}
        if (served := self._jobs.get(job_id)) and (name := names.pop(served, "")) and name not in names.values():
            self.review(name).erase_own_folder()
        self.drop(job_id)

    def warm(self) -> None:
        """Load the models of unended jobs, so that their first request is quick. Cheap once it is done."""
        for _, served in self.records():
            served.warm()

    def records(self) -> list[tuple[Record, ServedJob]]:
        """The jobs that have a version to serve, in order of name."""
        with self._lock:
            found = [(record, served) for served in self._jobs.values() if (record := served.record)]
        return sorted(found, key=lambda entry: entry[0].job)

    def review(self, job: str) -> ReviewQueue:
        with self._lock:
            return self._reviews.setdefault(job, ReviewQueue(self._state, job))
