"""Reads a column of cells as numbers or as times, whichever way its plant writes them."""

import datetime
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edge_service.inputs.folders import month_number
from edge_service.inputs.tables import Row, StoredNumber
from protofed.errors import BadInput
from protofed.names import folded

Floats = NDArray[np.float64]

_NUMBER = re.compile(r"([+-]?) ?((?:\d[\d.,' ]*?|[.,]\d+?)(?:e[+-]?\d+)?) ?((?:[%°‰]|[^\W\d_]).{0,11})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' ])(\d{2}\1|\d{3}\1)*\d{3}")
_THOUSANDS = {
    ".": re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"),
    ",": re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"),
}
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# The error markers of spreadsheets, of historians, and of C programs on Windows.
_ERROR = re.compile(r"#.*|(err|error|bad)\b.*|-?1[.,]#\w+")
_SWITCH = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "wahr": 1.0, "falsch": 0.0, "开": 1.0, "关": 0.0}
_SIGNS = str.maketrans("\u2212\u2019", "-'")
_OVERLOAD = 1e30  # instruments write 9.9E37 or 3.4E38 when they have no reading
_PLACEHOLDERS = (-999, -999.25, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999)  # and loggers these

_DATE = re.compile(r"(\d{1,4}|[a-zä]{3,9})[-/.年 ] ?(\d{1,2}|[a-zä]{3,9})[-/.月, ] ?(\d{1,4})(?![\d:])")
_CLOCK = re.compile(r"(上午|下午)? ?(?<!\d)(\d{1,9}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?")
_HEADING = re.compile(
    r"(time|time ?stamp|date ?time|elapsed( time)?|zeit(stempel)?|时间戳?)( ?[(\[/_].*)?|t ?[(\[_]m?s\W?"
)
_DAY = 86400
_PAUSE = 10  # times the usual step


class BadCell(BadInput):
    """A cell that is no number, or could be either of two."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(cause)
        self.index = index


def is_number(cell: str) -> bool:
    text = _plain(cell)
    return text in _SWITCH or _split(text) is not None


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that the cells prove: 1,5 proves the comma, and 1,234 proves nothing."""
    return {mark for cell in cells if (mark := _proven_mark(cell))}


def read_numbers(cells: Sequence[str], marks_in_file: set[str], separator: str) -> tuple[Floats, NDArray[np.bool_]]:
    """The values, and which cells held a number that stands for no reading: an overload or a placeholder.

    Those are NaN, as is a cell that is empty or holds a marker such as Bad. Raises BadCell.
    """
    mark = _column_mark(cells, marks_in_file, separator)
    other, usual = "." if mark == "," else ",", _THOUSANDS[mark]
    values = np.empty(len(cells))
    units: dict[int, str] = {}
    for index, cell in enumerate(cells):
        try:  # nearly every cell takes one of these two short ways
            if other not in cell or isinstance(cell, StoredNumber):
                values[index] = float(cell.replace(",", "."))
                continue
            if usual.fullmatch(cell):
                values[index] = float(cell.replace(other, "").replace(",", "."))
                continue
        except ValueError:
            pass
        values[index], units[index] = _unusual(index, cell, mark)
    numeric = np.isfinite(values)
    values[~(np.abs(values) < _OVERLOAD)] = np.nan
    _blank_placeholders(values)
    if any(units.values()):
        _check_units(values, units)
    return values, numeric & np.isnan(values)


def _blank_placeholders(values: Floats) -> None:
    """Make placeholders NaN, unless the column's other readings go at least half as far below zero."""
    suspect = np.isin(values, _PLACEHOLDERS)
    others = values[~suspect & np.isfinite(values)]
    if suspect.any() and others.size:
        values[suspect & (values < 2 * min(others.min(), 0))] = np.nan


def _unusual(index: int, cell: str, mark: str) -> tuple[float, str]:
    """The value and the unit of a cell that is no plain number."""
    text = _plain(cell)
    if not re.search(r"\d", text) or _ERROR.fullmatch(text):
        return _SWITCH.get(text, math.nan), ""
    if not (parts := _split(text)) or (value := _value(parts[1], _mark(parts[1]) or mark)) is None:
        raise BadCell(index, "is not a number: correct it, or empty the cell")
    return -value if parts[0] == "-" else value, parts[2]


