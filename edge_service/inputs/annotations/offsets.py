"""Works out how offsets were counted, where a file does not quote what its spans cover.

Scripts count characters. doccano counts UTF-16 units, of which an emoji has two, or, if the project asks for it,
graphemes, of which an emoji sequence or a CRLF is one. A span must fit its text, and a file keeps to one counting.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from edge_service.inputs.annotations.base import UNSPACED, Fault, Record
from edge_service.inputs.base import Entity
from protofed import limits

KEY = "offsets"
"""The key under which a record may name its counting. doccano keeps it from import to export."""
CHARACTERS, UTF_16 = "characters", "utf-16"

_ASTRAL = "[\U00010000-\U0010ffff]"
_JOINED = "[\u0300-\u036f\u20e3\ufe0f\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]|\u200d."
_IRREGULAR = re.compile(f"\r\n|{_ASTRAL}|{_JOINED}")
# What each counting takes for one unit. The empty match stands for the first half of a UTF-16 pair.
_UNITS = {
    CHARACTERS: "(?s).",
    UTF_16: f"(?s)(?={_ASTRAL})|.",
    "graphemes": f"(?s)\r\n|[\U0001f1e6-\U0001f1ff]{{2}}|.(?:{_JOINED})*",
    "utf-16, CRLF as one": f"(?s)\r\n|(?={_ASTRAL})|.",
}
# A counting is ruled out for a file if it misfits this many times as many texts as the best one.
_ODDS = 10
_UNSETTLED = (
    "its spans cannot be placed, as tools count its emoji or line ends differently: add to the record "
    f'"{KEY}": "{UTF_16}" if it was marked in doccano, or "{KEY}": "{CHARACTERS}" if a script wrote it'
)

Readings = dict[str, tuple[Entity, ...]]


def depends_on_counting(text: str) -> bool:
    return _IRREGULAR.search(text) is not None


def in_utf_16(text: str) -> list[int]:
    """The UTF-16 offset of each index of the text."""
    return list(accumulate((1 + (character > "\uffff") for character in text), initial=0))


def in_characters(records: Sequence[Record | Fault]) -> Iterator[Record | Fault]:
    """A file's records with their spans as indices of their texts, or a fault where that cannot be settled."""
    fitting = [_fitting(record) if isinstance(record, Record) else None for record in records]
    misfits = Counter(name for readings in fitting if readings for name in _UNITS if name not in readings)
    fewest = min(misfits[name] for name in _UNITS)
    for record, readings in zip(records, fitting, strict=True):
        if isinstance(record, Fault) or readings is None:
            yield record
            continue
        left = {spans for name, spans in readings.items() if name == record.counting or misfits[name] <= _ODDS * fewest}
        yield replace(record, spans=left.pop()) if len(left) == 1 else Fault(record.line, record.prefix + _UNSETTLED)


def _fitting(record: Record) -> Readings | None:
    """The spans by each counting that fits the text best. None if there is nothing to choose."""
    text = record.text
    if record.counting == CHARACTERS or not record.spans or not depends_on_counting(text):
        return None
    if len(text) > limits.TEXT_LENGTH:  # it is refused later
        return None
    names = [record.counting] if record.counting in _UNITS else _UNITS
    readings = {name: spans for name in names if (spans := _counted(text, record.spans, name))}
    if not readings:  # the usual check names the span
        return None
    flaws = {name: _flaws(text, spans) for name, spans in readings.items()}
    best = min(flaws.values())
    if best[0] and flaws.get(CHARACTERS) != best and record.counting not in _UNITS:
        return {}
    return {name: spans for name, spans in readings.items() if flaws[name] == best}


def _counted(text: str, spans: Sequence[Entity], counting: str) -> tuple[Entity, ...]:
    """Nothing, if a span would leave the text or halve a character."""
    indices = list(accumulate(map(len, re.findall(_UNITS[counting], text)), initial=0))
    if not all(0 <= span.start < span.end < len(indices) for span in spans):
        return ()
    if any(edge and indices[edge - 1] == indices[edge] for span in spans for edge in (span.start, span.end)):
        return ()
    return tuple(Entity(indices[span.start], indices[span.end], span.type) for span in spans)


def _flaws(text: str, spans: Sequence[Entity]) -> tuple[int, int]:
    """How many of the spans' edges cut a word, and how many are whitespace."""
    pairs = [text[edge - 1 : edge + 1] for span in spans for edge in (span.start, span.end) if 0 < edge < len(text)]
    cuts = sum(pair.isalnum() and not UNSPACED.search(pair) for pair in pairs)
    return cuts, sum(text[span.start].isspace() + text[span.end - 1].isspace() for span in spans)
