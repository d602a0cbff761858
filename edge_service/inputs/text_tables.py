"""A term list or an export of orders as sheets of cells, and what their headings and columns suggest."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path
from statistics import fmean

from edge_service.inputs.annotations.base import UNSPACED, lines
from edge_service.inputs.base import read_text
from edge_service.inputs.columns import Holds
from edge_service.inputs.headings import first_rows, held_in
from edge_service.inputs.tables import (
    SEPARATORS,
    WORKBOOK_SUFFIXES,
    Row,
    check_size,
    is_workbook,
    open_workbook,
    read_rows,
)
from protofed.errors import BadInput
from protofed.names import folded

SUFFIXES = (".txt", ".csv", ".tsv", *WORKBOOK_SUFFIXES)
_SAMPLE_ROWS, _COLUMNS = 500, 500  # that are looked at
_TERM_WORDS = 3  # on average. Lists have about two, and orders about five
_CHARACTERS_A_WORD = 2.5  # in Chinese
_TAG = re.compile(r"O|[BIMES][-_][^\W\d].*", re.IGNORECASE)


class Heading(Enum):
    """The usual headings of each kind of column, in lower case and without spaces or punctuation."""

    TERM = (
        "(term|word|phrase|keyword|spelling|misspelling|variant|synonym|abbreviation)s?|alias(es)?"
        "|术语|词|词语|词条|词汇|关键词|别名|同义词|写法|错误写法|缩写|简称|俗称"
    )
    PREFERRED = (
        "(preferred|canonical|standard|normali[sz]ed|correct)(name|term|spelling|form)?|correction|failuremode"
        "|(标准|规范|首选|统一|正确)(名|名称|术语|词|写法)|全称|故障模式"
    )
    NAME = "names?|entity|名称|实体|实体名称"
    SOME_NAME = ".{1,20}(name|名称)"
    TYPE = "(entity|term)?(type|category|class|label|kind)|(实体|术语)?(类型|类别)|分类|标签"
    CODE = ".{0,12}(code|代码|编码)"
    TEXT = "(?!asset|equip|func|loc|machine|设备(描述|说明)).{0,20}(text|description|desc|summary|描述|内容|文本|现象)"
    NOTE = "(comment|note|remark|detail|problem|workorder|order)s?|工单|备注|说明"
    OF_AN_ORDER = ".*(order|asset|cost|date|notification|工单|日期|费用|时间).*|wo(no|id|number)?"

    def fits(self, cell: str) -> bool:
        return len(cell) <= 60 and re.fullmatch(self.value, letters(cell)) is not None


_WEAK = {Heading.TYPE, Heading.NOTE, Heading.OF_AN_ORDER}  # `label`, `problem` and `date` may be terms too


def letters(name: str) -> str:
    return "".join(filter(str.isalnum, folded(name)))


@dataclass(frozen=True)
class Sheet:
    """One sheet of a workbook, or a whole file of another kind."""

    name: str
    head: Row | None
    """None if it has no heading that is known here."""
    rows: Sequence[Row]
    """Those below the headings that are not empty."""
    type_column: int | None = None
    """The one whose cells name entity types."""
    separator: str = ""

    @cached_property
    def _sample(self) -> Sequence[Row]:
        return self.rows[:: max(len(self.rows) // _SAMPLE_ROWS, 1)]

    def cells(self, place: int) -> list[str]:
        """A sample of the column's cells that are not empty."""
        return [cell for row in self._sample if (cell := row.cell(place).strip())]

    @cached_property
    def _holds(self) -> list[Holds]:
        width = max((row.width for row in self._sample), default=0)
        kinds = (Counter(map(_held_in, self.cells(place))) for place in range(min(width, _COLUMNS)))
        return [max(own, key=own.__getitem__, default=Holds.NOTHING) for own in kinds]

    @property
    def wordy(self) -> list[int]:
        """The columns of words, other than that of types."""
        return [place for place, holds in enumerate(self._holds) if holds is Holds.WORDS and place != self.type_column]

    def under(self, heading: Heading) -> list[int]:
        """The columns of words that have such a heading."""
        return [place for place in self.wordy if self.head and heading.fits(self.head.cell(place))]

    def is_long(self, place: int) -> bool:
        """Whether the column's cells are more like sentences than like terms."""
        return fmean(map(_words, self.cells(place))) > _TERM_WORDS

    @property
    def has_order_columns(self) -> bool:
        """Whether it has dates, costs, assets or the numbers of orders."""
        headings = self.head.cells if self.head and self.head.width > 1 else ()
        return Holds.TIMES in self._holds or any(map(Heading.OF_AN_ORDER.fits, headings))

    @property
    def is_tagged(self) -> bool:
        """Whether it looks like CoNLL, however damaged, and whatever separates its tokens from their tags."""
        if self.head and self.has_order_columns:
            return False
        if self.type_column is not None:
            return "O" in self.cells(self.type_column)
        rows = [re.findall(r'[^\s,;/|"]+', " ".join(row.cells)[:1000]) for row in self._sample]
        tags = [[bool(_TAG.fullmatch(field)) for field in fields] for fields in rows if len(fields) > 1]
        return 3 * sum(own[-1] or 4 * sum(own) >= len(own) for own in tags) >= len(rows) > 0


