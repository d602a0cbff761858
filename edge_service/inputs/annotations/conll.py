"""Reads CoNLL: a token and its tag on each line, and a blank line or a new number before each text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, groupby, islice, pairwise
from statistics import fmean, multimode

from edge_service.inputs.annotations.base import UNSPACED, Fault, Record, check_length, lines
from edge_service.inputs.base import Entity
from protofed import limits
from protofed.errors import BadInput
from protofed.names import folded

_TAG = re.compile(r"O|([BIMESLU])[-_](.+)", re.IGNORECASE)
_BARE_TAG = re.compile(r"(?![BIMESLU][-_]?$)[^\W\d_].*", re.IGNORECASE)
_TYPE_WORD = re.compile(r"[^\W\d]\S*|\d+|[&/]|\(\S+")  # as opposed to a score or a comment
_CHUNK = re.compile(r"[BIES]-(NP|VP|NC)")  # CoNLL-2003 tags phrases of grammar beside the entities
_PLACEHOLDERS = {"_", "-", "-X-"}
_QUOTED = re.compile(r'"(?:[^"]|"")++"')
_HEADING = re.compile(r"(\w+[-_ ])?(tags?|labels?|ner|bio)|标签")
_CLAUSES = re.compile(r"\w[，。；！？]")
_UNSPLIT = "a whole phrase is one token, as the text was split only at spaces: export as JSON, or a character a line"
_SAMPLE_LINES = 2_000
_TYPE_WORDS = 10

Line = tuple[int, str]
Row = list[str]


@dataclass(frozen=True)
class _Layout:
    columns: int = 2
    bare: bool = False  # tags are O or a type, without B- and I-
    token: int = 0  # the columns before it hold numbers and names
    text_ids: Sequence[int] = ()  # of those, the ones that stay the same through a text
    tags: Sequence[int] = (-1,)
    by_character: bool = False

    def row(self, line: str) -> Row:
        """The line's fields, one for each column. Raises BadInput."""
        fields = _fields(line)
        if "\t" not in line and not self.bare:
            fields = _with_whole_type(fields, self.columns)
        spare = len(fields) - self.columns
        if not self.is_tag(fields[-1]) or line.rstrip() == fields[-1]:
            raise BadInput(f"{line[:40]!r} is not a token and a tag: end it with a tag such as O or B-Part")
        if spare == -1 and (self.token or line[0] == " "):  # the token is a space
            fields.insert(self.token, " ")
        elif spare > 0 and "\t" in line and not self.token:
            return fields if fields[0] else fields[1:]
        elif spare:
            words = fields[self.token : self.token + spare + 1]
            unlike_words = any(word in _PLACEHOLDERS or _TAG.fullmatch(word) for word in words[1:])
            if spare < 0 or self.bare or unlike_words or "\t" in line:
                raise BadInput(
                    f"{line[:40]!r} has {len(fields)} columns where most lines have {self.columns}: "
                    "give all lines the same columns, with tabs between them"
                )
            fields[self.token : self.token + spare + 1] = [" ".join(words)]
        return fields

    def is_tag(self, field: str) -> bool:
        return bool(_TAG.fullmatch(field) or (self.bare and _BARE_TAG.fullmatch(field)))

    def starts_a_text(self, before: Row, fields: Row) -> bool:
        """Whether an id changes, or the count of tokens starts again."""
        return any(
            new not in ("", old) if column in self.text_ids else new in ("0", "1") and old.isdecimal() and old != "0"
            for column, (old, new) in enumerate(zip(before[: self.token], fields, strict=False))
        )


def read(content: str) -> Iterator[Record | Fault]:
    sample = _blocks(islice(lines(content), _SAMPLE_LINES), _Layout())
    layout = _layout([[line for _, line in block] for block in sample])
    for block in _blocks(lines(content), layout):
        try:
            check_length(len(block))
        except BadInput as error:
            yield Fault(block[0][0], f"{error} with blank lines")
        else:
            yield _record(block, layout)


def _blocks(rows: Iterable[str], layout: _Layout) -> Iterator[list[Line]]:
    """The lines of each text. Of one that is too long, only enough to tell."""
    # Files that were joined end to end keep their byte-order marks. One that stands alone is a token.
    numbered = ((number, row.lstrip("\ufeff") if row[1:2].strip() else row) for number, row in enumerate(rows, 1))
    for is_break, group in groupby(numbered, lambda line: not line[1].strip() or line[1].startswith("-DOCSTART-")):
        block: list[Line] = []
        before: Row = []
        for line in () if is_break else dropwhile(lambda line: _is_preamble(*line), group):
            if layout.token:
                if layout.starts_a_text(before, fields := _fields(line[1])):
                    yield block
                    block = []
                before = fields if fields[0] or not before else [before[0], *fields[1:]]
            if len(block) <= limits.TEXT_LENGTH:
                block.append(line)
        if block:
            yield block


