"""What doccano's and Label Studio's exports share: JSON records, each with its place in the file."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from edge_service.inputs.annotations.base import Fault, lines, with_plain_ends
from protofed.errors import BadInput

_DECODER = json.JSONDecoder(strict=False)  # a tab typed into a text is only a tab
_GAP = re.compile(r"[\s,]*")

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Value:
    line: int
    content: object
    prefix: str = ""


def json_values(content: str) -> Iterator[Value | Fault]:
    """The records of a JSON array or of JSON Lines, each with its place in the file."""
    if re.match(r"\s*(\[|\{[ \t]*[\r\n])", content):
        return _document(with_plain_ends(content))
    # Files that were joined end to end keep their byte-order marks.
    rows = (line.lstrip("\ufeff").strip() for line in lines(content))
    return (_line(number, row) for number, row in enumerate(rows, 1) if row)


def attempted(value: Value, read: Callable[..., _Result], *arguments: object) -> _Result | Fault:
    """What `read` returns, or what it refuses as a fault at the value's place."""
    try:
        return read(*arguments)
    except BadInput as error:
        return Fault(value.line, f"{value.prefix}{error}")
    except RecursionError:  # just shallow enough to decode, and too deep to quote
        return Fault(value.line, f"{value.prefix}it is nested too deeply: export it again")


def offset(value: object) -> int:
    """Data frames and spreadsheets write 4 as 4.0 or "4"."""
    if not (match := re.fullmatch(r"(-?[0-9]{1,9})(\.0+)?", str(value).strip())):
        raise BadInput(f"{str(value)[:40]!r} is not an offset: expected a whole number of characters")
    return int(match[1])


def _line(number: int, row: str) -> Value | Fault:
    try:
        return Value(number, _DECODER.decode(row))
    except (ValueError, RecursionError) as error:
        return _fault(number, error)


def _document(content: str) -> Iterator[Value | Fault]:
    """An array is decoded an item at a time, which gives each its line and keeps those before a damaged one."""
    array = content.lstrip().startswith("[")
    position, counted, line, item = content.index("[") + 1 if array else 0, 0, 1, 0
    while gap := _GAP.match(content, position):
        line += content.count("\n", counted, gap.end())
        counted, item = gap.end(), item + 1
        if content[counted : counted + 1] == ("]" if array else ""):
            if content[counted + 1 :].strip():
                yield Fault(line, "more follows the end of the JSON array: keep one export in a file")
            return
        try:
            value, position = _DECODER.raw_decode(content, counted)
        except (ValueError, RecursionError) as error:
            yield _fault(getattr(error, "lineno", line), error, " from here on")
            return
        yield Value(line, value, f"item {item}: ")


def _fault(line: int, error: Exception, extent: str = "") -> Fault:
    cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too deep or too large"
    return Fault(line, f"not valid JSON{extent} ({cause}): correct it or export it again")
