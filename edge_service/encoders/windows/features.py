"""The `window-statistics` encoder: four figures for each channel, and no network."""

import numpy as np
from torch import nn

from edge_service.data.recordings.numbers import Floats
from edge_service.data.samples import Source
from edge_service.encoders.windows.inputs import as_window
from edge_service.hardware import Host
from shared.job.encoders import WindowSettings
from shared.model.tensors import Array


def window_statistics(values: Floats) -> Floats:
    """Every channel's mean, then log spread, then log spread of differences, then drift over the window."""
    mean = values.mean(axis=1)
    # A stuck sensor has no spread. The floor keeps its logarithm finite, and clear of rounding noise.
    floor = 1e-6 * np.abs(mean) + 1e-12
    time = np.linspace(-0.5, 0.5, values.shape[1])
    drift = (values - values[:, :1]) @ time / (time @ time)  # of the least-squares line
    spreads = [np.log(series.std(axis=1) + floor) for series in (values, np.diff(values))]
    return np.concatenate([mean, *spreads, drift])


class WindowStatistics:
    """The figures keep their units: the learner's covariance is what makes them comparable."""

    Settings = WindowSettings

    def __init__(self, settings: WindowSettings, host: Host) -> None:
        self._settings = settings

    def prepare(self, source: Source) -> Array:
        return window_statistics(as_window(source, self._settings))

    def build(self) -> nn.Module:
        return nn.Identity()
