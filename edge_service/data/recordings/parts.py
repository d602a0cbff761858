"""Sets whole recordings, or their ends, apart, and only then cuts windows: neighbouring windows share rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from edge_service.data import splits
from edge_service.data.recordings.gaps import stretches
from edge_service.data.recordings.numbers import Floats
from edge_service.data.recordings.windows import window_starts
from edge_service.data.samples import DataSet, Sample, by_class
from shared.job.encoders import WindowSettings
from shared.job.scenarios import ImageScenario


@dataclass(frozen=True)
class RecordingSample(Sample):
    """A recording, or some of its rows. `source` has no glitches, and the key is the hash of the values with them.

    So what counts as a glitch decides neither which samples are held out nor a running job's `data_sha256`.
    """

    with_glitches: Floats | None = field(default=None, compare=False)
    name: str = field(default="", compare=False)

    @property
    def where(self) -> str:
        return self.name or super().where


def into_windows(recordings: DataSet[Sample], scenario: ImageScenario, settings: WindowSettings) -> DataSet[Sample]:
    """Each given sample is a whole recording. The result is in its final parts, as `splits.divide` gives them."""
    data = splits.divide(recordings, scenario, partial(_hold_out, window=settings.window))

    def cut(part: Sequence[Sample]) -> list[Sample]:
        return [
            _rows(recording, slice(start, start + settings.window))
            for recording in part
            for start in window_starts(_values(recording), settings)
        ]

    return DataSet(cut(data.train), test=cut(data.test), thresholds=cut(data.thresholds))


def _hold_out(recordings: Sequence[Sample], fraction: float, window: int) -> tuple[list[Sample], list[Sample]]:
    """By recording where a class has enough of them, as that is the harder test, and otherwise by time."""
    kept, held_out = [], []
    for members in by_class(recordings).values():
        cuts = [_cut(_values(member), fraction, window) for member in members]
        if round(len(members) * fraction) >= 1 < len(members) or not any(cuts):
            rest, chosen = splits.by_content(members, fraction)
            kept += rest
            held_out += chosen
            continue
        for member, cut in zip(members, cuts, strict=True):
            kept.append(_rows(member, slice(cut)) if cut else member)
            if cut:
                held_out.append(_rows(member, slice(cut, None)))
    return kept, held_out


def _cut(values: Floats, fraction: float, window: int) -> int | None:
    """The row that leaves about `fraction` after it, and a window on either side. None if there is no such row."""
    rows = [row for start, end in stretches(values) if end - start >= window for row in range(start, end)]
    if len(rows) < 2 * window:
        return None
    return rows[-min(max(round(len(rows) * fraction), window), len(rows) - window)]


def _rows(recording: Sample, rows: slice) -> Sample:
    values = _values(recording)[:, rows]
    if not isinstance(recording, RecordingSample) or recording.with_glitches is None:
        return Sample.of(values, recording.label)
    with_glitches = recording.with_glitches[:, rows]
    return RecordingSample(Sample.of(with_glitches, "").key, recording.label, values, with_glitches=with_glitches)


def _values(recording: Sample) -> Floats:
    assert isinstance(recording.source, np.ndarray)
    return recording.source
