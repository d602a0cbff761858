"""What a reader finds in a file, and the rules that make an annotated text of it in every format."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from edge_service.data.annotations.texts import AnnotatedText, Entity
from shared import limits
from shared.errors import BadInput
from shared.names import check_class_name, folded


@dataclass(frozen=True)
class Record:
    """A text with its spans as they were marked: unchecked, in any order and perhaps overlapping."""

    line: int | None
    text: str
    spans: Sequence[Entity]
    prefix: str = ""  # for messages, where the line does not tell records apart


@dataclass(frozen=True)
class Fault:
    """Stands for a whole text: without its faulty span, the text would teach that an entity is none."""

    line: int | None
    reason: str


def with_plain_ends(content: str) -> str:
    """A line end converted twice is still one."""
    return content.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def lines(content: str) -> Iterator[str]:
    """Unlike `splitlines`, leaves U+2028 and its kin in the text, and holds one line at a time."""
    return (match[0] for match in re.finditer("^.*", with_plain_ends(content), re.MULTILINE))


def check_length(length: int) -> None:
    if length > limits.TEXT_LENGTH:
        raise BadInput(f"the text is past the limit of {limits.TEXT_LENGTH:,} characters: split it")


def check_marked(text: str, stretches: Iterable[tuple[int, int]]) -> None:
    """Checking a span takes time and memory for each of its characters."""
    if sum(min(abs(end - start), len(text)) for start, end in stretches) > limits.MARKED_CHARACTERS:
        raise BadInput(
            f"its spans overlap so much that they are past the limit of {limits.MARKED_CHARACTERS:,} characters "
            "together: remove the repeats"
        )


def annotated(record: Record, spellings: dict[str, str]) -> AnnotatedText:
    """Of overlapping spans the longest wins, then the earliest. `spellings` gains the types that are new."""
    text = record.text
    check_length(len(text))
    if not text.strip():
        raise BadInput("the text is empty")
    if re.search("[\ud800-\udfff]", text):
        raise BadInput("the text holds half of a character (a lone surrogate): remove it")
    check_marked(text, ((span.start, span.end) for span in record.spans))
    spans = [_checked(text, span) for span in record.spans]
    taken = bytearray(len(text))
    entities = []
    for span in sorted(spans, key=lambda span: (span.start - span.end, span.start)):
        if taken.find(1, span.start, span.end) < 0:
            taken[span.start : span.end] = b"\1" * (span.end - span.start)
            entities.append(span)
    return AnnotatedText(
        text, tuple(Entity(e.start, e.end, spellings.setdefault(folded(e.type), e.type)) for e in sorted(entities))
    )


def _checked(text: str, span: Entity) -> Entity:
    if not 0 <= span.start < span.end <= len(text):
        raise BadInput(f"the span {span.start} to {span.end} is no part of a text of {len(text)} characters: redo it")
    covered = text[span.start : span.end]
    if not covered.strip():
        raise BadInput(f"the span {span.start} to {span.end} covers only whitespace: remove it")
    name = check_class_name(unicodedata.normalize("NFC", span.type).strip())
    return Entity(span.end - len(covered.lstrip()), span.start + len(covered.rstrip()), name)
