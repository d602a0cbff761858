"""The learner seam. Register a class of the shape `Learner` under the entry point group `protofed.learners`.

The types that a learner is given and returns can all be imported from here.
"""

import math
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
import torch

from edge_service.baseline import Baseline
from edge_service.encoders.families import pretrained_model
from edge_service.encoders.pinning import ModelFiles, Pin, pinned
from edge_service.hardware import Host
from edge_service.inputs.base import Entity, Link, Sample, Source, TextSample
from edge_service.inputs.images import Images
from edge_service.inputs.kinds import InputKind
from edge_service.inputs.recordings import Recordings
from edge_service.inputs.texts import Texts
from protofed.errors import BadInput
from protofed.job import settings
from protofed.job.policies import NO_RULES, ClassNames, FileRules
from protofed.job.spec import JobSpec
from protofed.model.prototypes import Prototype, PrototypeSet
from protofed.model.scores import Tally
from protofed.model.tensors import Array

__all__ = [
    "SEEDED",
    "Array",
    "Batching",
    "Entity",
    "Host",
    "Images",
    "InputKind",
    "Learner",
    "Link",
    "Model",
    "Preparing",
    "Prototype",
    "PrototypeSet",
    "Recordings",
    "Sample",
    "Source",
    "Start",
    "State",
    "Tally",
    "TextSample",
    "Texts",
    "Trained",
    "Turn",
    "build_learner",
    "encoder_commit",
    "require_same",
]

SEEDED = threading.RLock()
"""torch has one random generator for all threads. Hold this from seeding it to the last draw."""
_COMMIT_ATTRIBUTE = "_encoder_commit"


@dataclass(frozen=True)
class Model:
    """A version, in memory."""

    number: int
    tensors: Mapping[str, Array]
    classifier: PrototypeSet
    files: FileRules = NO_RULES
    """For `predict`: the job's `files` keys as they are now, by which its inputs are to be read."""
    normal: str = ""
    """The class of good parts, as the classifier spells it. Empty if the job has none."""
    baseline: Mapping[str, Array] | None = None
    """What the learner's `baseline` gave at this plant. None away from any plant, as in an exported model."""

    def at_plant(self, baseline: Baseline) -> "Model":
        """With a plant's own normal, and its threshold as the normal class's radius."""
        classifier = dict(self.classifier)
        if baseline.threshold and self.normal in classifier:
            classifier[self.normal] = replace(classifier[self.normal], radius=baseline.threshold)
        return replace(self, classifier=classifier, baseline=baseline.tensors)


@dataclass(frozen=True)
class Start:
    """The earlier model that a job starts from. It was made by the same learner."""

    tensors: Mapping[str, Array]
    settings: Mapping[str, object]
    """The learner's, in the earlier job."""


@dataclass(frozen=True)
class State:
    """What a learner carries from round to round. It never leaves the edge, and starts out empty."""

    tensors: Mapping[str, Array] = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)
    """Anything that JSON can hold."""


@dataclass(frozen=True)
class Turn:
    """What a learner is given for one step."""

    round: int
    random: np.random.Generator
    report: Callable[[float], None]
    """Takes the progress, from 0 to 1. It raises when the step is cancelled, so call it often."""
    names: ClassNames = field(default_factory=ClassNames)
    """From this site's class names to the federation's."""
    unseen: Sequence[Any] = ()
    """When sealing: samples that no model has learnt from, for setting thresholds."""
    effort: float = 1.0
    """When training: the part of its usual work that an edge which has been late should do."""
    last_round: int | None = None
    """None in a standing job."""
    ends_normal: bool = False
    """When training, after `edge reset-normal`: learn the task, and then forget the normal class."""
    served: Model | None = None
    """When counting recalls for the gate: the version that a new one is compared with. Both are asked."""

    def affordable(self, steps: int) -> int:
        """How many of its usual training steps to take."""
        return math.ceil(self.effort * steps)


@dataclass(frozen=True)
class Trained:
    """The result of a training step. All but `state` is sent to the cloud."""

    tensors: Mapping[str, Array]
    """With the names, shapes and types of version 0's."""
    state: State = field(default_factory=State)
    samples: int = 0
    """How many it was trained on. The `samples` aggregator weighs updates by this."""
    old_prototypes: PrototypeSet = field(default_factory=dict)
    """Each class's mean embedding before training. The `margin` aggregator compares these with the new ones."""
    new_prototypes: PrototypeSet = field(default_factory=dict)
    """Each class's mean embedding after training."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Figures from training, such as the loss."""
    parameters: Collection[str] = ()
    """The tensors that an optimiser moves. Only these are ever rounded, in a job that compresses its uploads."""
    count_as: int = 0
    """If the samples are weakly labelled: the smaller number by which the aggregator is to weigh the update."""


