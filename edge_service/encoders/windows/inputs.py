"""Checks that an encoder of windows was given one."""

from pathlib import Path

import numpy as np

from edge_service.data.recordings.numbers import Floats
from edge_service.data.samples import Source
from shared.errors import BadInput
from shared.job.encoders import WindowSettings


def as_window(source: Source, settings: WindowSettings) -> Floats:
    shape = len(settings.columns), settings.window
    if isinstance(source, Path) or source.shape != shape or not np.isfinite(source).all():
        given = source if isinstance(source, Path) else f"an array of the shape {source.shape}"
        raise BadInput(f"{given} is not a window of {shape[0]} columns and {shape[1]} rows without gaps")
    # Sums round differently in another memory layout, and a window must give the same bits wherever it was cut from.
    return np.ascontiguousarray(source, np.float64)
