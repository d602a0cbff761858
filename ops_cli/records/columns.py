"""Finds an export's columns of costs, assets and dates, by their English or Chinese headings and by their cells."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice

from edge_service.inputs.tables import listed, matches
from ops_cli.records.costs import is_blank, split_amount
from ops_cli.records.months import is_date
from ops_cli.text_inputs import Table
from protofed.errors import BadInput
from protofed.names import folded

_SAMPLE = 200  # cells of a column, to see what it holds

# These are tried on a heading's words, as `_words` gives them.
_COST = re.compile(r"\b(\w*costs?|amount|amt|price|spend|spent|expenses?|\w*kosten)\b|[费費]|成本|金[额額]|总价")
_NO_COST = re.compile(r"\b(cent(er|re)|ctr|code|type|element|category|account|id|no)\b|中心|科目|类[型别]|[编代][号码]")
_ASSET = re.compile(
    r"(asset|equipment|equip|machine|vehicle) ?(id|no|nr|num|number|name|tag|code)?"
    r"|(故障|维修)?(设备|設備|资产|資產|机器|机台|机组|车辆) ?(号|编号|編號|编码|代码|位号|名称|名稱|名|id)?|车牌号?"
)
_DATE = re.compile(r"date\b|\b(dt|day|month|created|reported|opened|raised|start|datum)\b|日期|时间|時間|月份|年月|日$")
_NO_DATE = re.compile(r"\b(hours?|hrs|minutes|duration|count|by|update)\b|小时|分钟|(停机|运行|累计)时间")
_NUMBER = re.compile(
    r"(work ?order|wo|order|notification|ticket|job) ?(id|no|nr|num|number)?|id|(维修|报修)?工?[单單]编?[号號]|编号"
)
_CURRENCY = re.compile(r"(cost )?(currency|curr|crcy|ccy)( code)?|币种|币别|货币|幣別")


@dataclass(frozen=True)
class Columns:
    """Places among the export's headings. None for a column that it lacks, or that is turned off."""

    cost: int | None
    asset: int | None
    date: int | None
    number: int | None = None
    """That of the order, by which the page names it."""
    currency: int | None = None
    money: frozenset[int] = frozenset()
    """The cost, and the other columns that look like costs."""


def find_columns(table: Table, named: Mapping[str, str | None]) -> Columns:
    """`named` has what --cost, --asset and --date say. One error names every column that is in doubt."""
    taken = {table.column, *(place for name in named.values() if name for place in matches(name, table.headings))}
    words = {place: _words(heading) for place, heading in enumerate(table.headings) if place not in taken}

    def holds(place: int, fits: Callable[[str], object]) -> bool:
        sample = list(islice((cell for row in table.rows if not is_blank(cell := row.cells[place])), _SAMPLE))
        return 2 * sum(bool(fits(cell)) for cell in sample) >= len(sample) > 0

    def has_dates(place: int) -> bool:
        says_so = _DATE.search(words[place]) and not _NO_DATE.search(words[place])
        return holds(place, lambda cell: is_date(cell, in_full=not says_so))

    costs = [place for place, own in words.items() if _COST.search(own) and not _NO_COST.search(own)]
    candidates = {
        "cost": [place for place in costs if holds(place, split_amount)],
        "asset": [place for place, own in words.items() if _ASSET.fullmatch(own) and holds(place, bool)],
        "date": [place for place in words if has_dates(place)],
    }
    chosen, doubts = dict[str, int | None](), []
    for what, name in named.items():
        places = candidates[what] if name is None else matches(name, table.headings)
        if name is not None and (name == "none" or (folded(name) in ("none", "") and not (name and places))):
            places = []
        elif name and not places:
            doubts.append(f"has no column {name!r}: give --{what} one of {listed(table.headings)}, or none")
        elif name and len(places) > 1:
            doubts.append(f"has {len(places)} columns named {name!r}: rename all but one")
        elif len(places) > 1:
            headings = listed(table.headings[place] for place in places)
            doubts.append(f"has several columns that may be the {what}: give --{what} one of {headings}, or none")
        chosen[what] = places[0] if places else None
    if doubts:
        raise BadInput(f"{table.source} {'. It also '.join(doubts)}")
    number, currency = (
        next((place for place, own in words.items() if heading.fullmatch(own)), None)
        for heading in (_NUMBER, _CURRENCY)
    )
    cost = chosen["cost"]
    money = frozenset(() if cost is None else (cost, *candidates["cost"]))
    return Columns(cost, chosen["asset"], chosen["date"], number, currency, money)


def _words(heading: str) -> str:
    """BscStartDate and BSC_START_DATE both give `bsc start date`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", heading[:200]))
    return " ".join(re.findall(r"[^\W_]+", parted.casefold()))
