"""Cuts a recording into the windows that an encoder is given."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_service.data.recordings.gaps import LONGEST_FILLED, stretches
from edge_service.data.recordings.numbers import Floats
from edge_service.data.recordings.reading import Recording, read_recording
from shared.errors import BadInput
from shared.job.encoders import WindowSettings


@dataclass(frozen=True, eq=False)
class Window:
    first_row: int
    last_row: int
    """As an editor shows them. The first is the upper one, even where the newest row comes first."""
    values: Floats
    """As [column, row], in the job's order of columns and oldest first. A view: windows overlap, so change none."""
    with_glitches: Floats
    """The same rows of `Recording.with_glitches`."""


def read_windows(path: Path, settings: WindowSettings) -> list[Window]:
    """In order of time, and at least one."""
    return cut_windows(path, read_recording(path, settings.columns), settings)


def cut_windows(path: Path, recording: Recording, settings: WindowSettings) -> list[Window]:
    windows = []
    for start in window_starts(recording.values, settings):
        end = start + settings.window
        first, last = sorted((int(recording.rows[start]), int(recording.rows[end - 1])))
        windows.append(Window(first, last, recording.values[:, start:end], recording.with_glitches[:, start:end]))
    if not windows:
        raise BadInput(_why_none(path, recording, settings.window))
    return windows


def window_starts(values: Floats, settings: WindowSettings) -> list[int]:
    """No window spans a gap, and counting begins again after each."""
    return [row for start, end in stretches(values) for row in range(start, end - settings.window + 1, settings.step)]


def _why_none(path: Path, recording: Recording, window: int) -> str:
    values = recording.values[:, recording.rows > 0]
    if (count := values.shape[1]) < window:
        return f"{path} has {count} rows of readings, and a window takes {window}: give a longer recording"
    longest = max((end - start for start, end in stretches(recording.values)), default=0)
    missing = np.isnan(values).sum(axis=1)
    cause = (
        f"the column {recording.columns[missing.argmax()]!r} lacks {missing.max()} of {count} values, "
        f"and only gaps of up to {LONGEST_FILLED} rows are filled"
        if missing.any()
        else "empty rows or jumps in time interrupt it"
    )
    return (
        f"{path} has at most {longest} rows in one piece, and a window takes {window}: {cause}; export it without gaps"
    )
