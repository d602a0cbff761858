"""Where the edges' tasks come from. docs/job-file.md explains each setting."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from protofed import limits
from protofed.errors import suggestion
from protofed.job.policies import Seconds
from protofed.job.settings import AnyCase, LinkTypes, Settings, TypeNames, as_word

ImageSource = Literal["digits", "cifar10", "tennessee-eastman", "folder", "sites", "own-folder"]
TextSource = Literal["work-orders", "texts", "text-sites", "own-texts"]

_MOST_REPEATS = 100_000


def _share_or_pooled(given: object) -> object:
    if as_word(given) == "pooled":
        return "pooled"
    if given is not None and not str(given).isdecimal():
        raise ValueError(f"should be a share's number, or pooled, not {repr(given)[:60]}")
    return given


def _count_or_all(given: object) -> object:
    if as_word(given) == "all":
        return "all"
    if not re.fullmatch(r"\+?0*[1-9][0-9]*(\.0*)?", str(given).strip()):
        raise ValueError(f"should be a whole number above 0, or all, not {repr(given)[:60]}")
    return given


CountOrAll = Annotated[int | Literal["all"], BeforeValidator(_count_or_all)]


def _fraction_or_auto(given: object) -> object:
    if as_word(given) == "auto":
        return "auto"
    with suppress(ValueError):
        if 0 <= float(str(given)) < 1:
            return given
    raise ValueError(f"should be at least 0 and below 1, or auto, not {repr(given)[:60]}")


def _expression(given: str) -> str:
    try:
        re.compile(given)
    except (re.error, OverflowError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    # An edge's matcher writes each counted repeat out, and nested ones multiply.
    if math.prod(max(int(count), 1) for count in re.findall(r"\{(\d+)", given)) > _MOST_REPEATS:
        raise ValueError("has too many counted repeats: write + in place of a number in braces")
    return given


Group = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_expression)]
"""Files of a class whose names have the same first match are of one part or run."""


class _Scenario(Settings):
    """A data set in shares, one for each edge, from which a fixed number of rounds take their tasks."""

    holds_texts: ClassVar[bool]

    source: str
    shares: int = Field(3, ge=1, le=limits.SHARES)
    score_on: Annotated[Literal["test", "validation"], AnyCase] = "test"
    held_out_fraction: float = Field(0.2, gt=0, lt=1)
    baseline: Annotated[Literal["pooled"] | int | None, BeforeValidator(_share_or_pooled)] = None
    """One edge takes that share's tasks, or all shares' at once, and is scored as the whole federation would be."""

    @model_validator(mode="after")
    def _baseline_has_its_data(self) -> Self:
        if self.baseline is not None and not (self.dealt or self.has_sites):
            raise ValueError(f"a baseline reads all sites' data, which {self.source} keeps apart")
        if isinstance(self.baseline, int) and not 1 <= self.baseline <= self.shares:
            raise ValueError(f"baseline {self.baseline} is not one of the {self.shares} shares")
        return self

    @property
    def edges(self) -> int:
        """How many edges the job takes."""
        return self.shares if self.baseline is None else 1

    @property
    def bundled(self) -> bool:
        """The data comes with the installation."""
        return self.source in ("digits", "work-orders")

    @property
    def has_sites(self) -> bool:
        """The data set holds a folder for each share."""
        return self.source in ("sites", "text-sites")

    @property
    def dealt(self) -> bool:
        """The shares are cut from one data set, rather than each being a real site's own."""
        return not self.has_sites and self.source not in ("own-folder", "own-texts")


