"""Reads a file that a user saved as text."""

from pathlib import Path

from charset_normalizer import from_bytes

from shared import limits
from shared.errors import BadInput


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 with its byte-order mark, or GB18030. The mark is left out; line ends stay as they are."""
    try:
        if not path.is_file():  # a pipe or a device has no size to check, and may never end
            raise BadInput(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
        if path.stat().st_size > limits.TEXT_FILE_BYTES:
            raise BadInput(f"{path} is past the limit of {limits.TEXT_FILE_BYTES // 1024**2} MiB: split it")
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    # With no sample to judge, validity alone decides, and UTF-8 comes first. Tags and codes look like noise to
    # the library, which would turn down the right encoding for them.
    match = from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "gb18030"], steps=1, chunk_size=0, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in str(match):
        raise BadInput(f"{path} is not text in UTF-8, GB18030 or UTF-16 with a byte-order mark: save it as UTF-8")
    return str(match).lstrip("\ufeff")
