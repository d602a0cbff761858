"""Recordings as a kind of input: tables of numbers over time, cut into windows. docs/recordings.md states the rules."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_service.inputs import logs
from edge_service.inputs.base import (
    DataSet,
    Floats,
    Sample,
    Source,
    by_class,
    content_key,
    divide,
    hold_out_by_content,
    without_copies,
)
from edge_service.inputs.columns import Series
from edge_service.inputs.gaps import LONGEST_FILLED, fill_short_gaps, find_glitches, stretches, without_glitches
from edge_service.inputs.kinds import Content, Findings, InputKind, Part
from edge_service.inputs.series import find_series
from edge_service.inputs.tennessee_eastman import load_tennessee_eastman
from protofed.errors import BadInput
from protofed.job.encoders import WindowSettings
from protofed.job.policies import NO_RULES, FileRules
from protofed.job.scenarios import ImageScenario, TextScenario

log = logging.getLogger(__name__)

_LISTED = 100  # of a file's impossible readings; a dead sensor may give a placeholder in every row
_NAMED = 5  # in a message


@dataclass(frozen=True)
class ImpossibleReading:
    """A glitch, an overload or a placeholder."""

    row: int
    """As an editor shows it."""
    column: str
    value: str
    """As the file spells it."""

    def __str__(self) -> str:
        return f"row {self.row}, column {self.column[:80]!r}: {self.value}"


@dataclass(frozen=True, eq=False)
class Recording:
    """A file's readings, with its short gaps and glitches filled."""

    name: str
    """Its machine, if the file holds several."""
    columns: tuple[str, ...]
    rate: float | None
    """Rows a second, if the file or its times say so."""
    values: Floats
    """As [column, row], oldest first. Long gaps are NaN, and so is a row that is put in wherever time breaks off."""
    rows: NDArray[np.int64]
    """Each row's number as an editor shows it, or 0 for one that was put in."""
    filled: int
    """Cells in short gaps, and glitches."""
    with_glitches: Floats
    """`values` with the glitches left in. Stored ledgers and scenarios may know a window by the hash of these."""
    impossible: tuple[ImpossibleReading, ...] = ()
    """The first of the glitches, overloads and placeholders that were left out."""
    impossible_count: int = 0
    notes: tuple[str, ...] = ()
    """What the user may not expect about how the file was read."""

    @property
    def impossible_note(self) -> str:
        """Names the impossible readings for a person. Empty if there are none."""
        if not (count := self.impossible_count):
            return ""
        named = "; ".join(map(str, self.impossible[:_NAMED])) + f"; and {count - _NAMED} more" * (count > _NAMED)
        return f"{'an impossible reading is' if count == 1 else f'{count} impossible readings are'} left out ({named})"


@dataclass(frozen=True)
class RecordingFindings(Findings):
    columns: Sequence[str] = ()
    impossible: Sequence[ImpossibleReading] = ()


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


class Recordings(InputKind):
    """An encoder is given one window at a time, as float64[column, row]. Its settings extend `WindowSettings`."""

    name = "recordings"
    unit = "windows"
    example = "leak/001.csv"
    suffixes = logs.SUFFIXES
    signatures = MappingProxyType({b"PK\3\4": ".xlsx", b"\xd0\xcf\x11\xe0": ".xls"})
    scenario_sources = (*InputKind.scenario_sources, "tennessee-eastman")
    settings: WindowSettings

    def __init__(self, settings: WindowSettings | None = None) -> None:
        """Without a job's settings, every column of numbers is read, and windows have the default length."""
        super().__init__(settings or WindowSettings(columns=("any",)))
        self._columns = settings.columns if settings else None

    @property
    def overlap(self) -> int:
        return math.ceil(self.settings.window / self.settings.step) - 1

    def blank(self) -> Source:
        return np.zeros((len(self.settings.columns), self.settings.window))

    def content(self, path: Path) -> Content:
        recording = read_recording(path, self._columns, self.rules)
        return Content(_cut_windows(path, recording, self.settings), recording.impossible_note)

    def check(self, path: Path) -> RecordingFindings:
        """Without a job's settings, having no window is worth only a note: the job may take shorter ones."""
        recording = read_recording(path, self._columns, self.rules)
        notes = [f"{path}: {note}" for note in (*recording.notes, recording.impossible_note) if note]
        try:
            windows = len(_cut_windows(path, recording, self.settings))
        except BadInput as error:
            if self._columns:
                raise
            windows = 0
            notes.append(str(error))
        values = recording.values[:, recording.rows > 0]
        counts = {"rows": values.shape[1], "filled": recording.filled, "missing": int(np.isnan(values).sum())}
        counts["impossible"] = recording.impossible_count
        by_name = np.argsort([name.casefold() for name in recording.columns])
        key = content_key(recording.with_glitches[by_name])
        return RecordingFindings(key, windows, notes, counts, recording.columns, recording.impossible)

    def load(self, scenario: ImageScenario | TextScenario, folder: Path) -> list[DataSet[Any]]:
        """Holds out whole recordings, or their ends, and only then cuts windows, since neighbours share rows."""
        assert isinstance(scenario, ImageScenario)
        if scenario.source == "tennessee-eastman":
            recordings = [load_tennessee_eastman(folder, self.settings)]
        else:
            recordings = super().load(scenario, folder)
        return [_into_windows(data, scenario, self.settings) for data in without_copies(recordings)]

    def divide(self, data: DataSet[Sample], scenario: ImageScenario) -> DataSet[Sample]:
        """`load` has divided it already."""
        return data

    def _load_file(self, path: Path, label: str) -> Sample:
        recording = read_recording(path, self._columns, self.rules)
        _cut_windows(path, recording, self.settings)  # refuses one that has none
        if recording.impossible:
            log.warning("%s: %s", path, recording.impossible_note)
        key = content_key(recording.with_glitches)
        with_glitches = None if recording.with_glitches is recording.values else recording.with_glitches
        return RecordingSample(key, label, recording.values, with_glitches=with_glitches, name=str(path))


