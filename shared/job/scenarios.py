"""How a data set is dealt out to the edges as tasks. docs/job-file.md explains each setting."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from shared import limits
from shared.errors import suggestion
from shared.job.settings import AnyCase, Settings, TypeNames

ImageSource = Literal["digits", "cifar10", "folder", "sites", "own-folder"]
TextSource = Literal["work-orders", "texts", "text-sites", "own-texts"]


class _Scenario(Settings):
    holds_texts: ClassVar[bool]

    source: str
    shares: int = Field(3, ge=1, le=limits.SHARES)
    score_on: Annotated[Literal["test", "validation"], AnyCase] = "test"
    held_out_fraction: float = Field(0.2, gt=0, lt=1)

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
    holds_texts = False

    source: Annotated[ImageSource, AnyCase] = "folder"
    stream: Annotated[Literal["recurring", "strict"], AnyCase] = "recurring"
    classes_per_task: PositiveInt = 3
    samples_per_class: PositiveInt = 30
    pool: Annotated[Literal["disjoint", "common"], AnyCase] = "disjoint"
    held_out_per_class: PositiveInt | None = None


class TextScenario(_Scenario):
    holds_texts = True

    source: Annotated[TextSource, AnyCase]
    sizes: tuple[PositiveInt, ...] = ()
    proportions: tuple[PositiveFloat, ...] = ()
    site_types: tuple[TypeNames, ...] = ()
    missing_types: Annotated[Literal["unlabelled", "absent"], AnyCase] = "unlabelled"
    max_length: PositiveInt | None = None

    @model_validator(mode="after")
    def _one_way_of_dealing(self) -> Self:
        if self.sizes and self.proportions:
            raise ValueError("give sizes or proportions, not both")
        if not self.dealt and (self.sizes or self.proportions or self.site_types or self.missing_types == "absent"):
            raise ValueError(
                "real sites keep their own texts and types: leave out sizes, proportions, site_types and missing_types"
            )
        return self


def _by_source(given: object) -> object:
    if isinstance(given, _Scenario):
        return given
    source = str(given.get("source", "folder")).strip().lower() if isinstance(given, Mapping) else "folder"
    if source not in (sources := (*get_args(ImageSource), *get_args(TextSource))):
        raise ValueError(f"unknown source {source!r}; {suggestion(source, sources)}")
    return (TextScenario if source in get_args(TextSource) else ImageScenario).model_validate(given)


Scenario = Annotated[ImageScenario | TextScenario, BeforeValidator(_by_source)]