class ImageScenario(_Scenario):
    """Samples in classes: images, or windows of recordings."""

    holds_texts = False

    source: Annotated[ImageSource, AnyCase] = "folder"
    stream: Annotated[Literal["recurring", "strict", "scattered"], AnyCase] = "recurring"
    classes_per_task: CountOrAll = 3
    samples_per_class: CountOrAll = 30
    pool: Annotated[Literal["disjoint", "common"], AnyCase] = "disjoint"
    held_out_per_class: PositiveInt | None = None
    threshold_fraction: Annotated[float | Literal["auto"], BeforeValidator(_fraction_or_auto)] = 0.0
    """`JobSpec` makes it `auto` for a learner that cannot leave taught samples out."""
    group: Group | None = None
    whole_parts: bool = True

    @model_validator(mode="after")
    def _groups_stay_whole(self) -> Self:
        if self.group and not self.whole_parts:
            raise ValueError("group needs whole_parts: true, which a job that has begun without it cannot take on")
        return self

    @model_validator(mode="before")
    @classmethod
    def _real_plants_teach_everything(cls, given: object) -> object:
        """Small random tasks are for simulations. A stream in stages keeps its three classes to a stage."""
        if not isinstance(given, Mapping) or as_word(given.get("source")) not in ("sites", "own-folder"):
            return given
        in_stages = as_word(given.get("stream")) in ("strict", "scattered")
        return {"samples_per_class": "all", **({} if in_stages else {"classes_per_task": "all"}), **given}

    def for_thresholds(self, *, scores_on_reference: bool) -> float:
        """The fraction of training samples to set aside. With `auto`, the held-out samples serve if they may."""
        if self.threshold_fraction == "auto":
            return self.held_out_fraction if scores_on_reference else 0.0
        return self.threshold_fraction

    @property
    def shares_of_a_class(self) -> int:
        """Among how many shares a class's training samples are divided."""
        return self.shares if self.dealt and self.pool == "disjoint" and self.stream != "scattered" else 1


class TextScenario(_Scenario):
    """Texts with annotated entities."""

    holds_texts = True

    source: Annotated[TextSource, AnyCase]
    sizes: tuple[PositiveInt, ...] = ()
    proportions: tuple[PositiveFloat, ...] = ()
    site_types: tuple[TypeNames, ...] = ()
    site_links: tuple[LinkTypes, ...] = Field((), exclude_if=lambda links: not links)
    missing_types: Annotated[Literal["unlabelled", "absent"], AnyCase] = "unlabelled"
    max_length: PositiveInt | None = None

    @model_validator(mode="after")
    def _one_way_of_dealing(self) -> Self:
        if self.sizes and self.proportions:
            raise ValueError("give sizes or proportions, not both")
        labels = self.site_types or self.site_links or self.missing_types == "absent"
        if not self.dealt and (self.sizes or self.proportions or labels):
            raise ValueError(
                "real sites keep their own texts and types: "
                "leave out sizes, proportions, site_types, site_links and missing_types"
            )
        return self


class InboxScenario(Settings):
    """Nothing is dealt: each edge's tasks are what arrives in its own folder, and the job has no last round."""

    source: Annotated[Literal["inbox"], AnyCase]
    interval_seconds: Seconds = Field(60.0, ge=0)
    poll_seconds: float = Field(2.0, ge=0.05, le=3600)
    settle_seconds: float = Field(2.0, ge=0, le=86400)
    held_out_from: PositiveInt = 20
    held_out_fraction: float = Field(0.2, ge=0, lt=1)
    held_out_per_class: PositiveInt = 50
    samples_per_class: PositiveInt = 1000
    group: Group | None = None
    reference: bool = True


def _by_source(given: object) -> object:
    """Check a scenario as the kind that its source names, so that errors speak of that kind alone."""
    if isinstance(given, _Scenario | InboxScenario):
        return given
    source = as_word(given.get("source", "folder")) if isinstance(given, Mapping) else "folder"
    if source not in (sources := (*get_args(ImageSource), *get_args(TextSource), "inbox")):
        raise ValueError(f"unknown source {source!r}; {suggestion(source, sources)}")
    if source == "inbox":
        return InboxScenario.model_validate(given)
    return (TextScenario if source in get_args(TextSource) else ImageScenario).model_validate(given)


Scenario = Annotated[ImageScenario | TextScenario | InboxScenario, BeforeValidator(_by_source)]
