"""Sensor recordings: tables of numbers over time, cut into windows. docs/recordings.md states the rules."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_service.inputs import headings, tables
from edge_service.inputs.columns import BadCell, Floats, Timeline, decimal_marks, find_timeline, read_numbers
from edge_service.inputs.tables import Row, check_size
from protofed.errors import BadInput
from protofed.job.encoders import WindowSettings
from protofed.names import some

# Finds a recording's lone impossible readings, fills its short gaps, and finds the stretches between long ones.

LONGEST_FILLED = 3  # rows

# What makes a reading lone and impossible. docs/recordings.md states the rule for users.
_MOST_LONE = 3  # more readings that far out are a step, a burst or a train of impulses
_FEWEST_OTHERS = 7
_DEVIATIONS = 150  # a real spike reaches some tens, and a short recording may understate the deviation
_RANGES = 5  # a real impulse rises and rings through the values in between
_ACCURACY = 0.001  # of the level; a quieter column may be a coarse sensor between two of its steps
_BLOCK = 1000  # readings that are judged at once, among three times as many
_SHORT_SPAN = 20  # readings over which a deviation is taken, so that a drift does not inflate it


def runs(mask: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The start and end of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def stretches(values: Floats) -> list[tuple[int, int]]:
    """The runs of rows in which every column has a value."""
    return runs(np.isfinite(values.sum(axis=0)))


def fill_short_gaps(values: Floats) -> int:
    """In place, along a straight line, or with the nearest value at either end. Returns how many cells that was."""
    filled = 0
    for column in values:
        missing = np.isnan(column)
        if missing.any() and not missing.all():
            short = [row for start, end in runs(missing) if end - start <= LONGEST_FILLED for row in range(start, end)]
            column[short] = np.interp(short, np.flatnonzero(~missing), column[~missing])
            filled += len(short)
    return filled


def find_glitches(column: Floats) -> NDArray[np.bool_]:
    """Marks the lone readings that lie impossibly far from the column's others, such as a bus error's 65535.

    Each is judged among a few thousand neighbours, so a long recording may hold many, and takes linear time.
    """
    rows = np.flatnonzero(~np.isnan(column))
    readings, glitches = column[rows], np.zeros(len(column), np.bool_)
    for start in range(0, len(readings), _BLOCK):
        first = max(min(start - _BLOCK, len(readings) - 3 * _BLOCK), 0)
        low, high = _possible_range(readings[first : first + 3 * _BLOCK])
        block = readings[start : start + _BLOCK]
        glitches[rows[start : start + _BLOCK]] = (block < low) | (block > high)
    return glitches


def _possible_range(readings: Floats) -> tuple[float, float]:
    """The lowest and the highest reading that is no glitch. The most are tried first, as one glitch hides another."""
    ordered = np.sort(readings)
    for count in range(min(_MOST_LONE, len(ordered) - _FEWEST_OTHERS), 0, -1):
        for below in range(count + 1):
            above = count - below
            low, high = ordered[below], ordered[-1 - above]
            gap = min(low - ordered[below - 1] if below else np.inf, ordered[-above] - high if above else np.inf)
            if gap > _RANGES * (high - low):
                others = readings[(low <= readings) & (readings <= high)]
                if gap > _DEVIATIONS * _deviation(others):
                    return low, high
    return ordered[0], ordered[-1]


def _deviation(readings: Floats) -> float:
    """The short-term standard deviation, and at least the sensor's smallest step and its usual accuracy.

    A constant column shows neither. It is given room for a flag, a percentage, or a change by half of its level.
    """
    steps, level = np.abs(np.diff(readings)), abs(float(readings.mean()))
    if not steps.any():
        return max(100.0, level / 2) / _DEVIATIONS
    span = min(_SHORT_SPAN, len(readings))
    variances = np.sort(readings[: len(readings) // span * span].reshape(-1, span).var(axis=1))
    if len(variances) > 2:
        variances = variances[:-1]  # the span in which a fault sets in
    return float(max(np.sqrt(variances.mean()), steps[steps > 0].min(), _ACCURACY * level))


def without_glitches(
    filled: Floats, missing: NDArray[np.bool_], glitches: NDArray[np.bool_], cuts: NDArray[np.intp]
) -> Floats:
    """A copy of `filled` in which each glitch is filled too, and so again is any short gap that was drawn towards it.

    `missing` marks the cells that were empty, and `cuts` the rows before which time breaks off. A glitch never
    lengthens a gap, so that windows start at the same rows with and without it.
    """
    values = filled.copy()
    for index in np.flatnonzero(glitches.any(axis=1)):
        good = ~missing[index] & ~glitches[index]
        usual = np.median(values[index, good])
        for part, trusted, bad in zip(
            *(np.split(x, cuts) for x in (values[index], good, glitches[index])), strict=True
        ):
            if bad.any():
                rows = np.flatnonzero(~trusted & ~np.isnan(part))
                part[rows] = np.interp(rows, np.flatnonzero(trusted), part[trusted]) if trusted.any() else usual
    return values


# Reads a CSV file or a workbook as a recording. docs/recordings.md states the rules.

RECORDING_SUFFIXES = {".csv", ".tsv", ".txt", *tables.WORKBOOK_SUFFIXES}
_SEPARATORS = tables.SEPARATORS + "| "
_REGULAR = 0.75
_LISTED = 100  # of a file's impossible readings; a dead sensor may give a placeholder in every row
_NAMED = 5  # in a message


@dataclass(frozen=True)
class ImpossibleReading:
    row: int
    """As an editor shows it."""
    column: str
    value: str
    """As the file spells it."""

    def __str__(self) -> str:
        return f"row {self.row}, column {self.column[:80]!r}: {self.value}"


@dataclass(frozen=True, eq=False)
class Recording:
    columns: tuple[str, ...]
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


def read_recording(path: Path, columns: Sequence[str] | None) -> Recording:
    """These columns in this order or, given None, all that hold numbers and are not its time."""
    separator, rows, notes = _rows(path, columns)
    head = headings.find_headings(path, rows, columns)
    places = headings.find_columns(path, head, columns) if columns else []
    if not (body := headings.readings(path, rows, head)):
        raise BadInput(f"{path} has no rows of numbers under its headings in row {head.number}")
    check_size(str(path), len(body), head.width)
    _check_widths(path, head, body, separator)
    if separator.strip(" "):
        body = _short_rows_emptied(body, notes)
    timeline = find_timeline(head, body, places)
    if not columns:
        places = headings.numeric_columns(path, head, body, timeline.place if timeline else None)
    names = tuple(columns or (head.cells[place].strip() for place in places))
    marks = decimal_marks(cell for row in body[:: len(body) // 50 + 1] for cell in row.cells)
    read = (_column(path, body, place, name, marks, separator) for place, name in zip(places, names, strict=True))
    values, placeholders = map(np.array, zip(*read, strict=True))

    numbers = np.array([row.number for row in body])
    breaks = np.diff(numbers) > LONGEST_FILLED + 1
    if timeline:
        _check_order(path, head, body, timeline)
        breaks |= timeline.breaks
        if timeline.newest_first:
            values, placeholders = values[:, ::-1], placeholders[:, ::-1]
            body, numbers, breaks = body[::-1], numbers[::-1], breaks[::-1]
            notes.append("the newest row comes first, so it is read from the bottom up")
    cuts = np.flatnonzero(breaks) + 1
    missing, glitches = np.isnan(values), np.array([find_glitches(column) for column in values])
    impossible = np.argwhere((glitches | placeholders).T)
    filled = sum(fill_short_gaps(part) for part in np.split(values, cuts, axis=1) if np.isnan(part).any())
    clean = with_glitches = np.insert(values, cuts, np.nan, axis=1)
    if glitches.any():
        clean = np.insert(without_glitches(values, missing, glitches, cuts), cuts, np.nan, axis=1)
    return Recording(
        columns=names,
        values=clean,
        rows=np.insert(numbers, cuts, 0),
        filled=filled + int(glitches.sum()),
        with_glitches=with_glitches,
        impossible=tuple(
            ImpossibleReading(body[row].number, names[column], body[row].cell(places[column]).strip()[:40])
            for row, column in impossible[:_LISTED]
        ),
        impossible_count=len(impossible),
        notes=tuple(notes),
    )


def _rows(path: Path, columns: Sequence[str] | None) -> tuple[str, list[Row], list[str]]:
    """The separator, the rows and notes. Of a workbook's visible sheets, the first that has the columns is read."""
    if path.suffix.lower() not in tables.WORKBOOK_SUFFIXES:
        return *tables.read_rows(path, lambda rows: headings.fit(rows, columns), _SEPARATORS, trim=True), []
    best: tuple[tuple[int, bool], str, list[Row]] | None = None
    with tables.open_workbook(path) as book:
        names = book.visible_sheets
        for name in names:
            rows = book.rows(name)
            if fit := headings.fit(rows, columns):
                score = fit[0], fit[1] > 1
                best = (score, name, rows) if best is None or score > best[0] else best
                if columns and score == (len(columns), True):
                    break
    if best is None:
        raise BadInput(f"{path} is empty")
    return "", best[2], [f"of its {len(names)} sheets, only {best[1]!r} is read"] if len(names) > 1 else []


