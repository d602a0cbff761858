"""What all annotation formats share: how a record becomes an annotated text, and how a site declares its types."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice, product
from pathlib import Path

from edge_service.inputs.base import Entity, Link, content_key, read_text
from protofed import limits
from protofed.errors import BadInput
from protofed.names import check_class_name, folded

DECLARATION = "types.txt"
"""The file in which a site lists the entity types that it annotates."""
LINK_DECLARATION = "links.txt"
"""The same for its types of link."""
DECLARATIONS = (DECLARATION, LINK_DECLARATION)

UNSPACED = re.compile("[\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef\U00020000-\U0003ffff]")
"""Chinese and Japanese, with their punctuation, are written without spaces."""

Stretch = tuple[int, int]


@dataclass(frozen=True)
class AnnotatedText:
    """A text as it was read. Its entities are sorted, never overlap, and neither start nor end with whitespace."""

    text: str
    entities: tuple[Entity, ...]
    links: tuple[Link, ...] | None = field(default=None, compare=False)
    """Sorted. None if its format holds no relations, or if one of them is faulty."""

    @property
    def key(self) -> str:
        """The same for the same text, however it is annotated."""
        return content_key(self.text)


class BlankCopy(AnnotatedText):
    """A text that is empty in one member's file of a doccano export, and labelled in another's."""


Relation = tuple[int, int, str]
"""The positions of its head and its tail among a record's spans, and its type."""


@dataclass(frozen=True)
class Record:
    """A text with its spans as they were marked: unchecked, in any order and perhaps overlapping."""

    line: int | None
    text: str
    spans: Sequence[Entity]
    prefix: str = ""  # for messages, where the line does not tell records apart
    counting: str = "characters"  # what the offsets count, or empty if the file does not say
    relations: Sequence[Relation] | str | None = None  # or what is wrong with them, or None if the format has none


@dataclass(frozen=True)
class Fault:
    """Why a record cannot be used. The whole text is left out: without its faulty span, it would teach a mistake."""

    line: int | None
    reason: str


def with_plain_ends(content: str) -> str:
    """The content with a line feed for every line end. One that was converted twice is still one."""
    return content.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def lines(content: str) -> Iterator[str]:
    """The lines, one at a time. Unlike `splitlines`, this leaves U+2028 and its kin in the text."""
    return (match[0] for match in re.finditer("^.*", with_plain_ends(content), re.MULTILINE))


def check_length(length: int) -> None:
    if length > limits.TEXT_LENGTH:
        raise BadInput(f"the text is past the limit of {limits.TEXT_LENGTH:,} characters: split it")


def check_marked(text: str, stretches: Iterable[tuple[int, int]]) -> None:
    """Refuse spans that are too long in all, as checking one takes time and memory for each of its characters."""
    if sum(min(abs(end - start), len(text)) for start, end in stretches) > limits.MARKED_CHARACTERS:
        raise BadInput(
            f"its spans overlap so much that they are past the limit of {limits.MARKED_CHARACTERS:,} characters "
            "together: remove the repeats"
        )


def checked_relations(read: Callable[[], Iterable[Relation]]) -> list[Relation] | str:
    """What `read` gives, or why that cannot be used. The text's entities are sound either way."""
    try:
        found = list(islice(read(), limits.TEXT_LINKS + 1))
        if len(found) > limits.TEXT_LINKS:
            raise BadInput(f"it is past the limit of {limits.TEXT_LINKS:,} relations: split the text")
        return [(head, tail, _type_name(name)) for head, tail, name in found]
    except BadInput as error:
        return str(error)


def annotated(record: Record, spellings: dict[str, str]) -> AnnotatedText:
    """The record as a checked text. Raises BadInput.

    Of overlapping spans the longest wins, then the earliest. `spellings` gains the types that are new.
    """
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
    kept = {
        (e.start, e.end): Entity(e.start, e.end, spellings.setdefault(folded(e.type), e.type)) for e in sorted(entities)
    }
    if record.relations is None or isinstance(record.relations, str):
        return AnnotatedText(text, tuple(kept.values()))
    ends = [kept.get((span.start, span.end)) for span in spans]  # a dropped span takes its links with it
    links = {
        Link(head, tail, spellings.setdefault(folded(name), name))
        for first, second, name in record.relations
        if (head := ends[first]) and (tail := ends[second]) and head != tail
    }
    return AnnotatedText(text, tuple(kept.values()), tuple(sorted(links)))


