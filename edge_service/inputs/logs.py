"""Loggers' text files and workbooks as the columns of a recording."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from edge_service.inputs import headings, tables
from edge_service.inputs.base import Floats, Indices, Mask
from edge_service.inputs.columns import ALL, Columns, Holds, Labels, Rows
from edge_service.inputs.gaps import LONGEST_FILLED
from edge_service.inputs.numbers import BadCell, decimal_marks, is_number, loose_number, overloads, read_numbers
from edge_service.inputs.tables import Row, check_size
from protofed.errors import BadInput
from protofed.job.policies import FileRules
from protofed.names import folded, some

SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".lvm", *tables.WORKBOOK_SUFFIXES)

_SEPARATORS = tables.SEPARATORS + "| "
_REGULAR = 0.75  # of the rows have one number of cells, in a file whose shorter rows are damaged
_SYSTEM_ROW = re.compile(r"\$\w+\$")  # such as WinCC's $RT_OFF$, which comes with the value 0
_LAST_ROWS = 6  # among which totals without a label are looked for


def read_log(path: Path, names: Sequence[str] | None, rules: FileRules) -> Columns:
    """`names` are the job's columns, which help to find the separator, the sheet and the headings."""
    separator, rows, notes = _rows(path, names, rules.encoding)
    if not (first := headings.first_rows(rows, recording=True)):
        raise BadInput(f"{path} is empty")
    head = headings.find_headings(first, names)
    if not head and names and not all(name.isdecimal() or name == "*" for name in names):
        raise BadInput(
            f"{path} has numbers in row {first[0].number} and no headings above them: add a row of column names, "
            "or give the columns by number in learner.encoder.columns"
        )
    body, others = headings.readings(path, rows, head)
    if not body:
        raise BadInput(f"{path} has no rows of numbers under its headings in row {(head or first[0]).number}")
    titles = head.cells if head else [str(place + 1) for place in range(max(row.width for row in first))]
    if len(titles) > 1 and titles[0] in ("#", "%") and separator == " ":  # headings in a comment
        titles = titles[1:]
    titles = titles[: max(Row(0, titles).width, *(row.width for row in body))]
    check_size(str(path), len(body), len(titles))
    _check_widths(path, titles, body, separator)
    if separator.strip(" "):
        body = _short_rows_emptied(body, notes)
    log = _Log(path, titles, body, separator, rules.no_reading)
    if totals := log.totals():
        others += [body[index] for index in totals]
        body = [row for index, row in enumerate(body) if index not in totals]
        log = _Log(path, titles, body, separator, rules.no_reading)
    if numbers := sorted(row.number for row in others if any(map(is_number, row.cells[1:50] or row.cells))):
        notes.append(f"rows are left out, as they are settings or totals: {some(list(map(str, numbers)))}")
    log.notes += notes
    log.titles = np.array([row.number for row in others if row.width == 1], np.intp)
    log.headings_at = f"row {head.number}" if head else "without headings, it"
    # LabVIEW may leave its time column empty.
    step = next((loose_number(row.cell(1)) for row in first if row.cell(0) == "Delta_X"), 0)
    if step > 0 and log.holds(0) is Holds.NOTHING:
        log.rate = float(f"{1 / step:.6g}")
    return log


def _rows(path: Path, names: Sequence[str] | None, encoding: str | None) -> tuple[str, list[Row], list[str]]:
    """The separator, the rows and notes. Of a workbook's visible sheets, the first that has the columns is read."""
    if not tables.is_workbook(path):
        return *tables.read_rows(path, lambda r: headings.fit(r, names), _SEPARATORS, trim=True, encoding=encoding), []
    best: tuple[tuple[int, bool], str, list[Row]] | None = None
    with tables.open_workbook(path) as book:
        sheets = book.visible_sheets
        for sheet in sheets:
            rows = book.rows(sheet)
            if fit := headings.fit(rows, names):
                score = fit[0], fit[-1] > 2
                best = (score, sheet, rows) if best is None or score > best[0] else best
                if names and score == (len(names), True):
                    break
    if best is None:
        raise BadInput(f"{path} is empty")
    return "", best[2], [f"of its {len(sheets)} sheets, only {best[1]!r} is read"] if len(sheets) > 1 else []


