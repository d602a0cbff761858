"""Reads a file's part or run from its name, by the job's `scenario.group`."""

import hashlib
import unicodedata
from pathlib import Path

import regex

from protofed.errors import BadInput

_MATCH_SECONDS = 1


def named_group(expression: str | None, path: Path) -> str:
    """A short hash of the first match in the file's name. Empty if there is none. Raises BadInput."""
    if not expression:
        return ""
    try:  # unlike `re`, this can be stopped
        match = regex.search(expression, unicodedata.normalize("NFC", path.name), timeout=_MATCH_SECONDS)
    except (TimeoutError, regex.error):
        raise BadInput("scenario.group takes too long on a file's name, or cannot be used: simplify it") from None
    return short(hashlib.sha256(match[0].encode(errors="surrogatepass")).hexdigest()) if match and match[0] else ""


def short(sha256: str) -> str:
    """The hash as an `Origin.group`."""
    return sha256[:16]
