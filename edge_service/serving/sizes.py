"""How much one request may hold. The client checks before it sends, and the edge because other clients do not."""

from collections.abc import Sequence

from shared import limits
from shared.errors import BadInput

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
