"""What an edge says of a model that it serves: what it reads, and what it takes to score it or to follow a log."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Self, TypedDict

from edge_service.serving.results import IMAGES, RECORDINGS, TEXTS
from protofed.wire.v1 import site_pb2 as pb

if TYPE_CHECKING:
    from protofed.job.spec import JobSpec

_KIND_CODES = {IMAGES: pb.INPUT_KIND_IMAGES, RECORDINGS: pb.INPUT_KIND_RECORDINGS, TEXTS: pb.INPUT_KIND_TEXTS}


@dataclass(frozen=True)
class LabelRules:
    """The job's keys that it takes to score its model on labelled files: those of `classes`, and `scenario.group`."""

    same: Mapping[str, str] = field(default_factory=dict, hash=False)
    retired: tuple[str, ...] = ()
    normal: str = ""
    group: str = ""
    files_json: str = ""
    """The job's `files` keys, its types of `links` and, under `encoder`, how it cuts recordings into windows."""

    @classmethod
    def of(cls, job: "JobSpec") -> Self:
        group = getattr(job.scenario, "group", None)  # texts have none
        settings = job.encoder.settings if job.encoder else {}
        encoder = {key: settings[key] for key in ("columns", "window", "stride", "rate") if key in settings}
        start = {"healthy_start": job.healthy_start} if job.healthy_start else {}
        named = encoder | {"name": job.encoder.name} if job.encoder and encoder else encoder
        links = {"links": types} if (types := job.learner.settings.get("links")) else {}
        files = json.dumps({"files": job.files.model_dump(mode="json"), "encoder": named, **start, **links})
        return cls(job.classes.same, job.classes.retired, job.classes.normal or "", group or "", files)

    @classmethod
    def decode(cls, rules: pb.LabelRules) -> Self:
        return cls(dict(rules.same), tuple(rules.retired), rules.normal, rules.group, rules.files_json)


class RowsToFollow(TypedDict, total=False):
    window_rows: int
    starting_rows: int


def rows_to_follow(job: "JobSpec") -> RowsToFollow:
    """The `window_rows` and `starting_rows` of the job's `ModelInfo`."""
    if not (windows := job.encoder and job.encoder.windows):
        return {}
    start = job.learner.settings.get("healthy_start")
    return {"window_rows": windows.window, "starting_rows": max(start if isinstance(start, int) else 0, windows.window)}


@dataclass(frozen=True)
class ModelInfo:
    """A model that an edge serves."""

    job: str
    version: int
    model_sha256: str
    reads: str
    """The name of its input kind: images, recordings, texts, or a plug-in's."""
    classes: tuple[str, ...]
    """Or entity types."""
    standing: bool
    ended: bool
    suffixes: tuple[str, ...] = ()
    """Those of the files that it classifies. Empty for texts."""
    encoding: str | None = None
    """The job's `files.encoding`."""
    label_rules: LabelRules | None = field(default=None, compare=False)
    """None from an edge that is too old to take trials."""
    learner: str = field(default="", compare=False)
    """Its name. Empty from an edge that is too old to give regions and events."""
    window_rows: int = field(default=0, compare=False)
    """For recordings: the rows of one window."""
    starting_rows: int = field(default=0, compare=False)
    """For recordings: how many rows of each machine must be read before its first answer is final."""
    roles_json: str = field(default="", compare=False)
    """For texts: the job's key `roles`. Empty if it has none."""

    def encode(self) -> pb.ServedModel:
        return pb.ServedModel(
            job=self.job,
            version=self.version,
            model_sha256=self.model_sha256,
            reads=_KIND_CODES.get(self.reads, pb.INPUT_KIND_IMAGES),
            plugin_kind="" if self.reads in _KIND_CODES else self.reads,
            classes=self.classes,
            standing=self.standing,
            ended=self.ended,
            suffixes=self.suffixes,
            encoding=self.encoding or "",
            label_rules=pb.LabelRules(**asdict(self.label_rules)) if self.label_rules else None,
            learner=self.learner,
            window_rows=self.window_rows,
            starting_rows=self.starting_rows,
            roles_json=self.roles_json,
        )

    @classmethod
    def decode(cls, model: pb.ServedModel) -> Self:
        reads = model.plugin_kind or next(name for name, code in _KIND_CODES.items() if code == model.reads)
        described = (model.job, model.version, model.model_sha256, reads, tuple(model.classes))
        rules = LabelRules.decode(model.label_rules) if model.HasField("label_rules") else None
        reading = (tuple(model.suffixes), model.encoding or None, rules)
        answering = (model.learner, model.window_rows, model.starting_rows)
        return cls(*described, model.standing, model.ended, *reading, *answering, roles_json=model.roles_json)
