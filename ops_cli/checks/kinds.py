"""Tells images from recordings, when no job says which to expect."""

from pathlib import Path

from edge_service.data import folders
from edge_service.data.recordings.reading import read_recording
from edge_service.data.recordings.sources import RECORDINGS
from shared.errors import BadInput

_OF_ANNOTATIONS_TOO = (".txt", ".tsv")
_TRIED = 10


def kind_of(path: Path) -> folders.Kind | None:
    """Whichever there is more of, or None if there is neither."""
    files = folders.files_below(path) if path.is_dir() else [path]
    images = sum(map(folders.IMAGES.holds, files))
    tables = [file for file in files if RECORDINGS.holds(file)]
    unclear = [file for file in tables if file.suffix.lower() in _OF_ANNOTATIONS_TOO]
    recordings = len(tables) - (0 if any(map(_is_recording, unclear[:_TRIED])) else len(unclear))
    if recordings > images:
        return RECORDINGS
    return folders.IMAGES if images else None


def _is_recording(path: Path) -> bool:
    try:
        read_recording(path, None)
    except BadInput:
        return False
    return True