def _checked(text: str, span: Entity) -> Entity:
    if not 0 <= span.start < span.end <= len(text):
        raise BadInput(f"the span {span.start} to {span.end} is no part of a text of {len(text)} characters: redo it")
    covered = text[span.start : span.end]
    if not covered.strip():
        raise BadInput(f"the span {span.start} to {span.end} covers only whitespace: remove it")
    return Entity(span.end - len(covered.lstrip()), span.start + len(covered.rstrip()), _type_name(span.type))


def _type_name(name: str) -> str:
    return check_class_name(unicodedata.normalize("NFC", name).strip())


# Tools count characters in different ways. The text that they quote for each span shows which was used.


@dataclass(frozen=True)
class Quoted:
    """A span in the tool's own offsets. It has several stretches if it is discontinuous."""

    stretches: Sequence[Stretch]
    quote: str
    line: int | None = None


class Misquoted(BadInput):
    def __init__(self, span: Quoted) -> None:
        super().__init__(
            f"the text from {span.stretches[0][0]} to {span.stretches[-1][1]} is not the quoted {span.quote[:40]!r}: "
            "if the text was edited after it was annotated, restore it"
        )
        self.line = span.line


def locate(text: str, spans: Sequence[Quoted]) -> list[list[Stretch]]:
    """Each span's stretches as indices of `text`, by the first way of counting that fits every quote."""
    check_length(len(text))
    check_marked(text, (stretch for span in spans for stretch in span.stretches))
    furthest = 0
    for indices in _countings(text):
        found = []
        for span in spans:
            stretches = [(indices.get(start, -1), indices.get(end, -1)) for start, end in span.stretches]
            if not _fits(text, stretches, span.quote):
                break
            found.append(stretches)
        else:
            return found
        furthest = max(furthest, len(found))
        if not any(span.quote for span in spans):  # nothing could confirm another way of counting
            break
    raise Misquoted(spans[furthest])


def _countings(text: str) -> Iterator[Mapping[int, int]]:
    """Maps from offset to index, the plain one first.

    A tool may have counted a byte-order mark, a line end as one or as two, and an emoji as two UTF-16 units.
    """
    yield {index: index for index in range(len(text) + 1)}
    units = re.findall("\r\n|.", text, re.DOTALL)
    for mark, line_end, astral in product((0, 1), (1, 2), (1, 2)):
        widths = (line_end if unit[-1] == "\n" else astral if unit > "\uffff" else 1 for unit in units)
        yield dict(zip(accumulate(widths, initial=mark), accumulate(map(len, units), initial=0), strict=True))


def _fits(text: str, stretches: Sequence[Stretch], quote: str) -> bool:
    if not all(0 <= start < end for start, end in stretches):
        return False
    return not quote or bare("".join(text[start:end] for start, end in stretches)) == bare(quote)


def bare(text: str) -> str:
    """Without whitespace, which tools do not quote faithfully. Label Studio spells a line end out."""
    return re.sub(r"\s|\\n", "", text)


def declared_types(folder: Path, encoding: str | None = None, file: str = DECLARATION) -> list[str] | None:
    """The types in the folder's types.txt or links.txt, or None if it has none.

    They stand one to a line, or with commas, semicolons or tabs between them.
    """
    path = next((path for path in folder.glob("*") if path.name.lower() == file), None)
    if path is None:
        return None
    lines = [re.sub(r"(^|\s)#.*|^\s*[-*] ", "", line) for line in read_text(path, encoding).splitlines()]
    names = [name for line in lines for part in re.split("[,;\t，；、]", line) if (name := part.strip().strip('"'))]
    if not names:
        raise BadInput(f"{path} names no type: list the types that this site annotates, one to a line")
    try:
        return [check_class_name(name) for name in names]
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
