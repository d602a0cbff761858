"""A job's policies, which an operator may change while a standing job runs. docs/job-file.md explains each setting."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from protofed import limits
from protofed.job.settings import AnyCase, ClassName, Settings, as_word
from protofed.names import folded

Seconds = Annotated[float, Field(le=366 * 86400)]

UNLABELLED = "(no label)"
"""The class of a window that was taught and has since lost its label. It is always retired, so that unlearns it."""


class ClassRules(Settings):
    """Which names mean the same class, which classes are left out, and which is that of good parts."""

    same: dict[ClassName, ClassName] = Field(default_factory=dict)
    retired: tuple[ClassName, ...] = ()
    normal: ClassName | None = None

    @model_validator(mode="after")
    def _one_step_from_every_name(self) -> Self:
        targets: dict[str, str] = {}
        for name, target in self.same.items():
            if targets.setdefault(folded(name), folded(target)) != folded(target):
                raise ValueError(f"{name!r} is mapped to two classes")
        for name, target in self.same.items():
            if targets.get(folded(target), folded(target)) != folded(target):
                raise ValueError(f"{name!r} is mapped to {target!r}, which is mapped on: map both to the last name")
        if self.normal and not ClassNames(self).normal:
            raise ValueError(f"the normal class {self.normal!r} is retired")
        return self


class ClassNames:
    """Gives each class one name, however the sites spell it: that in the rules, or else the first that was seen."""

    def __init__(self, rules: ClassRules | None = None, known: Iterable[str] = ()) -> None:
        rules = rules or ClassRules()
        self._same = {folded(name): target for name, target in rules.same.items()}
        self._retired = {UNLABELLED, *map(folded, rules.retired)}
        self._normal = rules.normal
        self._spellings: dict[str, str] = {}
        for name in (*sorted(rules.same.values()), *known):
            self._spellings.setdefault(folded(name), name.strip())

    @property
    def normal(self) -> str:
        """The federation's name for the class of good parts. Empty if the job has none."""
        return (self._normal and self(self._normal)) or ""

    def normal_among(self, classes: Iterable[str]) -> str:
        """That class as a version has it, which may be older than a mapping. Its own name if the version lacks it."""
        found = [name for name in classes if self(name) == self.normal]
        return self.normal if self.normal in found else min(found, default=self.normal)

    def __call__(self, name: str) -> str | None:
        """The federation's name for the class that a site calls `name`. None if it is retired."""
        target = self._same.get(folded(name), name)
        if folded(name) in self._retired or folded(target) in self._retired:
            return None
        return self._spellings.setdefault(folded(target), target.strip())


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)  # unlike a look-up, this refuses codecs such as zlib
    except (LookupError, ValueError):
        raise ValueError(f"{name[:60]!r} is no encoding: give one such as windows-1252, gb18030 or shift_jis") from None
    return name


_OneOrMore = Annotated[
    tuple[ClassName, ...],
    Field(max_length=limits.RECORDING_COLUMNS),
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [] if given is None else [given]),
]


class FileRules(Settings):
    """What a file's structure leaves open. Plants head their columns differently, so a key may list several names."""

    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = None
    time_column: _OneOrMore = ()
    """`none` says that rows are in order as they stand."""
    machine_column: _OneOrMore = ()
    """`none` says that a file holds one machine."""
    tag_column: _OneOrMore = ()
    value_column: _OneOrMore = ()
    no_reading: _OneOrMore = ()
    """Numbers or words that a logger writes when it has no reading."""
    label_column: _OneOrMore = ()
    """The column of a log that holds each row's class, or a flag. `none` says that no column does."""
    intervals: _OneOrMore = ()
    """The names of the files that list intervals, in which * stands for any text. `none` says that no file does."""
    interval_start: _OneOrMore = ()
    interval_end: _OneOrMore = ()
    interval_fault: _OneOrMore = ()
    text_column: _OneOrMore = Field((), exclude_if=lambda names: not names)
    """The column of an export that holds its orders' texts."""

    @property
    def folders_only(self) -> bool:
        """Whether nothing but its folder gives a recording its class."""
        return all([*map(folded, names)] == ["none"] for names in (self.label_column, self.intervals))


NO_RULES = FileRules()
FOLDERS_ONLY = {"label_column": ["none"], "intervals": ["none"]}
"""The `files` keys of a job that was stored before labels were read from logs and lists."""


class Unknown(Settings):
    """When an input is of no known class, and how many such inputs an edge keeps for review."""

    false_alarms: float = Field(0.05, ge=0, le=0.5)
    review_size: int = Field(200, ge=0, le=100_000)


class Promotion(Settings):
    """How a new version comes to be served."""

    mode: Annotated[Literal["automatic", "manual", "gated"], AnyCase] = "automatic"
    tolerance: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _mode_alone(cls, given: object) -> object:
        return {"mode": given} if isinstance(given, str) else given


def _none_for_all(given: object) -> object:
    if isinstance(given, bool):
        raise ValueError(f"should be a number, or all, not {str(given).lower()}")
    return None if as_word(given) == "all" else given


class Quorum(Settings):
    """How many edges a step needs, and how long it waits for the others."""

    edges: Annotated[Annotated[int, Field(ge=1, le=limits.SHARES)] | None, BeforeValidator(_none_for_all)] = None
    """None stands for all."""
    grace_seconds: Seconds = Field(30.0, ge=0)
    deadline_seconds: Seconds = Field(600.0, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _edges_alone(cls, given: object) -> object:
        return {"edges": given} if isinstance(given, int | str) else given


class Bounds(Settings):
    """How far an update may move the model: as a multiple of what is usual, and at most."""

    norm_ratio: Annotated[float, Field(gt=1)] | None = 5.0
    norm: Annotated[float, Field(gt=0)] | None = None


class Retention(Settings):
    """How many versions the cloud keeps, and of how many rounds the updates."""

    versions: Annotated[Annotated[int, Field(ge=1, le=limits.ROUNDS)] | None, BeforeValidator(_none_for_all)] = None
    """None stands for all."""
    updates: int = Field(0, ge=0, le=100)