def _held_in(cell: str) -> Holds:
    """An order may mention a date or a number, and is words all the same."""
    return Holds.WORDS if _words(cell[:100]) > _TERM_WORDS else held_in(cell[:100])


def _words(text: str) -> float:
    spaced, unspaced = UNSPACED.subn(" ", text)
    return len(spaced.split()) + unspaced / _CHARACTERS_A_WORD


@dataclass(frozen=True)
class SheetReader:
    types: Callable[[str], tuple[str, ...]]
    """The entity types that a cell names."""
    text_column: Sequence[str] = ()
    encoding: str | None = None

    def read(self, path: Path, *, is_list: bool) -> list[Sheet]:
        """The file's sheets that hold anything. A .txt file has columns only if it shows them, or `is_list`."""
        if is_workbook(path):
            with open_workbook(path) as book:
                sheets = [self._sheet(name, book.rows(name)) for name in book.visible_sheets]
        else:
            sheets = [self._text_file(path, is_list) if path.suffix.lower() == ".txt" else self._csv(path, SEPARATORS)]
        if not (sheets := [sheet for sheet in sheets if sheet.rows]):
            raise BadInput("the file is empty, or has only headings")
        return sheets

    def _csv(self, path: Path, separators: str) -> Sheet:
        separator, rows = read_rows(path, self._fit, separators, trim=True, encoding=self.encoding)
        return self._sheet("", rows, separator)

    def _text_file(self, path: Path, is_list: bool) -> Sheet:
        with suppress(BadInput):  # a line of text may open with a quote
            sheet = self._csv(path, f"{SEPARATORS}，")
            split = 2 * sum(row.width > 1 for row in sheet.rows) > len(sheet.rows)
            headed = sheet.head and sheet.head.width > 1
            if split and (headed or sheet.type_column is not None or sheet.separator == "\t" or is_list):
                return sheet
        content = read_text(path, self.encoding)
        check_size(str(path), max(content.count("\n"), content.count("\r")), 1)
        return self._sheet("", [Row(number, [line]) for number, line in enumerate(lines(content), 1)])

    def _fit(self, rows: Iterator[Row]) -> tuple[int, ...]:
        """How much the rows look like a table, to choose among separators."""
        sheet = self._sheet("", first := first_rows(rows))
        widths = Counter(len(row.cells) for row in first)
        if sheet.head:
            return self._known(sheet.head), sheet.head.width > 1, widths[len(sheet.head.cells)]
        return 0, sheet.type_column is not None, sum(row.width > 1 for row in first), max(widths.values(), default=0)

    def _sheet(self, name: str, rows: Sequence[Row], separator: str = "") -> Sheet:
        rows = [row for row in rows if row.width]
        first, types = first_rows(rows), self._type_column(rows[:_SAMPLE_ROWS])
        filled = [sum(bool(cell.strip()) for cell in row.cells) for row in first]
        usual = max(filled, key=lambda count: (filled.count(count), count), default=0)
        end = next((n for n, count in enumerate(filled, 1) if count >= usual), 0)
        # Titles are narrower than the table. Below one that is not, a single known word is no proof of headings.
        above = [row for row in first[:end] if self._known(row) or self._names_types(row)]
        above += [row for row in first[end : end + 3] if self._known(row) > 1]
        above = [row for row in above if types is None or not self.types(row.cell(types))]
        head = max(above, key=lambda row: (row.width > 1, self._known(row)), default=None)
        if head and head.width == 1 < usual:
            head = None
        has_title = usual > 1 and (types is not None or (len(first) > end + 3 and min(filled[end:]) > 1))
        start = head.number if head else first[end - 1].number - 1 if has_title else 0
        body = [row for row in rows if row.number > start and not (head and row.cells == head.cells)]
        return Sheet(name, head, body, types, separator)

    def _known(self, row: Row) -> int:
        """How many of the row's cells are known headings."""
        named, cells = set(map(folded, self.text_column)), [cell for cell in row.cells[:_COLUMNS] if cell.strip()]
        fits = [{Heading.TEXT} if folded(c) in named else {one for one in Heading if one.fits(c)} for c in cells]
        known = [own for own in fits if own]
        return 0 if len(known) == 1 < len(cells) and known[0] <= _WEAK else len(known)

    def _names_types(self, row: Row) -> bool:
        """Whether each cell names a type of its own."""
        types = [self.types(cell) for cell in row.cells[:_COLUMNS] if cell.strip()]
        return all(types) and len(set(types)) == len(types)

    def _type_column(self, rows: Sequence[Row]) -> int | None:
        """A list may have types that the job lacks, so a third of its rows will do."""
        rows = [row for row in rows if row.width > 1 and not self._names_types(row)]
        counts = Counter(place for row in rows for place, cell in enumerate(row.cells[:_COLUMNS]) if self.types(cell))
        return next((place for place, count in counts.most_common(1) if 3 * count >= len(rows)), None)
