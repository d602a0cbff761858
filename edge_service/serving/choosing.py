"""Which of the served jobs a request is for. The edge and the command line choose by the same rule."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Protocol, TypeVar

from shared.errors import BadInput, WrongState
from shared.names import some

_NAMES_SHOWN = 8


class Kind(StrEnum):
    IMAGES = "images"
    RECORDINGS = "recordings"
    TEXTS = "texts"


class Offer(Protocol):
    @property
    def job(self) -> str: ...
    @property
    def reads(self) -> Kind: ...
    @property
    def standing(self) -> bool: ...
    @property
    def ended(self) -> bool: ...


Chosen = TypeVar("Chosen", bound=Offer)


def choose(served: Sequence[Chosen], job: str, kinds: Sequence[Kind], likely: Collection[Kind] = ()) -> Chosen:
    """The job of that name or, without one, the obvious one. It reads one of `kinds`, if possible a `likely` one."""
    wanted = " or ".join(kinds)
    if job:
        if not (named := [offer for offer in served if offer.job == job]):
            raise _not_ready(f" of a job named {job[:80]!r}", served)
        chosen = min(named, key=lambda offer: offer.ended)  # a name comes twice if the edge has changed clouds
        if chosen.reads not in kinds:
            raise BadInput(f"the job {job} reads {chosen.reads}, not {wanted}")
        return chosen
    if not (able := [offer for offer in served if offer.reads in kinds]):
        raise _not_ready(f" that reads {wanted}" if served else "", served)
    able = [offer for offer in able if offer.reads in likely] or able
    for choices in (able, [offer for offer in able if offer.standing and not offer.ended]):
        if len(choices) == 1:
            return choices[0]
    raise BadInput(f"the edge serves several jobs ({_names(able)}): name one, with --job or in the request")


def _not_ready(which: str, served: Sequence[Offer]) -> WrongState:
    hint = f"it serves {_names(served)}" if served else "`protofed job show JOB` says what a job waits for"
    return WrongState(f"the model is not ready: the edge has no promoted version{which} yet; {hint}")


def _names(offers: Sequence[Offer]) -> str:
    return some(sorted(offer.job for offer in offers), _NAMES_SHOWN)