# Reading a file.


def read_recordings(path: Path, columns: Sequence[str] | None, rules: FileRules = NO_RULES) -> list[Recording]:
    """One for each machine in the file: these columns in this order or, given None, all that a job could name."""
    table = logs.read_log(path, columns, rules)
    return [_filled(series) for series in find_series(table, columns, rules)]


def _filled(series: Series) -> Recording:
    values, placeholders = map(np.array, zip(*map(series.read, range(len(series.columns))), strict=True))
    cuts = series.cuts
    missing, glitches = np.isnan(values), np.array([find_glitches(column) for column in values])
    impossible = np.argwhere((glitches | placeholders).T)
    filled = sum(fill_short_gaps(part) for part in np.split(values, cuts, axis=1) if np.isnan(part).any())
    clean = with_glitches = np.insert(values, cuts, np.nan, axis=1)
    if glitches.any():
        clean = np.insert(without_glitches(values, missing, glitches, cuts), cuts, np.nan, axis=1)
    cells = ((series.columns[column], *series.cell(column, row)) for row, column in impossible[:_LISTED])
    return Recording(
        name=series.name,
        columns=series.columns,
        values=clean,
        rows=np.insert(series.row_numbers(np.arange(series.length)), cuts, 0),
        rate=series.rate,
        filled=filled + int(glitches.sum()),
        with_glitches=with_glitches,
        impossible=tuple(ImpossibleReading(row, column, value) for column, row, value in cells),
        impossible_count=len(impossible),
        notes=tuple(series.table.notes),
    )


def read_recording(path: Path, columns: Sequence[str] | None, rules: FileRules = NO_RULES) -> Recording:
    first, *others = read_recordings(path, columns, rules)
    if others:
        raise BadInput(f"{path} holds {len(others) + 1} machines: give each a file of its own")
    return first


# Cutting windows.


def _cut_windows(path: Path, recording: Recording, settings: WindowSettings) -> list[Part]:
    """The windows in order of time, and at least one. They are views that overlap, so change none.

    Rows are numbered as an editor shows them. The first is the upper one, even where the newest row comes first.
    """
    windows = []
    for start in _window_starts(recording.values, settings):
        rows = slice(start, start + settings.window)
        first, last = sorted((int(recording.rows[rows.start]), int(recording.rows[rows.stop - 1])))
        values, with_glitches = recording.values[:, rows], recording.with_glitches[:, rows]
        corrected = recording.with_glitches is not recording.values and (values != with_glitches).any()
        windows.append(Part(values, {"first_row": first, "last_row": last}, with_glitches if corrected else None))
    if not windows:
        raise BadInput(_why_no_window(path, recording, settings.window))
    return windows


def _window_starts(values: Floats, settings: WindowSettings) -> list[int]:
    """The first row of each window. None spans a gap, and counting begins again after each gap."""
    return [row for start, end in stretches(values) for row in range(start, end - settings.window + 1, settings.step)]


def _why_no_window(path: Path, recording: Recording, window: int) -> str:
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


def _into_windows(recordings: DataSet[Sample], scenario: ImageScenario, settings: WindowSettings) -> DataSet[Sample]:
    """Divide a data set of whole recordings into its final parts, and cut each part into windows."""
    data = divide(recordings, scenario, partial(_hold_out, window=settings.window))

    def cut(part: Sequence[Sample]) -> list[Sample]:
        return [
            _slice(recording, slice(start, start + settings.window))
            for recording in part
            for start in _window_starts(_values(recording), settings)
        ]

    return DataSet(cut(data.train), test=cut(data.test), thresholds=cut(data.thresholds))


def _hold_out(recordings: Sequence[Sample], fraction: float, window: int) -> tuple[list[Sample], list[Sample]]:
    """Hold out whole recordings where a class has enough, as that is the harder test, and otherwise their ends."""
    kept, held_out = [], []
    for members in by_class(recordings).values():
        cuts = [_dividing_row(_values(member), fraction, window) for member in members]
        if round(len(members) * fraction) >= 1 < len(members) or not any(cuts):
            rest, chosen = hold_out_by_content(members, fraction)
            kept += rest
            held_out += chosen
            continue
        for member, cut in zip(members, cuts, strict=True):
            kept.append(_slice(member, slice(cut)) if cut else member)
            if cut:
                held_out.append(_slice(member, slice(cut, None)))
    return kept, held_out


def _dividing_row(values: Floats, fraction: float, window: int) -> int | None:
    """The row that leaves about `fraction` after it, and a window on either side. None if there is no such row."""
    rows = [row for start, end in stretches(values) if end - start >= window for row in range(start, end)]
    if len(rows) < 2 * window:
        return None
    return rows[-min(max(round(len(rows) * fraction), window), len(rows) - window)]


def _slice(recording: Sample, rows: slice) -> Sample:
    values = _values(recording)[:, rows]
    if not isinstance(recording, RecordingSample) or recording.with_glitches is None:
        return Sample.of(values, recording.label)
    with_glitches = recording.with_glitches[:, rows]
    return RecordingSample(content_key(with_glitches), recording.label, values, with_glitches=with_glitches)


def _values(recording: Sample) -> Floats:
    assert isinstance(recording.source, np.ndarray)
    return recording.source