def _check_widths(path: Path, titles: list[str], body: Sequence[Row], separator: str) -> None:
    """Refuse a cell too many, or one too few between spaces: it would move readings under another column's name."""
    width = Row(0, titles).width
    for row in body:
        if separator == " " and row.width != width:
            fix = "separate the columns with tabs, commas or semicolons"
        elif row.width > len(titles):
            fix = "give every column a heading, and put cells that hold the separator in double quotes"
        else:
            continue
        raise BadInput(f"{path}, row {row.number} has {row.width} cells under {width} headings: {fix}")


def _short_rows_emptied(body: Sequence[Row], notes: list[str]) -> list[Row]:
    """The rows with each short one emptied: nothing tells which cell it has lost, or whether it ends in mid-number."""
    widths = Counter(len(row.cells) for row in body)
    usual, count = widths.most_common(1)[0]
    if count < _REGULAR * len(body):  # the exporter leaves out empty cells at the end
        return list(body)
    if short := [str(row.number) for row in body if len(row.cells) < usual]:
        notes.append(f"rows with too few cells count as empty: {some(short)}")
    return [row if len(row.cells) >= usual else Row(row.number, []) for row in body]


class _Log(Columns):
    def __init__(
        self, path: Path, titles: list[str], body: list[Row], separator: str, no_reading: Sequence[str]
    ) -> None:
        super().__init__(path, titles, len(body))
        self._body = body
        self._separator = separator
        self._no_reading = {folded(mark) for mark in no_reading if not is_number(mark)}
        self._numbers = np.array([row.number for row in body])
        self._sample = [*body[:20], *body[20 :: len(body) // 60 + 1]]
        self._marks = decimal_marks(cell for row in body[:: len(body) // 50 + 1] for cell in row.cells)
        self._holds: dict[int, Holds] = {}
        self.titles = np.empty(0, np.intp)
        """The numbers of the rows that give the table below them a title of its own."""

    def holds(self, place: int) -> Holds:
        """A logger may have written Bad in most rows, so a quarter of numbers make a column of numbers."""
        if place not in self._holds:
            cells = (row.cell(place)[:100] for row in self._sample)
            found = Counter(headings.held_in(cell) for cell in cells if re.search(r"\w", cell))
            most = max((Holds.TIMES, Holds.NUMBERS), key=found.__getitem__)
            self._holds[place] = most if 4 * found[most] > found.total() else Holds.WORDS if found else Holds.NOTHING
        return self._holds[place]

    def cells(self, place: int, rows: Rows = ALL) -> list[str]:
        chosen = self._body[rows] if isinstance(rows, slice) else map(self._body.__getitem__, rows.tolist())
        return [row.cell(place) for row in chosen]

    def numbers(self, place: int, rows: Rows = ALL) -> Floats:
        cells = self.cells(place, rows)
        if self._no_reading:
            cells = ["" if folded(cell) in self._no_reading else cell for cell in cells]
        try:
            values = read_numbers(cells, self._marks, self._separator)
        except BadCell as error:
            where = f"{self.path}, row {self._numbers[rows][error.index]}, column {self.quoted(place)}"
            raise BadInput(f"{where}: {cells[error.index].strip()[:40]!r} {error}") from None
        if self.holds(place) is not Holds.NUMBERS and np.isnan(values).all():
            found = next((f"only words such as {cell.strip()[:40]!r}" for cell in cells if cell.strip()), "nothing")
            raise BadInput(
                f"{self.path}: the column {self.quoted(place)} holds {found}: export its readings as numbers"
            )
        values[self._marked[rows]] = np.nan
        return values

    def loose_numbers(self, place: int, rows: Rows = ALL) -> Floats:
        cells = self.cells(place, rows)
        try:
            values = read_numbers(cells, self._marks, self._separator)
        except BadCell:
            values = np.array([loose_number(cell, min(self._marks, default=".")) for cell in cells])
        return np.where(overloads(values), np.nan, values)

    def labels(self, place: int, rows: Rows = ALL) -> Labels:
        return Labels.of("" if _SYSTEM_ROW.fullmatch(cell) else cell for cell in self.cells(place, rows))

    def row_numbers(self, rows: Indices) -> Indices:
        return self._numbers[rows]

    def skips(self, rows: Rows) -> Indices:
        numbers = self._numbers[rows]
        if len(np.unique(np.sign(steps := np.diff(numbers)))) > 1:  # they have been sorted
            return super().skips(rows)
        titled = np.diff(np.searchsorted(self.titles, numbers)) != 0
        return np.flatnonzero(titled | (np.abs(steps) > LONGEST_FILLED + 1)) + 1

    @cached_property
    def _marked(self) -> Mask:
        """The rows in which a column of words, such as a tag's name or its quality, says that there is no reading."""
        marked = np.zeros(self.length, np.bool_)
        for place in self.places(Holds.WORDS):
            cells = self.cells(place)
            if marks := {c for c in set(cells) if _SYSTEM_ROW.fullmatch(c) or folded(c) in self._no_reading}:
                marked |= [cell in marks for cell in cells]
        return marked

    def totals(self) -> set[int]:
        """The rows without a time of their own that add up those above them, and all below such a one at the end."""
        times, places = self.places(Holds.TIMES), self.places(Holds.NUMBERS)[:8]
        if not places or (times and not self._repeats_its_time(times)):
            return set()
        values = np.array([self.loose_numbers(place) for place in places])
        labelled = np.flatnonzero(np.isnan(values[0]) & ~np.isnan(values).all(axis=0)).tolist()
        if self.holds(0) is not Holds.NUMBERS:
            names = self.cells(0)
            usual = Counter(names).most_common(1)[0][0]
            labelled = [index for index, name in enumerate(names) if name != usual]
        found, start = set(), 0
        for index in labelled:
            if index - start > 3 and _adds_up(values[:, index], values[:, start:index]):
                found.add(index)
            start = index + 1
        rest = np.delete(values, list(found), axis=1)
        kept = np.delete(np.arange(self.length), list(found))
        for index in range(max(len(kept) - _LAST_ROWS, 4), len(kept)):
            apart = self._numbers[kept[index]] - self._numbers[kept[index - 1]] > np.median(np.diff(self._numbers))
            if _adds_up(rest[:, index], rest[:, :index], or_mean=bool(apart)):
                return found | set(kept[index:].tolist())
        return found

    def _repeats_its_time(self, places: Sequence[int]) -> bool:
        """Whether the last row has the time of the row above it, or of the first."""
        first, *_, above, last = ([row.cell(place) for place in places] for row in self._body[:1] * 2 + self._body[-2:])
        return last in (first, above)


def _adds_up(row: Floats, above: Floats, *, or_mean: bool = False) -> bool:
    """Whether each number in the row is its column's sum, as far as rounded cells tell, and is unlike the readings."""
    given = ~np.isnan(row) & ~np.isnan(above).all(axis=1)
    row, above = row[given], above[given]
    if or_mean and (np.nanstd(above, axis=1) > 0).any():
        mean = np.abs(row - np.nanmean(above, axis=1)) <= 0.01 * np.nanstd(above, axis=1)
        if mean.all():
            return True
    outside = (row > np.nanmax(above, axis=1)) | (row < np.nanmin(above, axis=1))
    return bool(outside.any() and np.isclose(row, np.nansum(above, axis=1), rtol=1e-3, atol=0).all())
