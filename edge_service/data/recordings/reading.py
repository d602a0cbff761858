"""Reads a CSV file or a workbook as a recording. docs/recordings.md states the rules."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_service.data.recordings import headings
from edge_service.data.recordings.gaps import LONGEST_FILLED, fill_short_gaps, find_glitches, without_glitches
from edge_service.data.recordings.numbers import BadCell, Floats, decimal_marks, read_numbers
from edge_service.data.recordings.times import Timeline, find_timeline
from edge_service.data.tables import separated, sheets
from edge_service.data.tables.rows import Row, check_size
from shared.errors import BadInput
from shared.names import some

RECORDING_SUFFIXES = {".csv", ".tsv", ".txt", *sheets.WORKBOOK_SUFFIXES}
_SEPARATORS = separated.SEPARATORS + "| "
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
    if path.suffix.lower() not in sheets.WORKBOOK_SUFFIXES:
        return *separated.read_rows(path, lambda rows: headings.fit(rows, columns), _SEPARATORS, trim=True), []
    best: tuple[tuple[int, bool], str, list[Row]] | None = None
    with sheets.open_workbook(path) as book:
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