def _check_units(values: Floats, units: dict[int, str]) -> None:
    """Refuse mixed units: 1.2k among plain numbers, or mbar among bar, would be wrong by a factor. Zero needs none."""
    readings = np.flatnonzero(np.abs(values) > 0).tolist()
    for index in readings:
        if units.get(index, "") != units.get(readings[0], ""):
            raise BadCell(index, "has another unit than the cells above it: give the whole column in one unit")


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).translate(_SIGNS).strip().lstrip("'").lower()


def _split(text: str) -> tuple[str, str, str] | None:
    """The sign, the digits and the unit."""
    if text[:1] + text[-1:] == "()":
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    match = _NUMBER.fullmatch(text)
    if not match or re.search(r"\d\d|:", match[3] or "") or all(_value(match[2], mark) is None for mark in ".,"):
        return None
    return match[1], match[2], match[3] or ""


def _value(digits: str, mark: str) -> float | None:
    whole, found, rest = digits.partition(mark)
    if _GROUPED.fullmatch(whole):
        whole = re.sub(r"\D", "", whole)
    elif re.search("[.,]", whole):
        return None
    try:
        return float(f"{whole}.{rest}" if found else whole)
    except ValueError:
        return None


def _mark(digits: str) -> str:
    """The decimal mark, if only one of the two makes a number of these digits."""
    possible = [mark for mark in ".," if _value(digits, mark) is not None]
    return possible[0] if len(possible) == 1 else ""


def _digits(cell: str) -> str:
    """The digits of a number that was written with a point or a comma."""
    if isinstance(cell, StoredNumber) or not ("." in cell or "," in cell):
        return ""
    if _EITHER.fullmatch(cell):
        return cell
    parts = _split(_plain(cell))
    return parts[1] if parts else ""


def _proven_mark(cell: str) -> str:
    digits = _digits(cell)
    return _mark(digits) if digits and not _EITHER.fullmatch(digits) else ""


def _column_mark(cells: Sequence[str], marks_in_file: set[str], separator: str) -> str:
    """What 1,234 and 1.234 mean here: by the column's other cells, or the file's, or its separator."""

    def unclear(mark: str) -> int | None:
        alone = (i for i, cell in enumerate(cells) if mark in cell and ("." in cell) != ("," in cell))
        return next((index for index in alone if _EITHER.fullmatch(_digits(cells[index]))), None)

    if own := next(filter(None, map(_proven_mark, cells)), ""):
        other = "." if own == "," else ","
        # Among decimals that show no thousands mark, it may as well be a slip of the hand.
        if (index := unclear(other)) is None or any(other in c and _proven_mark(c) == own for c in cells):
            return own
    elif len(marks_in_file) == 1:
        return next(iter(marks_in_file))
    else:
        comma, point = unclear(","), unclear(".")
        # Semicolons are there to leave the comma free for decimals, unless whole numbers stand among them.
        whole_too = any(cell.strip().lstrip("+-").isdecimal() for cell in cells)
        if comma is None and (point is None or separator != ";" or not whole_too):
            return "."
        if point is None and separator == ";" and not whole_too:
            return ","
        index = point if comma is None else comma
    assert index is not None
    digits = _digits(cells[index])
    raise BadCell(
        index,
        f"may mean {re.sub('[.,]', '', digits)} or a number near {digits[:-4]}: "
        "export without thousands separators, or with another number of decimals than three",
    )


@dataclass(frozen=True)
class Timeline:
    """A recording's time column: which way its rows run, and where it was interrupted."""

    place: int
    newest_first: bool
    breaks: NDArray[np.bool_]
    """Between each row and the next in the file: the clock stood still for long, or was set back."""
    disorder: int | None
    """If time runs in no one direction, the index of the first row that shows it."""


