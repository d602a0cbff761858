"""Reads CoNLL: a token and its tag on each line, and a blank line after each text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, groupby, islice
from statistics import mode

from edge_service.inputs.annotations.base import Fault, Record, check_length, lines
from edge_service.inputs.base import Entity
from protofed import limits
from protofed.errors import BadInput
from protofed.names import folded

_TAG = re.compile(r"O|([BIMESLU])[-_](.+)", re.IGNORECASE)
_QUOTED = re.compile(r'"(?:[^"]|"")++"')
_HEADINGS = {"tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags", "bio", "标签"}
# Chinese and Japanese, with their punctuation, are written without spaces.
_UNSPACED = re.compile("[\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef\U00020000-\U0003ffff]")
_SAMPLE_LINES = 2_000

Line = tuple[int, str]


@dataclass(frozen=True)
class _Layout:
    columns: int
    numbered: bool  # the first column counts the tokens
    by_character: bool

    def token(self, line: str) -> str:
        fields = _fields(line)
        if self.numbered:
            return fields[1] if len(fields) >= self.columns else " "
        return " " if len(fields) < self.columns and line[0] in " \t" else fields[0]


def read(content: str) -> Iterator[Record | Fault]:
    layout = _layout([[line for _, line in block] for block in _blocks(islice(lines(content), _SAMPLE_LINES))])
    for block in _blocks(lines(content)):
        try:
            check_length(len(block))
        except BadInput as error:
            yield Fault(block[0][0], f"{error} with blank lines")
        else:
            yield _record(block, layout)


def _blocks(rows: Iterable[str]) -> Iterator[list[Line]]:
    """Of one that is too long, only enough to tell."""
    # Files that were joined end to end keep their byte-order marks. One that stands alone is a token.
    numbered = ((number, row.lstrip("\ufeff") if row[1:2].strip() else row) for number, row in enumerate(rows, 1))
    for is_break, group in groupby(numbered, lambda line: not line[1].strip() or line[1].startswith("-DOCSTART-")):
        tokens = dropwhile(lambda line: _is_preamble(*line), group)
        if not is_break and (block := list(islice(tokens, limits.TEXT_LENGTH + 1))):
            yield block


def _is_preamble(number: int, line: str) -> bool:
    """A comment before a text, or the columns' headings. `#` is also an ordinary token."""
    last = _fields(line)[-1]
    if line.startswith("#") and "\t" not in line.rstrip():
        return not _TAG.fullmatch(last) or re.match(r"# \w+ = ", line) is not None
    return number == 1 and folded(last) in _HEADINGS


def _fields(line: str) -> list[str]:
    """Between tabs, tokens and types may hold spaces, and spreadsheets put some in quotes."""
    line = line.rstrip().lstrip(" \t")
    if "\t" not in line:
        return [field for field in line.split(" ") if field]
    fields = [field for part in line.split("\t") if (field := part.strip(" "))]
    return [field[1:-1].replace('""', '"') if _QUOTED.fullmatch(field) else field for field in fields]


def _layout(blocks: list[list[str]]) -> _Layout:
    rows = [[_fields(line) for line in block] for block in blocks]
    tagged = [fields for block in rows for fields in block if _TAG.fullmatch(fields[-1])]
    if 2 * len(tagged) < sum(map(len, rows)) or not tagged:
        raise BadInput(
            "not annotations: each line of CoNLL has a token, a tab or space and, last, a tag (O, B-Part, I-Part), "
            "and a brat text has its .ann file beside it"
        )
    if max(map(len, rows)) == 1 and {"B", "I"} <= {fields[-1][0] for fields in tagged}:
        raise BadInput("a blank line follows every token: keep blank lines only between texts")
    columns = max(2, mode(map(len, tagged)))
    counts = ([fields[0] for fields in block[:2]] for block in rows)
    numbered = columns > 2 and all(count in (["0"], ["1"], ["0", "1"], ["1", "2"]) for count in counts)
    tokens = [_Layout(columns, numbered, False).token(line) for block in blocks for line in block]
    single = [token for token in tokens if len(token) == 1]
    spelt = any(token == " " or _UNSPACED.match(token) for token in single)
    return _Layout(columns, numbered, by_character=spelt and len(single) >= 0.9 * len(tokens))


def _record(block: list[Line], layout: _Layout) -> Record | Fault:
    """One rule reads every scheme: I, M, E and L go on with an open entity of their type, or else start one."""
    tokens = [layout.token(line) for _, line in block]
    by_character = layout.by_character or any(map(_UNSPACED.search, tokens))
    text, is_open = "", False
    spans: list[Entity] = []
    for (number, line), previous, token in zip(block, ["", *tokens], tokens, strict=False):
        fields = _fields(line)
        if not (tag := _TAG.fullmatch(fields[-1])) or line.rstrip() == fields[-1]:
            return Fault(number, f"{line[:40]!r} is not a token and a tag: end it with a tag such as O or B-Part")
        text += _gap(previous, token, by_character) + token
        prefix = (tag[1] or "O").upper()
        if is_open and prefix in "IMEL" and folded(spans[-1].type) == folded(tag[2]):
            spans[-1] = Entity(spans[-1].start, len(text), spans[-1].type)
        elif prefix != "O":
            spans.append(Entity(len(text) - len(token), len(text), tag[2]))
        is_open = prefix in "BIM"
    return Record(block[0][0], text, spans)


def _gap(left: str, right: str, by_character: bool) -> str:
    """What most likely stood between two tokens before the text was split."""
    if not left.strip() or not right.strip() or _UNSPACED.search(left[-1] + right[0]):
        return ""
    return "" if by_character and len(left) == len(right) == 1 else " "
