"""What an edge and its client agree on: where to ask, how much one request may hold, and which job it is for."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Protocol, TypeVar

from protofed import limits
from protofed.errors import BadInput, WrongState
from protofed.names import some

# Which of the served jobs a request is for. The edge and the command line choose by the same rule.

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


# How much one request may hold. The client checks before it sends, and the edge because other clients do not.

CALL_TEXTS = 1_000
CALL_CHARACTERS = 1_000_000
FILE_NAME_LENGTH = 1_024


def check_input(name: str, size: int) -> None:
    if size > limits.INPUT_BYTES:
        raise BadInput(
            f"{name} is larger than the {limits.INPUT_BYTES // 1024**2} MiB that an edge takes: "
            "shrink the image, or split the recording"
        )


def check_lengths(texts: Sequence[str]) -> None:
    for number, text in enumerate(texts, 1):
        if len(text) > limits.TEXT_LENGTH:
            raise BadInput(f"text {number} is past the limit of {limits.TEXT_LENGTH:,} characters: split it")


def check_call(texts: Sequence[str]) -> None:
    check_lengths(texts)
    if len(texts) > CALL_TEXTS or sum(map(len, texts)) > CALL_CHARACTERS:
        raise BadInput(f"one call takes {CALL_TEXTS:,} texts and {CALL_CHARACTERS:,} characters at most: make several")


# Where an edge's Unix socket is, in words that gRPC and the kernel both take.

SOCKET = "site.sock"

# A socket's address holds 104 bytes on some systems, and gRPC reads it as a URI.
_PLAIN = re.compile(r"(/[A-Za-z0-9_.-]+)+")
_LONGEST = 100


@contextmanager
def socket_target(folder: Path) -> Iterator[str]:
    """The gRPC target of the socket in an existing folder. It is valid until the context ends."""
    path = str(folder.absolute() / SOCKET)
    if len(path) <= _LONGEST and _PLAIN.fullmatch(path):
        yield f"unix:{path}"
        return
    descriptor = os.open(folder, getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY)
    try:
        yield f"unix:/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)
