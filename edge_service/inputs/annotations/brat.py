"""Reads brat's standoff format: a text in NAME.txt and its spans in NAME.ann."""

import re
from pathlib import Path

from edge_service.inputs.annotations.base import (
    Fault,
    Misquoted,
    Quoted,
    Record,
    Stretch,
    lines,
    locate,
    with_plain_ends,
)
from edge_service.inputs.base import Entity, read_text
from protofed.errors import BadInput

_SPAN = re.compile(r"T\S*\s+(\S+)\s+(\d{1,9}\s+\d{1,9}(?:;\d{1,9}\s+\d{1,9})*)(?:\s+(.*))?")
_NOT_A_SPAN = re.compile(r"[REAMN]\S*\s|[#*]")  # relations, events, attributes, references and notes


def partner(path: Path, suffix: str) -> Path | None:
    """The other file of the pair."""
    return next((other for other in map(path.with_suffix, (suffix, suffix.upper())) if other.exists()), None)


def read(path: Path, content: str, encoding: str | None) -> Record | Fault:
    """`path` and `content` are those of the .ann file."""
    if (source := partner(path, ".txt")) is None:
        raise BadInput(f"its text is missing: put {path.stem}.txt beside it")
    text = with_plain_ends(read_text(source, encoding))
    types, spans = [], []
    for number, line in enumerate(map(str.strip, lines(content)), 1):
        if match := _SPAN.fullmatch(line):
            offsets = [int(offset) for offset in re.findall(r"\d+", match[2])]
            types.append(match[1])
            spans.append(Quoted(list(zip(offsets[::2], offsets[1::2], strict=True)), match[3] or "", number))
        elif line and not _NOT_A_SPAN.match(line):
            return Fault(number, f"{line[:40]!r} is not a brat annotation: expected a line such as 'T1 Part 0 4 pump'")
    try:
        located = zip(types, locate(text, spans), strict=True)
    except Misquoted as error:
        return Fault(error.line, str(error))
    text = text.rstrip()  # editors add and remove line ends there
    parts = [(part, type_) for type_, stretches in located for part in _joined(text, stretches)]
    return Record(None, text, [Entity(start, min(end, len(text)), type_) for (start, end), type_ in parts])


def _joined(text: str, stretches: list[Stretch]) -> list[Stretch]:
    """brat breaks a span at each line end, so stretches with only whitespace between them are one."""
    joined: list[Stretch] = []
    for start, end in sorted(stretches):
        if joined and not text[joined[-1][1] : start].strip():
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