def find_timeline(head: Row, body: Sequence[Row], taken: Collection[int]) -> Timeline | None:
    """Find the time among the columns not `taken`: dates, times of day or both, or else numbers headed Time."""
    sample = body[:: len(body) // 20 + 1]
    free = [place for place in range(len(head.cells)) if place not in taken]

    def mostly_matching(pattern: re.Pattern[str]) -> list[int]:
        return [p for p in free if 2 * sum(bool(pattern.search(row.cell(p).lower())) for row in sample) > len(sample)]

    def variety(place: int) -> int:
        return len({row.cell(place) for row in sample})

    def cells(place: int) -> list[str]:
        return [row.cell(place).lower() for row in body]

    # The start of a batch is a time too, but it changes less often.
    clock, dated = max(mostly_matching(_CLOCK), key=variety, default=None), mostly_matching(_DATE)
    date = clock if clock in dated else max(dated, key=variety, default=None)
    clocks = np.zeros(len(body)) if clock is None else np.array(list(map(_seconds, cells(clock))))
    if date is not None:
        dates = [match.groups() if (match := _DATE.search(cell)) else None for cell in cells(date)]
        if date == clock:  # spreadsheets show midnight as the date alone
            clocks = np.nan_to_num(clocks)
        # Of the two ways to read 01/02/2024, the wrong one finds no such day, or leaps about.
        both = [np.array([_day(parts, day_first) for parts in dates]) * _DAY + clocks for day_first in (True, False)]
        times = min(both, key=lambda times: (np.isnan(times).sum(), np.nansum(np.abs(np.diff(times)))))
        if not np.isnan(times).all():
            return _timeline(date, _steps(times), pauses=True)
    if clock is not None:
        line = _timeline(clock, (_steps(clocks) + _DAY / 2) % _DAY - _DAY / 2, pauses=True)
        if line.disorder is None or clock == 0:  # otherwise it is a duration
            return line
    for place in free:
        if _HEADING.fullmatch(folded(head.cells[place])):
            try:  # 20240301085959 is followed by 20240301090000, so the size of a step says nothing
                line = _timeline(place, _steps(read_numbers(cells(place), set(), "")[0]), pauses=False)
            except BadCell:
                continue
            if line.disorder is None:  # otherwise it is a reading, such as the time that a cycle took
                return line
    return None


def _steps(times: Floats) -> Floats:
    """The time from each row to the next. A row without a time has that of the row above it."""
    latest = np.maximum.accumulate(np.where(np.isnan(times), 0, np.arange(len(times))))
    return np.nan_to_num(np.diff(times[latest]))


def _timeline(place: int, steps: Floats, *, pauses: bool) -> Timeline:
    newest_first = bool((steps < 0).sum() > (steps > 0).sum())
    if newest_first:
        steps = -steps
    breaks = steps < 0
    disorder = int(breaks.argmax()) + 1 if breaks.sum() > max(2, np.count_nonzero(steps) / 10) else None
    if pauses and (steps > 0).any():
        breaks |= steps > _PAUSE * np.quantile(steps[steps > 0], 0.9, method="lower")
    return Timeline(place, newest_first, breaks, disorder)


def _seconds(cell: str) -> float:
    if not (match := _CLOCK.search(cell)):
        return math.nan
    before, hours, minutes, seconds, after = match.groups()
    hour = float(hours)
    if half := before or after:
        hour = hour % 12 + (12 if half in ("下午", "pm") else 0)
    return hour * 3600 + int(minutes) * 60 + float((seconds or "0").replace(",", "."))


@lru_cache(1024)
def _day(parts: tuple[str, ...] | None, day_first: bool) -> float:
    if not parts:
        return math.nan
    first, second, third = parts
    if first.isdecimal() and len(first) == 4:
        year, month, day = parts
    elif second.isalpha() or (day_first and first.isdecimal()):
        year, month, day = third, second, first
    else:
        year, month, day = third, first, second
    try:
        number = month_number(month) if month.isalpha() else int(month)
        return datetime.date(int(year) + (2000 if len(year) <= 2 else 0), number, int(day)).toordinal()
    except ValueError:
        return math.nan
