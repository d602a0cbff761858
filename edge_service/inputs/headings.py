"""Finds a table's headings among titles and notes, and a recording's rows of readings below them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path

from edge_service.inputs.columns import is_number
from edge_service.inputs.tables import Row, listed
from protofed.errors import BadInput, suggestion
from protofed.names import folded, some

# How many rows that are not empty are searched for the headings. A logger may first describe each of its channels.
_TEXTS_WITHIN, _RECORDING_WITHIN = 50, 200
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum(me)?|gesamt|average|avg|mean|mittelwert|median|min(imum)?|max(imum)?|count|"
    r"std\.? ?dev|合计|总计|小计|平均值?|最[大小]值)\W*"
)


def first_rows(rows: Iterable[Row], *, recording: bool) -> list[Row]:
    """The rows among which a recording, or a table of texts, has its headings."""
    return list(islice((row for row in rows if row.width), _RECORDING_WITHIN if recording else _TEXTS_WITHIN))


def heading_row(first: Sequence[Row], columns: Sequence[str] | None, *, recording: bool) -> Row:
    """The row that names the most columns, or else the first that is as wide as most, since titles are narrower.

    A recording may begin with a long description that names its columns too. So the widest row that names them wins,
    the usual width is that of the later rows, and headings fill over half of it. Texts have at most a title above
    them, but one may repeat its column's name. So there the first row wins, unless it is a single cell.
    """
    best = max(first, key=lambda row: (_named(row, columns), row.width if recording else row.width > 1))
    if _named(best, columns):
        return best
    widths = Counter(row.width for row in (first[len(first) // 2 :] if recording else first))
    usual = max(widths, key=lambda width: (widths[width], width))
    wide = (row for row in first if row.width >= usual)
    return next((row for row in wide if not recording or 2 * len(_filled(row.cells)) > usual), first[0])


def fit(rows: Iterable[Row], columns: Sequence[str] | None) -> tuple[int, ...]:
    """How much these rows look like a recording with these columns, to choose among separators and sheets."""
    if not (first := first_rows(rows, recording=True)):
        return ()
    head = heading_row(first, columns, recording=True)
    below = [row for row in first if row.number > head.number][-5:]
    alike = [row for row in below if row.width <= len(head.cells)]
    return _named(head, columns), sum(is_number(cell) for row in alike for cell in row.cells[:20])


def find_headings(path: Path, rows: Sequence[Row], columns: Sequence[str] | None) -> Row:
    """A recording's row of headings. Raises BadInput if it has none."""
    if not (first := first_rows(rows, recording=True)):
        raise BadInput(f"{path} is empty")
    head = heading_row(first, columns, recording=True)
    if not _named(head, columns) and not _holds_names(head):
        raise BadInput(f"{path} has numbers in row {head.number} and no headings above them: add a row of column names")
    return head


def find_columns(path: Path, head: Row, columns: Sequence[str]) -> list[int]:
    """Where each of the job's columns stands. Raises BadInput unless there is exactly one of each name."""
    places = [head.places(name) for name in columns]
    if missing := [name for name, found in zip(columns, places, strict=True) if not found]:
        wanted = set(map(folded, columns))
        spare = [cell.strip()[:80] for cell in head.cells if cell.strip() and folded(cell) not in wanted]
        longer = [cell for cell in spare if folded(cell).startswith(folded(missing[0]))]  # with its unit, say
        hint = suggestion(missing[0], spare)
        if not hint.startswith("did you mean"):
            shown = some([repr(cell.strip()[:80]) for cell in head.cells if cell.strip()], 12)
            hint = f"did you mean {longer[0]!r}?" if longer else f"row {head.number} has {shown}."
        raise BadInput(
            f"{path} has no column {some([repr(name) for name in missing])}: {hint} "
            "The headings must match the job's learner.encoder.columns"
        )
    for name, found in zip(columns, places, strict=True):
        if len(found) > 1:
            raise BadInput(f"{path} has {len(found)} columns named {name!r}: rename all but one")
    return [found[0] for found in places]


def numeric_columns(path: Path, head: Row, body: Sequence[Row], time: int | None) -> list[int]:
    """The columns that a job could name: with a heading of their own, and mostly numbers."""
    sample = body[:: len(body) // 100 + 1]
    places, uses = [], Counter(head.cells)
    for place, name in enumerate(head.cells):
        cells = [cell for row in sample if re.search(r"\w", cell := row.cell(place))]
        own_heading = name.strip() and uses[name] == 1
        if own_heading and place != time and 2 * sum(map(is_number, cells)) > len(cells):
            places.append(place)
    if not places:
        raise BadInput(f"{path} has no column of numbers under {listed(head.cells[:12])} (row {head.number})")
    return places


def readings(path: Path, rows: Sequence[Row], head: Row) -> list[Row]:
    """The rows below the headings, without empty ones, repeated headings, units at the top and totals at the end."""
    heads_again = _repeats_of(path, head)
    body = [row for row in rows if row.number > head.number and row.width and not heads_again(row)]
    start, end = 0, len(body)
    while start < end and _describes(body[start]):
        start += 1
    while start < end and (_describes(body[end - 1]) or _sums_up(body[end - 1])):
        end -= 1
    return body[start:end]


def _repeats_of(path: Path, head: Row) -> Callable[[Row], bool]:
    """A test for a row that repeats the headings. It refuses another order of columns, as joined exports may have."""
    usual = [folded(cell) for cell in head.cells[: head.width]]
    known = set(usual) - {""}

    def heads_again(row: Row) -> bool:
        if not row.cells[row.width - 1].strip()[:1].isalpha() and row.cells != head.cells:  # quick, for most rows
            return False
        names = [folded(cell) for cell in row.cells[: row.width]]
        if names != usual and len(known.intersection(names)) > 1:
            raise BadInput(f"{path}, row {row.number} has other headings than row {head.number}: split the file there")
        return names == usual

    return heads_again


def _named(row: Row, columns: Sequence[str] | None) -> int:
    return len(set(map(folded, columns)).intersection(map(folded, row.cells))) if columns else 0


def _filled(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def _holds_names(row: Row) -> bool:
    return any(re.search(r"[^\W\d]{2}|^\W*[^\W\d]", cell) and not is_number(cell) for cell in row.cells)


def _describes(row: Row) -> bool:
    """Whether the row holds units or a remark, and no time or reading. The unit of a ratio may be 1."""
    cells = [cell.strip() for cell in _filled(row.cells) if cell.strip() != "1"]
    return bool(cells) and not any(is_number(cell) or re.fullmatch(r"\d[\d\sTZ:./+-]{4,}", cell) for cell in cells)


def _sums_up(row: Row) -> bool:
    return _SUMMARY.fullmatch(folded(_filled(row.cells)[0])) is not None
