"""Reads brat's standoff format: a text in NAME.txt and its spans and relations in NAME.ann."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from edge_service.inputs.annotations.base import (
    Fault,
    Misquoted,
    Quoted,
    Record,
    Relation,
    Stretch,
    checked_relations,
    lines,
    locate,
    with_plain_ends,
)
from edge_service.inputs.base import Entity, read_text
from protofed.errors import BadInput

_SPAN = re.compile(r"T\S*\s+(\S+)\s+(\d{1,9}\s+\d{1,9}(?:;\d{1,9}\s+\d{1,9})*)(?:\s+(.*))?")
_NOT_A_SPAN = re.compile(r"[REAMN]\S*\s|[#*]")  # relations, events, attributes, references and notes
_ARGUMENT = re.compile(r"(\S+):(\S+)")


def partner(path: Path, suffix: str) -> Path | None:
    """The other file of the pair."""
    return next((other for other in map(path.with_suffix, (suffix, suffix.upper())) if other.exists()), None)


def read(path: Path, content: str, encoding: str | None) -> Record | Fault:
    """`path` and `content` are those of the .ann file."""
    if (source := partner(path, ".txt")) is None:
        raise BadInput(f"its text is missing: put {path.stem}.txt beside it")
    text = with_plain_ends(read_text(source, encoding))
    names, types, spans, others = [], [], [], []
    for number, line in enumerate(map(str.strip, lines(content)), 1):
        if match := _SPAN.fullmatch(line):
            offsets = [int(offset) for offset in re.findall(r"\d+", match[2])]
            names.append(line.split()[0])
            types.append(match[1])
            spans.append(Quoted(list(zip(offsets[::2], offsets[1::2], strict=True)), match[3] or "", number))
        elif line and not _NOT_A_SPAN.match(line):
            return Fault(number, f"{line[:40]!r} is not a brat annotation: expected a line such as 'T1 Part 0 4 pump'")
        elif line.startswith(("R", "E", "*")):
            others.append(line.split())
    try:
        located = zip(names, types, locate(text, spans), strict=True)
    except Misquoted as error:
        return Fault(error.line, str(error))
    text = text.rstrip()  # editors add and remove line ends there
    entities: list[Entity] = []
    places: dict[str, range] = {}
    for name, type_, stretches in located:
        first = len(entities)
        entities += [Entity(start, min(end, len(text)), type_) for start, end in _joined(text, stretches)]
        places[name] = range(first, len(entities))
    return Record(None, text, entities, relations=checked_relations(partial(_relations, others, places)))


def _relations(rows: Sequence[list[str]], spans: Mapping[str, range]) -> Iterator[Relation]:
    """An event stands for its trigger, and a span in several parts for each of them."""
    triggers = {row[0]: row[1].rpartition(":")[2] for row in rows if row[0][0] == "E" and len(row) > 1}
    for row in rows:
        for head, tail, type_ in _pairs(row):
            heads, tails = (spans.get(triggers.get(end, end)) for end in (head, tail))
            if heads is None or tails is None:
                raise BadInput(f"{row[0][:40]} names a span that the file lacks: redo it")
            yield from product(heads, tails, [type_])


def _pairs(row: list[str]) -> Iterator[tuple[str, str, str]]:
    """The names of the ends, and the type, of each link in a relation, an event or an equivalence."""
    name, *fields = row
    arguments = [match.groups() for field in fields[1:] if (match := _ARGUMENT.fullmatch(field))]
    if name[0] == "*":
        ends = list(dict.fromkeys(fields[1:]))
        yield from ((head, tail, fields[0]) for head, tail in product(ends, ends) if head != tail)
    elif name[0] == "E" and len(arguments) == len(fields) - 1:
        yield from ((name, tail, role.rstrip("0123456789")) for role, tail in arguments)  # a second Theme is Theme2
    elif name[0] == "R" and len(arguments) == 2:
        (_, head), (_, tail) = sorted(arguments, key=lambda argument: argument[0] == "Arg2")
        yield head, tail, fields[0]
    else:
        raise BadInput(f"{name[:40]} is not a relation: expected a line such as 'R1 hasPart Arg1:T1 Arg2:T2'")


def _joined(text: str, stretches: list[Stretch]) -> list[Stretch]:
    """brat breaks a span at each line end, so stretches with only whitespace between them are one."""
    joined: list[Stretch] = []
    for start, end in sorted(stretches):
        if joined and not text[joined[-1][1] : start].strip():
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