def _is_preamble(number: int, line: str) -> bool:
    """A comment before a text, or the columns' headings. `#` is also an ordinary token."""
    fields = _fields(line)
    if re.match(r"#(?!\d)", line) and ("\t" not in line.rstrip() or len(fields) > 2):
        return not any(map(_TAG.fullmatch, fields[-2:])) or re.match(r"# \w+ = ", line) is not None
    return number == 1 and not _TAG.fullmatch(fields[-1]) and bool(_HEADING.fullmatch(folded(fields[-1][:40])))


def _fields(line: str) -> Row:
    """Between tabs, tokens and types may hold spaces, and spreadsheets put some in quotes."""
    line = line.rstrip()
    if "\t" not in line:
        return [field for field in line.split(" ") if field]
    first, *rest = (part.strip(" ") for part in line.split("\t"))
    fields = [first, *filter(None, rest)]
    return [field[1:-1].replace('""', '"') if _QUOTED.fullmatch(field) else field for field in fields]


def _with_whole_type(fields: Row, columns: int) -> Row:
    """`B-Spare Part` as one field, where spaces also separate the columns."""
    spare = len(fields) - columns
    for start in range(columns - 1, 0, -1) if 0 < spare < _TYPE_WORDS else ():
        tag, *words = fields[start : start + spare + 1]
        if _is_prefixed(tag) and all(_TYPE_WORD.fullmatch(word) and not _holds_tags([word]) for word in words):
            return [*fields[:start], " ".join([tag, *words]), *fields[start + spare + 1 :]]
    return fields


def _is_prefixed(field: str) -> bool:
    return len(field) > 1 and _TAG.fullmatch(field) is not None


def _layout(blocks: list[list[str]]) -> _Layout:
    layout = _width_and_scheme([_fields(line) for block in blocks for line in block])
    texts = [rows for block in blocks if (rows := _regular_rows(block, layout))]
    if 2 * sum(map(_count_tagged, blocks, [layout] * len(blocks))) < sum(map(len, blocks)) or not texts:
        raise BadInput(
            "not annotations: each line of CoNLL has a token, a tab or space and, last, a tag (O, B-Part, I-Part), "
            "and a brat text has its .ann file beside it"
        )
    if max(map(len, blocks)) == 1 and {"B", "I"} <= {rows[0][-1][0] for rows in texts}:
        raise BadInput("a blank line follows every token: keep blank lines only between texts")
    columns = list(zip(*(row for rows in texts for row in rows), strict=True))
    token = 0
    while token < len(columns) - 2 and _is_id(columns[token]) and not all(map(_holds_tags, columns[token + 1 : -1])):
        token += 1
    text_ids = [n for n in range(token) if _names_texts([[row[n] for row in rows] for rows in texts])]
    others = [n - len(columns) for n in range(token + 1, len(columns) - 1) if _holds_entities(columns[n])]
    tokens = [field or " " for field in columns[token]]
    lengths = [len(UNSPACED.findall(field)) for field in tokens if UNSPACED.search(field)]
    if lengths and fmean(lengths) >= (4 if 2 * len(blocks) > len(tokens) else 6):
        raise BadInput(_UNSPLIT)
    single = [field for field in tokens if len(field) == 1]
    spelt = any(field == " " or UNSPACED.match(field) for field in single) and len(single) >= 0.9 * len(tokens)
    return replace(layout, token=token, text_ids=text_ids, tags=[*others, -1], by_character=spelt)


def _width_and_scheme(rows: list[Row]) -> _Layout:
    tagged = [row for row in rows if _TAG.fullmatch(row[-1]) and len(row) > 1]
    # A word after a tag may be the rest of its type, so such a line does not show how many columns there are.
    sure = [row for row in tagged if all(_TAG.fullmatch(b) for a, b in pairwise(row[1:]) if _is_prefixed(a))]
    columns = min(multimode(map(len, sure or tagged)), default=2)
    tags = [row[-1] for row in rows if len(row) == columns]
    prefixed = [tag for tag in tags if _is_prefixed(tag)]
    types = [tag for tag in tags if _BARE_TAG.fullmatch(tag) and not _TAG.fullmatch(tag)]
    bare = len(types) > len(prefixed) and not any(tag[0] in "Bb" for tag in prefixed)
    return _Layout(columns, bare and 10 * tags.count("O") >= len(rows))


