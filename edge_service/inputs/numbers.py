"""Reads cells as numbers, whichever way their plant writes them, and knows a logger's marks for no reading."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from edge_service.inputs.base import Floats, Mask
from edge_service.inputs.gaps import find_glitches
from edge_service.inputs.tables import StoredNumber
from protofed.errors import BadInput

_NUMBER = re.compile(r"([+-]?) ?((?:\d[\d.,' ]*?|[.,]\d+?)(?:e[+-]?\d+)?) ?((?:[%°‰]|[^\W\d_]).{0,11})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' ])(\d{2}\1|\d{3}\1)*\d{3}")
_THOUSANDS = {
    ".": re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"),
    ",": re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"),
}
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# The errors of spreadsheets and of C programs on Windows, and a message with a code, such as [-11059] No Good Data.
_ERROR = re.compile(r"#.*|-?1[.,]#\w+|(\[-?\d+\]|\d+:)? ?[^\W\d]{2}.*")
_SWITCH = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "wahr": 1.0, "falsch": 0.0, "开": 1.0, "关": 0.0}
_SIGNS = str.maketrans("\u2212\u2019", "-'")
_OVERLOAD = 1e30  # instruments write 9.9E37 or 3.4E38 when they have no reading
_USUAL_PLACEHOLDERS = (-999, -999.25, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999)
# The ends of a logger's range: nines such as -7999 or 9999.9, powers of ten, and the limits of whole numbers.
_ENDS_OF_RANGES = (
    *(first * 10**digits - last for first in range(1, 10) for digits in range(3, 10) for last in (1, 0.1, 0.01)),
    *(10.0**digits for digits in range(9, 30)),
    *(2.0**bits - last for bits in (15, 16, 31, 32, 63, 64) for last in (0, 1)),
)


class BadCell(BadInput):
    """A cell that is no number, or could be either of two."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(cause)
        self.index = index


def is_number(cell: str) -> bool:
    text = _plain(cell)
    return text in _SWITCH or _split(text) is not None


def is_error(cell: str) -> bool:
    """Whether the cell can only stand for a missing reading, as #N/A, NaN and --- do, and is no label or unit."""
    return bool(re.fullmatch(r"#[\w/]+[!?]?|[+-]?(nan|inf)|n/?a|null|bad|err(or)?|-{2,}|-?1[.,]#\w+", _plain(cell)))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that the cells prove: 1,5 proves the comma, and 1,234 proves nothing."""
    return {mark for cell in cells if (mark := _proven_mark(cell))}


def read_numbers(cells: Sequence[str], marks_in_file: set[str], separator: str) -> Floats:
    """NaN for a cell that is empty or holds a word such as Bad. Raises BadCell."""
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
    values[np.isinf(values)] = np.nan
    if any(units.values()):
        _check_units(np.where(find_placeholders(values), np.nan, values), units)
    return values


def loose_number(cell: str, mark: str = ".") -> float:
    """The cell's number, or else NaN, for a first look at a table."""
    with suppress(BadCell):
        value = _unusual(0, cell, "." if isinstance(cell, StoredNumber) else mark)[0]
        return value if math.isfinite(value) else math.nan
    return math.nan


def overloads(values: Floats) -> Mask:
    return (values >= _OVERLOAD) | (values <= -_OVERLOAD)


def find_placeholders(values: Floats, named: Iterable[str] = ()) -> Mask:
    """Marks the values that stand for no reading: overloads, those that the job has `named`, and the ends of ranges.

    An end of a range counts only far from the other readings, as a signal may really get there.
    """
    found = overloads(values)
    for mark in named:
        found |= values == loose_number(mark)
    rows = np.flatnonzero((values <= _USUAL_PLACEHOLDERS[0]) | (values >= -_USUAL_PLACEHOLDERS[0]))
    usual = np.isin(values[rows], _USUAL_PLACEHOLDERS)
    suspect = usual | np.isin(np.abs(values[rows]), _ENDS_OF_RANGES)
    rows, usual = rows[suspect], usual[suspect]
    if not rows.size:
        return found
    others = ~found & ~np.isnan(values)
    others[rows] = False
    if not others.any():
        return found
    low, high = values.min(where=others, initial=np.inf), values.max(where=others, initial=-np.inf)
    below = values[rows] < 2 * min(low, 0)
    found[rows[usual & below]] = True
    # Beside nothing but 0, as in a word of flags that is 0 or 65535, it may well be the column's other state.
    far = (below | (values[rows] > 2 * max(high, 0))) & (np.abs(values[rows]) > 10 * (high - low)) & bool(low or high)
    if (far := far & ~found[rows]).any():
        # A lone one is left to the rule for glitches, by which stored windows know it.
        found[rows[far]] = ~find_glitches(np.where(found, np.nan, values))[rows[far]]
    return found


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
