"""An export as work orders, each with its text, cost, asset and month. Rows of totals are no orders."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path

from edge_service.inputs.numbers import BadCell
from edge_service.inputs.tables import Row
from edge_service.inputs.text_tables import Heading
from ops_cli.output import say
from ops_cli.records import DateOrder
from ops_cli.records.columns import Columns, find_columns
from ops_cli.records.costs import CENT, ZERO, is_blank, one_currency, read_costs, split_amount
from ops_cli.records.months import is_date, read_months
from ops_cli.text_inputs import SeveralColumns, Table, files_among, read_inputs
from protofed import limits
from protofed.errors import BadInput
from protofed.names import folded

_TOTAL = (
    r"(?:(?:grand|sub|overall)[- ]?)?(?:totals?|sum|summe|gesamt(?:summe)?|result|average"
    r"|[合总總小共累] *[计計]|[汇匯][总總]|平均值?) ?(?:costs?|amount|费用|金额)?"
)
_ONLY_A_TOTAL = re.compile(rf"\W*{_TOTAL}\W*")
_TOTAL_OF_SOMETHING = re.compile(rf"^\W*{_TOTAL}(?! ?(?!for\b|of\b)[a-z])|(?<![a-z]){_TOTAL}\W*$")


@dataclass(frozen=True, slots=True)
class Order:
    row: Row
    text: str
    cost: Decimal | None
    asset: str
    month: str
    """Such as 2024-03. Like the asset, it is empty if the order has none."""


@dataclass(frozen=True)
class Export:
    source: str
    headings: list[str]
    columns: Columns
    orders: list[Order]
    currency: str
    """As the costs write it. Empty if they do not."""
    totals: list[tuple[Row, Decimal | None]]
    """The rows of totals, which are left out, with the cost that each states."""

    @cached_property
    def cost(self) -> Decimal:
        return sum((order.cost for order in self.orders if order.cost), ZERO)

    @cached_property
    def taken(self) -> dict[str, int]:
        """The places of the cost, the asset and the date, of those that it has."""
        places = {"cost": self.columns.cost, "asset": self.columns.asset, "date": self.columns.date}
        return {what: place for what, place in places.items() if place is not None}

    def unreadable(self, what: str) -> list[int]:
        """The positions of the orders whose `cost` or `date` is filled in, and could not be read."""
        if (place := self.taken.get(what)) is None:
            return []
        read = (order.cost is not None if what == "cost" else bool(order.month) for order in self.orders)
        return [n for n, done in enumerate(read) if not done and not is_blank(self.orders[n].row.cells[place])]


def read_table(
    file: Path, column: str | None, sheet: str | None, encoding: str | None, usual: Sequence[str] = ()
) -> Table:
    """Without a `column`, it is the first of the `usual` ones, or the only one that is headed as texts are."""
    if not file.is_file():
        raise BadInput(f"there is no file {file}: check the path")
    if not files_among([str(file)], literal=False):
        raise BadInput(f"{file} is no table: save it as .csv or .xlsx")
    try:
        return read_inputs([str(file)], column, sheet, encoding=encoding)[0]
    except SeveralColumns as error:
        names = [name for name in usual if error.head.places(name)][:1] or list(
            filter(Heading.TEXT.fits, error.head.cells)
        )
        if len(names) != 1:
            raise
    say(f"{file}: texts from {names[0]!r}; --column names another")
    return read_inputs([str(file)], names[0], sheet, encoding=encoding)[0]


def read_orders(
    table: Table, named: Mapping[str, str | None], decimal_mark: str = "", date_order: DateOrder | None = None
) -> Export:
    """`named` is as for `find_columns`. Raises BadInput for whatever could be read in two ways."""
    if len(table.rows) > limits.ORDERS:
        raise BadInput(f"{table.source} is past the limit of {limits.ORDERS:,} orders: split it")
    columns = find_columns(table, named)
    rows = [row for row in table.rows if not _is_layout(row, table)]
    heading = "" if columns.cost is None else table.headings[columns.cost]
    with _naming_the_cell(table, rows, columns.cost):
        costs = read_costs(_cells(rows, columns.cost), heading, decimal_mark)
    is_total = list(_are_totals(rows, costs, table.column, columns))
    totals = [(row, cost) for row, cost, total in zip(rows, costs, is_total, strict=True) if total]
    costs = [cost for cost, total in zip(costs, is_total, strict=True) if not total]
    if not (rows := [row for row, total in zip(rows, is_total, strict=True) if not total]):
        raise BadInput(f"{table.source} holds no orders")
    with _naming_the_cell(table, rows, columns.cost):
        currency = one_currency([_signs(row, columns) if cost else () for row, cost in zip(rows, costs, strict=True)])
    with _naming_the_cell(table, rows, columns.date):
        months = read_months(_cells(rows, columns.date), date_order)
    assets = _commonest_spellings(_cells(rows, columns.asset))
    orders = list(map(Order, rows, _cells(rows, table.column), costs, assets, months))
    export = Export(table.source, table.headings, columns, orders, currency, totals)
    for what, found in (("cost", any(cost is not None for cost in costs)), ("date", any(months))):
        if not found and (unread := export.unreadable(what)):
            place = export.taken[what]
            raise BadInput(
                f"{table.source}: no cell of {table.headings[place]!r} is a {what}, and the first is "
                f"{rows[unread[0]].cells[place][:80]!r}: give --{what} another column, or none"
            )
    return export


def _is_layout(row: Row, table: Table) -> bool:
    """Whether the row repeats the headings, as a printed export does, or gives their units, or is a rule or empty."""
    if row.cells[table.column].strip(" -=_"):
        return row.cells == table.headings
    filled = "".join(row.cells)
    return not re.search(
        r"\d" if row.number == table.rows[0].number and re.search(r"[(\[（]", filled) else r"[^\W_]", filled
    )


def _cells(rows: Sequence[Row], place: int | None) -> list[str]:
    return [""] * len(rows) if place is None else [row.cells[place] for row in rows]


@contextmanager
def _naming_the_cell(table: Table, rows: Sequence[Row], place: int | None) -> Iterator[None]:
    try:
        yield
    except BadCell as error:
        assert place is not None
        row = rows[error.index]
        raise BadInput(
            f"{table.source}, row {row.number}: {row.cells[place]!r} under {table.headings[place]!r} {error}"
        ) from None


def _signs(row: Row, columns: Columns) -> list[str]:
    cost, currency = (_cells([row], place)[0] for place in (columns.cost, columns.currency))
    amount = split_amount(cost)
    return [*(amount.signs if amount else ()), *currency.split()[:1]]


def _are_totals(rows: Sequence[Row], costs: Sequence[Decimal | None], text: int, columns: Columns) -> Iterator[bool]:
    whole, section, count = ZERO, ZERO, 0
    for row, cost in zip(rows, costs, strict=True):
        adds_up = count > 1 and any(cost and abs(cost - above) < CENT for above in (whole, section))
        yield (is_total := _is_total(row, text, columns, adds_up=adds_up))
        if is_total:
            section = ZERO
        else:
            whole, section, count = whole + (cost or 0), section + (cost or 0), count + 1


def _is_total(row: Row, text: int, columns: Columns, *, adds_up: bool) -> bool:
    """It takes two signs, as `Total loss of power` is an order, and so is a cost that comes without a text.

    `adds_up` says that its cost is the sum of all the orders above it, or of those since the last total.
    """
    own = folded(row.cells[text])
    has_text = bool(own) and not _ONLY_A_TOTAL.fullmatch(own)
    if has_text and not adds_up:
        return False
    date, asset, number = (_cells([row], place)[0].strip() for place in (columns.date, columns.asset, columns.number))
    if any(_TOTAL_OF_SOMETHING.search(folded(cell)) for cell in row.cells):
        return not is_date(date) or (adds_up and not has_text)
    # A subtotal may name its asset, which only the lack of a date then tells from an order.
    return adds_up and not (has_text or date or number or (asset and columns.date is None))


def _commonest_spellings(names: Sequence[str]) -> list[str]:
    """EX-01 and `ex-01 ` are one asset."""
    commonest: dict[str, str] = {}
    counts = Counter(names)
    for name, _ in counts.most_common():
        commonest.setdefault(folded(name), name.strip())
    spellings = {name: commonest[folded(name)] for name in counts}
    return [spellings[name] for name in names]
