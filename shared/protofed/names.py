"""Rules for the text that users choose, which ends up in paths, logs and terminals."""

import re
import unicodedata
from collections.abc import Collection

from protofed import limits
from protofed.errors import BadInput

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FILE_NAME_BYTES = 255


def is_name(text: str) -> bool:
    """Whether `text` can name a job, an edge or a data set. Such a name is safe as one part of a path."""
    if len(text) > limits.NAME_LENGTH or not re.fullmatch(r"\w[\w.-]*", text):
        return False
    return len(text.encode()) <= _FILE_NAME_BYTES


def check_name(text: str) -> str:
    if not is_name(text):
        raise BadInput(
            f"{text[:80]!r} cannot be a name: use up to {limits.NAME_LENGTH} letters, digits, '_', '-' and '.', "
            "starting with a letter or digit"
        )
    return text


def check_model_name(text: str) -> str:
    """Return `text` if it can name a pretrained model. Such a name is safe as a path below a models folder."""
    parts = text.split("/")
    if len(parts) > 2 or not all(map(is_name, parts)):
        raise BadInput(
            f"{text[:140]!r} is not a model's name, such as google-bert/bert-base-chinese: a job names no path, "
            "so put your own model in the edge's --models folder"
        )
    return text


def check_class_name(text: str) -> str:
    if re.search("[\udc80-\udcff]", text):
        raise BadInput(f"the name {text[:80]!r} is not UTF-8: rename it, or unpack or mount it with its own encoding")
    if not text.strip() or len(text) > limits.CLASS_NAME_LENGTH or _CONTROL.search(text):
        raise BadInput(
            f"{text[:80]!r} cannot be a class name: use 1 to {limits.CLASS_NAME_LENGTH} printable characters"
        )
    return text


def folded(text: str) -> str:
    """A key for comparing names, which ignores letter case, outer spaces and Unicode form."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def printable(text: str) -> str:
    """`text` on one line, with anything that a terminal would act on spelt out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def some(names: Collection[str], shown: int = 3) -> str:
    """The first few names and a count of the rest, for a message."""
    return ", ".join(list(names)[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts site-2 before site-10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
