"""Reads one image or recording as an edge would, and keeps what a report needs of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edge_service.data.images.pixels import load_pixels
from edge_service.data.recordings.reading import ImpossibleReading, read_recording
from edge_service.data.recordings.windows import cut_windows
from edge_service.data.samples import Sample
from shared.errors import BadInput
from shared.job.encoders import WindowSettings

USUAL_WINDOWS = WindowSettings(columns=("any",))
_TWELVE_BITS = 16  # their brightest value, once 16 bits are scaled to 8


@dataclass(frozen=True)
class Content:
    key: str
    """The same for a copy."""
    samples: int = 1
    columns: Sequence[str] = ()
    counts: dict[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()
    impossible: Sequence[ImpossibleReading] = ()


def image_content(path: Path) -> Content:
    dark = load_pixels(path, 64, 1).max() <= _TWELVE_BITS
    note = f"{path} is almost black: if it holds 10 or 12 bits in 16, scale it to the full range"
    return Content(Sample.of(path, "").key, notes=[note] if dark else [])


def recording_content(path: Path, settings: WindowSettings | None) -> Content:
    """Without a job's settings, having no window is worth only a note: the job may take shorter ones."""
    recording = read_recording(path, settings.columns if settings else None)
    notes = [f"{path}: {note}" for note in (*recording.notes, recording.impossible_note) if note]
    try:
        windows = len(cut_windows(path, recording, settings or USUAL_WINDOWS))
    except BadInput as error:
        if settings:
            raise
        windows = 0
        notes.append(str(error))
    values = recording.values[:, recording.rows > 0]
    counts = {"rows": values.shape[1], "filled": recording.filled, "missing": int(np.isnan(values).sum())}
    counts["impossible"] = recording.impossible_count
    by_name = np.argsort([name.casefold() for name in recording.columns])
    key = Sample.of(recording.with_glitches[by_name], "").key
    return Content(key, windows, recording.columns, counts, notes, recording.impossible)
