"""Finds the month of each order from its date.

A log's times show by their sequence whether the day comes first. Orders come in any sequence, so here only the dates
themselves are evidence, and one column may mix spellings, as a sheet does that several people have typed into.
"""

import datetime
import re
import unicodedata
from collections.abc import Mapping, Sequence

from edge_service.inputs.numbers import BadCell
from edge_service.inputs.times import read_times
from ops_cli.records import DateOrder

Readings = dict[DateOrder, str]
"""A date's month, such as 2024-03, under each order of its fields that gives a real day."""

_LONGEST = 64  # characters
_YEARS = range(1950, 2100)  # 1900-01-01 and 9999-12-31 stand for no date
_EXCEL_ORIGIN = datetime.date(1899, 12, 30)
_CLOCK = re.compile(r"(?<=[\d.,日号]) ?[T ]\s*(?:at )?\d\d?:\d\d.*")
_FIELDS = re.compile(r"(?<!\d)(?<!\d[-./:])(\d{1,4})([-./_ ]) ?(\d\d?)\2 ?(\d{4}|\d\d?)(?![\d:])")
_WITH_UNITS = re.compile(r"(\d{4}|\d\d) ?[年년] ?(\d\d?) ?[月월](?: ?(\d\d?) ?[日号號일])?")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)?(?:[T _]?\d{4,6}Z?|\.0)?")
_YEAR_AND_MONTH = re.compile(r"(?P<year>\d{4})[-./](?P<month>\d\d?)|(?P<first>\d\d?)[-./](?P<last>\d{4})")
_NAME_AND_YEAR = re.compile(r"[^\W\d]{3,}\.?[-, ]+\d{4}")
_SERIAL = re.compile(r"(\d{5})(?:[.,]\d+)?")


def read_months(cells: Sequence[str], order: DateOrder | None = None) -> list[str]:
    """Empty for a cell that is no date. Raises BadCell for one that may be in either of two months."""
    days = list(map(_without_clock, cells))
    readings = {day: _readings(day) for day in set(days)}
    orders = [order] if order else _possible_orders({day: own for day, own in readings.items() if own})
    months = []
    for index, day in enumerate(days):
        own = {one: month for one, month in readings[day].items() if one in orders}
        if len(found := set(own.values())) > 1:
            choices = " or ".join(f"--date-order {one} for {month}" for one, month in own.items())
            raise BadCell(index, f"may be in more than one month: give {choices}")
        months.append(found.pop() if found else "")
    return months


def is_date(cell: str, *, in_full: bool = False) -> bool:
    """`in_full` leaves out what could as well be a number or a code, such as 45352 and 20240301."""
    day = _without_clock(cell)
    if in_full and not (re.search(r"\d{4}", day) and len(re.findall(r"\d+|[^\W\d]+", day)) > 2):
        return False
    return bool(_readings(day))


def _without_clock(cell: str) -> str:
    """The day is the one that was written, whatever the time zone."""
    return _CLOCK.sub("", unicodedata.normalize("NFKC", cell).strip().lstrip("'")) if len(cell) <= _LONGEST else ""


def _possible_orders(dates: Mapping[str, Readings]) -> list[DateOrder]:
    """Those that fit every date. Of 24/03/01 and 24/03/15, the year is the field that hardly changes."""
    fitting = [order for order in DateOrder if all(order in own for own in dates.values())]
    doubtful = {day: own for day, own in dates.items() if len(set(own.values())) > 1}
    if DateOrder.DMY in fitting and all(re.search(r"\d\. ?\d+\.", day) for day in doubtful):
        fitting = [order for order in fitting if order != DateOrder.MDY]  # those who write dots put the day first
    if not fitting or not doubtful:
        return fitting or list(DateOrder)
    years = {order: [int(own[order][:4]) for own in doubtful.values()] for order in fitting}
    spans = {order: max(own) - min(own) + 1 for order, own in years.items()}
    return [order for order, span in spans.items() if span < 2 * min(spans.values()) + 2]


def _readings(day: str) -> Readings:
    if (match := _FIELDS.search(day)) and len(match[1]) < 3:
        first, _, middle, last = match.groups()
        months = (_month(last, middle, first), _month(last, first, middle), _month(first, middle, last))
        return {order: month for order, month in zip(DateOrder, months, strict=True) if month}
    month = _month(match[1], match[3], match[4]) if match else _certain_month(day)
    return dict.fromkeys(DateOrder, month) if month else {}


def _certain_month(day: str) -> str:
    if match := _SERIAL.fullmatch(day):
        date = _EXCEL_ORIGIN + datetime.timedelta(int(match[1]))
        return _month(str(date.year), str(date.month))
    if match := _WITH_UNITS.search(day) or _COMPACT.fullmatch(day):
        return _month(match[1], match[2], match[3] or "1")
    if match := _YEAR_AND_MONTH.fullmatch(day):
        return _month(match["year"] or match["last"], match["month"] or match["first"])
    if re.search(r"[^\W\d]{3}", day):  # the name of a month
        moment = read_times([f"1 {day}" if _NAME_AND_YEAR.fullmatch(day) else day], day_first=True).zero
        if isinstance(moment, datetime.datetime):
            return _month(str(moment.year), str(moment.month))
    return ""


def _month(year: str, month: str, day: str = "1") -> str:
    """Empty if there is no such day."""
    number = int(year) if len(year) != 2 else int(year) + (2000 if int(year) < 70 else 1900)
    try:
        return f"{datetime.date(number, int(month), int(day)):%Y-%m}" if number in _YEARS else ""
    except ValueError:
        return ""
