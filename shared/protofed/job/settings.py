"""The base of everything that a job file configures, and the plug-ins that a job names.

Settings are strict about their keys, and say what was probably meant. Learners, encoders and aggregators are found by
name among the entry points, whether they are built in or a user's own.
"""

import copy
import difflib
import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from protofed import limits
from protofed.errors import BadInput, ProtofedError, suggestion
from protofed.names import check_class_name, check_name, folded, printable

Seam = Literal["learner", "encoder", "aggregator"]

_IN_YAML_TERMS = {
    "model_type": "should hold keys and values",
    "tuple_type": "should be a list, such as [a, b]",
    "too_short": "should list at least one",
}


def as_word(value: object) -> str:
    """A value that has not been checked yet, in the form in which to compare it with a keyword such as `all`."""
    return str(value).strip().lower()


def rule(check: Callable[[str], str]) -> AfterValidator:
    """A validator from a function that raises BadInput."""

    def validate(text: str) -> str:
        try:
            return check(text)
        except BadInput as error:
            raise ValueError(str(error)) from None

    return AfterValidator(validate)


def distinct(kind: str) -> AfterValidator:
    """A validator that refuses a list with the same name twice, however it is spelt. `kind` is what the names are."""

    def validate(names: tuple[str, ...]) -> tuple[str, ...]:
        if repeated := [name for name, count in Counter(map(folded, names)).items() if count > 1]:
            raise ValueError(f"the {kind} {repeated[0]!r} is listed twice")
        return names

    return AfterValidator(validate)


AnyCase = BeforeValidator(lambda value: as_word(value) if isinstance(value, str) else value)
"""Marks a choice among fixed words, in which letter case does not matter."""
Name = Annotated[str, rule(check_name)]
ClassName = Annotated[str, rule(check_class_name)]
LinkTypes = Annotated[tuple[ClassName, ...], Field(max_length=limits.ENTITY_TYPES), distinct("link")]
TypeNames = Annotated[
    tuple[ClassName, ...],
    Field(min_length=1, max_length=limits.ENTITY_TYPES),
    distinct("type"),
    AfterValidator(lambda names: tuple(sorted(name.strip() for name in names))),
]
"""Entity types. They are matched by name, so the order in which they are listed means nothing."""


class Settings(BaseModel):
    """Subclass this to declare the settings of a learner, an encoder or an aggregator."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: object) -> object:
        if isinstance(given, Mapping):
            for key, value in given.items():
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {repr(key)[:80]}; {suggestion(str(key)[:80], cls.model_fields)}")
                if isinstance(value, bool) and cls.model_fields[key].annotation in (int, float):
                    raise ValueError(f"{key} should be a number, not {str(value).lower()}")
        return given

    @classmethod
    def check(cls, given: object, where: str = "") -> Self:
        """Validate `given`, which stands under the key `where` in the job."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = [problem for problem in error.errors() if problem["type"] != "default_factory_not_called"]
            raise BadInput("; ".join(_explain(problem, where) for problem in problems[:3])) from None


def _explain(problem: Mapping[str, Any], where: str) -> str:
    """One of pydantic's errors, in the terms of a job file."""
    path = ".".join(printable(str(part)[:80]) for part in (where, *problem["loc"]) if part != "")
    if problem["type"] == "missing":
        return f"the key {path!r} is missing"
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
    else:
        wanted = _IN_YAML_TERMS.get(problem["type"], problem["msg"])
        cause = f"{wanted.removeprefix('Input ')}, not {repr(problem['input'])[:60]}"
    return f"{path}: {cause}" if path else cause


def _check_plain(value: object, depth: int = 0) -> None:
    """Check that a plug-in's settings can travel as JSON. Its own schema may not be installed here."""
    if depth > limits.SETTING_DEPTH:
        raise ValueError(f"its settings are nested past the limit of {limits.SETTING_DEPTH} levels")
    if isinstance(value, bytes) or (isinstance(value, str) and re.search("[\ud800-\udfff]", value)):
        raise ValueError(f"{value[:60]!r} is not UTF-8 text")
    if isinstance(value, Mapping | list | tuple | set):
        for part in (*value, *value.values()) if isinstance(value, Mapping) else value:
            _check_plain(part, depth + 1)


class Component(BaseModel):
    """A plug-in's name with its settings beside it, or only the name.

    A built-in one's settings are checked here, and their defaults are written out, so that a job that has been
    submitted means the same under a later release. Those of any other plug-in are checked where it is installed.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    default: ClassVar[str]
    built_in: ClassVar[Mapping[str, type[Settings]]]

    name: Name

    @model_validator(mode="before")
    @classmethod
    def _fill_in_defaults(cls, given: object) -> object:
        return cls.with_defaults(given)

    @classmethod
    def with_defaults(cls, given: object) -> object:
        if isinstance(given, str):
            given = {"name": given}
        if not isinstance(given, Mapping):
            return given
        settings = dict(given)
        name = str(settings.pop("name", cls.default))
        if built_in := cls.built_in.get(name.lower()):
            return {"name": name.lower(), **built_in.model_validate(settings).model_dump(mode="json")}
        _check_plain(settings)
        return {"name": name, **settings}

    @property
    def settings(self) -> Mapping[str, object]:
        return self.model_extra or {}


def find_plugin(seam: Seam, choice: Component) -> EntryPoint:
    """The plug-in's entry point, without importing it."""
    return _entry_point(seam, choice.name)


@cache  # a search reads the metadata of every package. A miss is not kept, so a later install is found
def _entry_point(seam: Seam, name: str) -> EntryPoint:
    installed = entry_points(group=f"protofed.{seam}s")
    if name not in installed.names:
        raise BadInput(f"no {seam} named {name!r} is installed; {suggestion(name, installed.names)}")
    return installed[name]


def refuse_misspelt(seam: Seam, choice: Component) -> None:
    """Refuse a near miss of a built-in name. Any other name passes, as a plug-in may be installed at the edges only."""
    if difflib.get_close_matches(choice.name, choice.built_in, cutoff=0.9):
        find_plugin(seam, choice)


def build_plugin(seam: Seam, choice: Component, *arguments: object) -> Any:
    """An instance of the plug-in, made from its checked settings and then `arguments`."""
    entry = find_plugin(seam, choice)
    try:
        plugin = entry.load()
    except (ImportError, AttributeError) as error:
        if entry.dist and entry.dist.name == "protofed":
            raise
        raise ProtofedError(f"cannot load the {seam} {choice.name!r} from {entry.value}: {error}") from None
    settings = copy.deepcopy(choice.settings)  # a job's steps share one spec, which a plug-in must not change
    return plugin(plugin.Settings.check(settings, seam), *arguments)
