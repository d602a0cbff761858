"""Finds a recording's time column, to learn which way its rows run and where it was interrupted."""

import datetime
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edge_service.data.months import month_number
from edge_service.data.recordings.numbers import BadCell, Floats, read_numbers
from edge_service.data.tables.rows import Row
from shared.names import folded

_DATE = re.compile(r"(\d{1,4}|[a-zä]{3,9})[-/.年 ] ?(\d{1,2}|[a-zä]{3,9})[-/.月, ] ?(\d{1,4})(?![\d:])")
_CLOCK = re.compile(r"(上午|下午)? ?(?<!\d)(\d{1,9}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)?")
_HEADING = re.compile(
    r"(time|time ?stamp|date ?time|elapsed( time)?|zeit(stempel)?|时间戳?)( ?[(\[/_].*)?|t ?[(\[_]m?s\W?"
)
_DAY = 86400
_PAUSE = 10  # times the usual step


@dataclass(frozen=True)
class Timeline:
    place: int
    newest_first: bool
    breaks: NDArray[np.bool_]
    """Between each row and the next in the file: the clock stood still for long, or was set back."""
    disorder: int | None
    """If time runs in no one direction, the index of the first row that shows it."""


def find_timeline(head: Row, body: Sequence[Row], taken: Collection[int]) -> Timeline | None:
    """From a column of dates, of times of day, or both; failing those, from numbers headed Time."""
    sample = body[:: len(body) // 20 + 1]
    free = [place for place in range(len(head.cells)) if place not in taken]

    def holding(pattern: re.Pattern[str]) -> list[int]:
        return [p for p in free if 2 * sum(bool(pattern.search(row.cell(p).lower())) for row in sample) > len(sample)]

    def variety(place: int) -> int:
        return len({row.cell(place) for row in sample})

    def cells(place: int) -> list[str]:
        return [row.cell(place).lower() for row in body]

    # The start of a batch is a time too, but it changes less often.
    clock, dated = max(holding(_CLOCK), key=variety, default=None), holding(_DATE)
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
    """A row without a time has that of the row above it."""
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