def _check_widths(path: Path, head: Row, body: Sequence[Row], separator: str) -> None:
    """A cell too many, or one too few between spaces, would move readings under another column's name."""
    width = head.width
    for row in body:
        if separator == " " and row.width != width:
            fix = "separate the columns with tabs, commas or semicolons"
        elif row.width > len(head.cells):
            fix = "give every column a heading, and put cells that hold the separator in double quotes"
        else:
            continue
        raise BadInput(f"{path}, row {row.number} has {row.width} cells under {width} headings: {fix}")


def _short_rows_emptied(body: Sequence[Row], notes: list[str]) -> list[Row]:
    """Nothing tells which cell a row has lost, or whether it was cut within a number."""
    widths = Counter(len(row.cells) for row in body)
    usual, count = widths.most_common(1)[0]
    if count < _REGULAR * len(body):  # the exporter leaves out empty cells at the end
        return list(body)
    if short := [str(row.number) for row in body if len(row.cells) < usual]:
        notes.append(f"rows with too few cells count as empty: {some(short)}")
    return [row if len(row.cells) >= usual else Row(row.number, []) for row in body]


def _check_order(path: Path, head: Row, body: Sequence[Row], timeline: Timeline) -> None:
    if timeline.disorder is not None:
        raise BadInput(
            f"{path} is not in order of time, first at row {body[timeline.disorder].number}: "
            f"sort it by the column {head.cells[timeline.place].strip()[:80]!r}"
        )


def _column(
    path: Path, body: Sequence[Row], place: int, name: str, marks: set[str], separator: str
) -> tuple[Floats, NDArray[np.bool_]]:
    cells = [row.cell(place) for row in body]
    try:
        values, placeholders = read_numbers(cells, marks, separator)
    except BadCell as error:
        where = f"{path}, row {body[error.index].number}, column {name[:80]!r}"
        raise BadInput(f"{where}: {cells[error.index].strip()[:40]!r} {error}") from None
    if np.isnan(values).all():
        found = next((f"only words such as {cell.strip()[:40]!r}" for cell in cells if cell.strip()), "nothing")
        raise BadInput(f"{path}: the column {name[:80]!r} holds {found}: export its readings as numbers")
    return values, placeholders


# Cuts a recording into the windows that an encoder is given.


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
