"""Finds a table's headings among titles and notes, and a recording's rows of readings among settings and totals."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import islice, takewhile
from pathlib import Path

from edge_service.inputs.columns import Holds, matching
from edge_service.inputs.numbers import is_error, is_number
from edge_service.inputs.tables import Row
from edge_service.inputs.times import is_time
from protofed.errors import BadInput
from protofed.names import folded

# How many rows that are not empty are searched for the headings. A logger may first describe each of its channels.
_TEXTS_WITHIN, _RECORDING_WITHIN = 50, 250
_SEEN = 32  # of a row's cells, to know its shape
_UNIT = re.compile(r".{0,3}|[(\[].*|\S{0,5}[/%°²³]\S{0,4}|[ymdhs:./ -]+|deg ?\w|mbar|volts?")
_UNSPLIT = re.compile(r"[;\t|]|[^\d\s],\S|,[^\d\s]|,.*,|\.\d*,|,\d*\.")  # a cell with another separator in it

Shape = tuple[Holds, ...]


# Tables of texts.


def first_rows(rows: Iterable[Row], *, recording: bool = False) -> list[Row]:
    """The rows among which a table of texts, or a recording, has its headings."""
    return list(islice((row for row in rows if row.width), _RECORDING_WITHIN if recording else _TEXTS_WITHIN))


def heading_row(first: Sequence[Row], columns: Sequence[str] | None, *, recording: bool = False) -> Row:
    """The first row that names the column, or else is as wide as most. A title is narrower, but may name it too."""
    best = max(first, key=lambda row: (_named(row, columns), row.width > 1))
    if _named(best, columns):
        return best
    widths = Counter(row.width for row in first)
    usual = max(widths, key=lambda width: (widths[width], width))
    return next(row for row in first if row.width >= usual)


def _named(row: Row, columns: Sequence[str] | None) -> int:
    return len(set(map(folded, columns)).intersection(map(folded, row.cells))) if columns else 0


# Recordings.


@lru_cache(4096)
def held_in(cell: str) -> Holds:
    if not cell.strip():
        return Holds.NOTHING
    if re.fullmatch(r"-?\d+[.,]?\d*", cell):  # most cells are
        return Holds.NUMBERS
    return Holds.TIMES if is_time(cell) else Holds.NUMBERS if is_number(cell) else Holds.WORDS


def _shape(row: Row) -> Shape:
    return tuple(held_in(cell[:100]) for cell in row.cells[: min(row.width, _SEEN)])


class Pattern:
    """What the cells of a table's usual row hold. Titles, settings, units and totals are the rows that break it."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self._shapes = list(map(_shape, rows))
        weights = Counter[Shape]()
        for index, shape in enumerate(self._shapes):  # settings come early, and begin with their name
            if Holds.NUMBERS in shape:
                figures = shape.count(Holds.NUMBERS) + 2 * shape.count(Holds.TIMES)
                weights[shape] += figures * (index + len(rows)) * (1 if shape[0] is Holds.WORDS else 4)
        self.shape: Shape = max(weights, key=weights.__getitem__, default=())
        self.numbers = [place for place, holds in enumerate(self.shape) if holds is Holds.NUMBERS]
        self._times = [place for place, holds in enumerate(self.shape) if holds is Holds.TIMES]

    @property
    def has_times(self) -> bool:
        return bool(self._times)

    @cached_property
    def example(self) -> Row | None:
        """A row that is surely a reading. Where readings begin with a word, settings above may look like them."""
        alike = [row for row, shape in zip(self._rows, self._shapes, strict=True) if self.shape and shape == self.shape]
        return alike[len(alike) // 2 if self.shape[0] is Holds.WORDS else 0] if alike else None

    def has_figures(self, row: Row) -> bool:
        """Whether the row has a time, or else a number, where the usual row has."""
        if self._times:
            return any(self._is_stamp(row, place) for place in self._times)
        return any(held_in(row.cell(place)[:100]) is Holds.NUMBERS for place in self.numbers)

    def _is_stamp(self, row: Row, place: int) -> bool:
        """A heading such as `Time (UTC+01:00)` has fewer figures than the times below it, and no reading beside it."""
        if held_in(cell := row.cell(place)[:100]) is not Holds.TIMES:
            return False
        if not self.example or not re.match(r"\W*[^\W\d]", cell) or Holds.NUMBERS in _shape(row):
            return True
        return len(re.findall(r"\d+", cell)) >= max(len(re.findall(r"\d+", self.example.cell(place))), 3)

    def has_side_note(self, row: Row) -> bool:
        """Whether the row is a reading with a note to its left, as an oscilloscope lists its settings."""
        start = next((place for place, holds in enumerate(self.shape) if holds is not Holds.NOTHING), 0)
        return start > 2 and _shape(row)[start - 1 :] == self.shape[start - 1 :]

    def is_broken_by(self, row: Row, neighbours: Sequence[Row]) -> bool:
        """For a row at either end of the table. A word that recurs among its `neighbours` is a logger's, or a name."""
        if self.has_side_note(row):
            return False
        if self._times and self.has_figures(row):  # unless it is a remark with a date
            return held_in(row.cell(0)[:100]) is Holds.WORDS is not self.shape[0] and row.width < len(self.shape)
        cells = [
            cell.strip() for place, cell in enumerate(row.cells) if self.shape[place : place + 1] != (Holds.WORDS,)
        ]
        words = [cell for cell in cells if cell and not is_error(cell) and held_in(cell[:100]) is not Holds.NUMBERS]
        if not any(cells) or (words and all(cell == "1" or not is_number(cell) for cell in cells)):
            return True  # a remark, or units: that of a ratio is 1
        label = row.cell(0)
        if not self.shape or held_in(label[:100]) is not Holds.WORDS or is_error(label):
            return False
        labels = Counter(other.cell(0) for other in neighbours if other is not row)
        return not labels[label] and (self.shape[0] is not Holds.WORDS or 3 * len(labels) <= labels.total())


def find_headings(first: Sequence[Row], columns: Sequence[str] | None) -> Row | None:
    """A recording's row of headings among its first rows. None if its readings begin at once."""
    pattern = Pattern(first)

    def named(row: Row) -> int:
        """The readings of a long table name the job's columns too."""
        places = [place for name in columns or () if name.strip("*") for place in matching(name, row.cells)[:1]]
        by_number = len(places) == len(columns or ()) and row is first[0]
        by_number = by_number and all(is_number(row.cells[place]) for place in places)
        return len(places) if by_number or _may_head(row, pattern) else 0

    candidates = [row for row in first if _may_head(row, pattern) or row is first[0]]
    if columns and named(best := max(candidates, key=lambda row: (named(row), row.width))):
        return best
    example = pattern.example
    if not (
        above := [row for row in first if _may_head(row, pattern) and (not example or row.number < example.number)]
    ):
        return None
    wide = [row for row in above if 2 * sum(bool(row.cell(p).strip()) for p in pattern.numbers) > len(pattern.numbers)]
    wide = [row for row in wide if row.width >= len(pattern.shape)] or wide or above
    *higher, head = [row for row in wide if _could_be_names(row, pattern)] or wide[:1]
    while higher and higher[-1].number == head.number - 1 and _could_be_units(head, pattern):
        head = higher.pop()
    return next(row for row in first if row.cells == head.cells)


def _may_head(row: Row, pattern: Pattern) -> bool:
    if not pattern.has_figures(row):
        return any(re.search(r"[^\W\d]", cell) for cell in row.cells)
    labelled = held_in(row.cell(0)[:100]) is Holds.WORDS is not pattern.shape[0]
    return labelled and not pattern.has_times and not pattern.has_side_note(row)


def _could_be_names(row: Row, pattern: Pattern) -> bool:
    """Units and averaging modes repeat, and settings have numbers. The time of each tag may have the same heading."""
    cells = [folded(cell) for place in pattern.numbers if (cell := row.cell(place)).strip()]
    return 4 * len(set(cells)) >= 3 * len(cells) and Holds.NUMBERS not in _shape(row)


def _could_be_units(row: Row, pattern: Pattern) -> bool:
    places = [place for place, holds in enumerate(pattern.shape) if holds is not Holds.NOTHING]
    return 2 * sum(bool(_UNIT.fullmatch(folded(row.cell(place)))) for place in places) >= len(places)


def fit(rows: Iterable[Row], columns: Sequence[str] | None) -> tuple[int, ...]:
    """How much these rows look like a recording with these columns, to choose among separators and sheets."""
    if not (first := first_rows(rows, recording=True)):
        return ()
    head = find_headings(first, columns)
    below = [row for row in first if not head or (row.number > head.number and row.width <= len(head.cells))]
    sample = below[len(below) // 2 :][:5]
    shapes = Counter(holds for row in sample for holds in _shape(row))
    unsplit = sum(bool(_UNSPLIT.search(cell)) and not is_number(cell) for row in sample for cell in row.cells[:_SEEN])
    named = sum(bool(matching(name, head.cells)) for name in columns or () if name.strip("*")) if head else 0
    return named, shapes[Holds.NUMBERS] > 0, -unsplit, 2 * shapes[Holds.NUMBERS] + shapes[Holds.TIMES]


def readings(path: Path, rows: Sequence[Row], head: Row | None) -> tuple[list[Row], list[Row]]:
    """The rows below the headings that follow the table's pattern, and those that break it at its ends or as titles.

    Empty rows are in neither, nor is what a joined file repeats of its top.
    """
    body = [row for row in rows if row.width and (not head or row.number > head.number)]
    titles = []
    if head:
        again = list(map(_repeats_of(path, head), body))
        titles = [row for row, heads in zip(body, again[1:], strict=False) if heads and row.width == 1 < head.width]
        titles = [row for row in titles if _shape(row) == (Holds.WORDS,)]
        numbers = {row.number for row in titles}
        body = [row for row, heads in zip(body, again, strict=True) if not heads and row.number not in numbers]
    pattern = Pattern(body[:_RECORDING_WITHIN])
    start, end = 0, len(body)
    # Units and settings are repeated along with headings, so their words count only from rows that are complete.
    top, bottom = ([r for r in part if pattern.has_figures(r)] for part in (body[:400], body[-400:]))
    while start < end and pattern.is_broken_by(body[start], top):
        start += 1
    while start < end and pattern.is_broken_by(body[end - 1], bottom):
        end -= 1
    kept = body[start:end]
    if kept and pattern.shape[:1] != (Holds.WORDS,):
        above = takewhile(lambda row: row is not kept[0], rows)
        described = {row.cell(0) for row in above if held_in(row.cell(0)[:100]) is Holds.WORDS} - {kept[0].cell(0)}
        kept = [row for row in kept if row.cell(0) not in described]
    return kept, [*body[:start], *titles, *body[end:]]


def _repeats_of(path: Path, head: Row) -> Callable[[Row], bool]:
    """A test for a row that repeats the headings. It refuses another order of columns, as joined exports may have."""
    usual = [folded(cell) for cell in head.cells[: head.width]]
    known = {name for name in usual if held_in(name[:100]) is Holds.WORDS}

    def heads_again(row: Row) -> bool:
        if not row.cells[row.width - 1].strip()[:1].isalpha() and row.cells != head.cells:  # quick, for most rows
            return False
        names = [folded(cell) for cell in row.cells[: row.width]]
        if names != usual and len(known.intersection(names)) > 1:
            raise BadInput(f"{path}, row {row.number} has other headings than row {head.number}: split the file there")
        return bool(known) and names == usual

    return heads_again