def _count_tagged(block: list[str], layout: _Layout) -> int:
    return sum(layout.is_tag(_with_whole_type(_fields(line), layout.columns)[-1]) for line in block)


def _regular_rows(block: list[str], layout: _Layout) -> list[Row]:
    rows = []
    for line in block:
        fields = _with_whole_type(_fields(line), layout.columns)
        if line[0] == " " and len(fields) == layout.columns - 1:
            fields.insert(0, " ")
        if len(fields) == layout.columns and layout.is_tag(fields[-1]):
            rows.append(fields)
    return rows


def _is_id(column: Sequence[str]) -> bool:
    """Words do not all hold digits, and do not mostly repeat the one above."""
    repeats = sum(above == below for above, below in pairwise(column))
    return 2 * repeats >= len(column) > 3 or all(re.search(r"\d|^$", field) for field in column)


def _names_texts(column: list[list[str]]) -> bool:
    """Whether these ids, block by block, are those of texts rather than a count of tokens."""
    same = [below in (above, "") for block in column for above, below in pairwise(block)]
    runs = [field for field, _ in groupby(field for block in column for field in block if field)]
    return any(same) and (2 * sum(same) > len(same) or len(runs) == len(set(runs)))


def _holds_tags(column: Sequence[str]) -> bool:
    return all(field in _PLACEHOLDERS or _TAG.fullmatch(field) for field in column)


def _holds_entities(column: Sequence[str]) -> bool:
    """Tags of grammar name phrases, or leave no token out."""
    everywhere = len(column) >= 50 and all(field[1:2] in ("-", "_") and field != "-X-" for field in column)
    return _holds_tags(column) and not everywhere and not any(map(_CHUNK.fullmatch, column))


def _record(block: list[Line], layout: _Layout) -> Record | Fault:
    if layout.columns > 2 and not layout.token and all(len(_fields(line)) == 2 and line[0] != " " for _, line in block):
        layout = replace(layout, columns=2, tags=[-1])  # from a plainer file that was joined to this one
    rows = []
    for number, line in block:
        try:
            rows.append(layout.row(line))
        except BadInput as error:
            return Fault(number, str(error))
    tokens = [row[layout.token] or " " for row in rows]
    for (number, _), token in zip(block, tokens, strict=True):
        if _CLAUSES.search(token) and len(UNSPACED.findall(token)) > 4:
            return Fault(number, _UNSPLIT)
    if len(block) > 2 and all(" " in token.strip() for token in tokens) and "\t" not in block[0][1]:
        return Fault(block[0][0], f"this text has more columns than the file's usual {layout.columns}: remove them")
    by_character = layout.by_character or any(map(UNSPACED.search, tokens))
    text, places = "", []
    for previous, token in pairwise(["", *tokens]):
        text += _gap(previous, token, by_character) + token
        places.append((len(text) - len(token), len(text)))
    spans = (span for column in layout.tags for span in _spans([row[column] for row in rows], places, layout.bare))
    return Record(block[0][0], text, list(dict.fromkeys(spans)))


def _spans(tags: list[str], places: list[tuple[int, int]], bare: bool) -> list[Entity]:
    """One rule reads every scheme: I, M, E and L go on with an open entity of their type, or else start one."""
    spans: list[Entity] = []
    is_open = False
    for field, (start, end) in zip(tags, places, strict=True):
        if bare and _BARE_TAG.fullmatch(field) and not re.fullmatch("O|[BI]-.+", field, re.IGNORECASE):
            field = f"I-{field}"
        tag = _TAG.fullmatch(field)
        prefix, name = (tag[1].upper(), tag[2]) if tag and tag[1] else ("O", "")
        if is_open and prefix in "IMEL" and folded(spans[-1].type) == folded(name):
            spans[-1] = Entity(spans[-1].start, end, spans[-1].type)
        elif prefix != "O":
            spans.append(Entity(start, end, name))
        is_open = prefix in "BIM"
    return spans


def _gap(left: str, right: str, by_character: bool) -> str:
    """What most likely stood between two tokens before the text was split."""
    if not left.strip() or not right.strip() or UNSPACED.search(left[-1] + right[0]):
        return ""
    return "" if by_character and len(left) == len(right) == 1 else " "