class Learner(Protocol):
    """What an edge does in a round: `train`, then `prototypes` and `score` on the version that the cloud has made.

    Each result must follow from the arguments alone: after a crash, a new instance repeats the step. torch is seeded
    before every step.

    Tasks and held-out samples are lists of `Sample`, or of `TextSample` in a job on texts. Two class attributes are
    optional:

    - `input_kind`, a subclass of `InputKind`, says which files it reads. Without it, the encoder in its setting
      `encoder` decides, or a scenario of texts. The default is `Images`.
    - `cumulative = True` says that its update stands for all of its share's tasks so far. At an edge that takes a
      share over, its first task then holds the earlier ones too.

    In a job with a normal class, an optional method `baseline(model, state, turn)` gives the plant's own normal as
    tensors. The edge keeps them with each version that it serves, and hands them back as `Model.baseline`.
    """

    Settings: ClassVar[type[settings.Settings]]
    frozen_sha256: str
    """Identifies what all edges must have alike and none sends, such as pretrained weights. May be empty."""

    def __init__(self, settings: Any, host: Host) -> None: ...

    def initialise(self, start: Start | None) -> Mapping[str, Array]:
        """The tensors of version 0."""

    def train(self, base: Model, state: State, task: Sequence[Any], turn: Turn) -> Trained:
        """Learn from the task's samples. The new state counts only once a version includes the update."""

    def prototypes(self, pending: Model, state: State, turn: Turn) -> PrototypeSet:
        """This edge's part of the pending version's classifier."""

    def score(self, sealed: Model, state: State, held_out: Sequence[Any], turn: Turn) -> Sequence[Tally]:
        """Counts for the cloud to pool."""

    def predict(self, sealed: Model, inputs: Sequence[str]) -> list[dict[str, Any]]:
        """One result for each input, in order. An input is a file's path or, in a job on texts, a text.

        A file's result has `label`, `confidence` and `unknown`, or `error` if the file cannot be read. A text's has
        `entities`. `edge_service.serving.results` lists all the usual keys. Any other key whose value JSON can hold
        is passed on, to `predict --json` and to the `extra` of what `SiteClient` returns.
        """


@runtime_checkable
class Preparing(Protocol):
    """What a learner of classes needs as well, to take its samples from an inbox."""

    def prepare(self, source: Source) -> Array:
        """The form in which the inbox keeps a sample. It is called from another thread. Raises BadInput."""


@runtime_checkable
class Batching(Protocol):
    """What a learner needs as well, for an edge to answer requests that arrive together in one pass."""

    def batch_share(self, given: str) -> float:
        """How much of one batch this input fills. At 1 it goes alone. It is called from another thread."""

    def predict_batch(self, sealed: Model, inputs: Sequence[str]) -> list[dict[str, Any]]:
        """As `predict`, though the other inputs may sway a result's last digits."""


def require_same(now: settings.Settings, earlier: settings.Settings, *keys: str) -> None:
    """Refuse to start from a model whose network was shaped by other values of these settings."""
    for key in keys:
        if (wanted := earlier.model_dump()[key]) != now.model_dump()[key]:
            raise BadInput(f"the model to start from was made with learner.{key}={wanted}: this job needs the same")


def build_learner(job: JobSpec, host: Host, frozen_sha256: str = "", encoder_commit: str = "") -> Learner:
    """The job's learner. For a stored model or a running job, give the fingerprint and the commit that it was built on.

    The learner has that fingerprint if any copy of the encoder fits it. If none does, it has its own, and the caller
    must refuse it. A download does not hold `SEEDED`, so other jobs go on meanwhile.
    """
    unfit: Learner | BadInput | None = None
    for files in _encoder_copies(job, host, encoder_commit, stored=bool(frozen_sha256)):
        if not frozen_sha256:
            return _build(job, host, Pin(files))
        for first_format in (False, True):
            try:
                learner = _build(job, host, Pin(files, first_format))
            except BadInput as error:
                unfit = unfit or error
                continue
            if learner.frozen_sha256 == frozen_sha256:
                return learner
            unfit = unfit or learner
    assert unfit is not None
    if isinstance(unfit, BadInput):
        raise unfit
    return unfit


def encoder_commit(learner: Learner) -> str:
    """The hub commit of the pretrained model that `build_learner` built it on. Empty if none is known."""
    return getattr(learner, _COMMIT_ATTRIBUTE, "")


def _encoder_copies(job: JobSpec, host: Host, commit: str, *, stored: bool) -> Iterable[ModelFiles | None]:
    if not (model := pretrained_model(job)):
        return [None]
    from edge_service.encoders import pretrained  # transformers takes seconds to import

    return pretrained.copies(*model, host.models, commit, stored=stored)


def _build(job: JobSpec, host: Host, pin: Pin) -> Learner:
    with SEEDED, pinned(pin):
        torch.manual_seed(0)  # whatever a learner makes at random and never sends must be alike everywhere
        learner: Learner = settings.build_plugin("learner", job.learner, host)
    if pin.files:
        setattr(learner, _COMMIT_ATTRIBUTE, pin.files.commit)
    return learner
