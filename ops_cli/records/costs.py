"""Reads a column of costs as people save them, and shares an order's cost among its records to the cent."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache

from edge_service.inputs.numbers import BadCell, decimal_marks, loose_number
from edge_service.inputs.tables import StoredNumber

ZERO, CENT = Decimal(0), Decimal("0.01")

_LONGEST = 48  # characters
_LARGEST = 10**13  # with its cents, that is the 15 digits that a spreadsheet keeps
_PLACES = 9  # what follows is a program's rounding, as in 0.30000000000000004
_CELL = re.compile(r"([-+(]?) ?([^\d.,()+-]*)([-+(]? ?[.,]?\d[\d.,' ]*(?:e[-+]?\d\d?)?[-)]?) ?(\D*?) ?([-)]?)")
_NOTHING = re.compile(r"[^\w#?]*")  # accountants write nothing as - or $ -
_SCALES = {"k": 10**3, "千": 10**3, "万": 10**4, "萬": 10**4, "亿": 10**8}
_DOLLARS = "usd aud cad nzd sgd hkd twd mxn"
# Each sign or word, with the currencies that it may stand for.
_CURRENCIES = {
    sign: frozenset(codes.split())
    for signs, codes in {
        "$ dollar dollars": _DOLLARS,
        "us$ 美元": "usd",
        "a$ au$ 澳元": "aud",
        "hk$ 港元 港币": "hkd",
        "nt$": "twd",
        "r$": "brl",
        "¥": "cny jpy",
        "元 圆 块 元整": "cny twd",
        "rmb cn¥ yuan 人民币": "cny",
        "円 yen 日元": "jpy",
        "€ euro euros 欧元": "eur",
        "£ 英镑": "gbp",
        "₹ rs": "inr",
        "kr": "sek nok dkk",
        "fr": "chf",
        "zł": "pln",
        "kč": "czk",
    }.items()
    for sign in signs.split()
}
_WITH_A_POINT = frozenset([*_DOLLARS.split(), "cny", "jpy", "gbp", "inr"])


@dataclass(frozen=True, slots=True)
class Amount:
    """A cell, apart from what its points and commas mean."""

    number: str
    scale: int = 1
    signs: tuple[str, ...] = ()
    """What names its currency, as written: ¥50元 has two."""


def is_blank(cell: str) -> bool:
    return bool(_NOTHING.fullmatch(cell))


def split_amount(cell: str) -> Amount | None:
    """None if the cell is no sum of money."""
    if isinstance(cell, StoredNumber):
        return Amount(cell)
    text = unicodedata.normalize("NFKC", cell[: _LONGEST + 1]).strip().lstrip("'").lower()
    text = re.sub(r"(?<=\d)([.,])-+", r"\g<1>00", re.sub("[\u2212\u2013\u2014]", "-", text).replace("\u2019", "'"))
    if len(cell) > _LONGEST or not (match := _CELL.fullmatch(text)):
        return None
    opening, before, digits, after, closing = (part.strip() for part in match.groups())
    scale = _SCALES.get(after[:1], 1) if not _currencies(after) else 1
    signs = tuple(filter(None, (before, after[scale > 1 :].strip())))
    number = opening + digits + closing
    return (
        Amount(number, scale, signs) if all(map(_currencies, signs)) and math.isfinite(loose_number(number)) else None
    )


def read_costs(cells: Sequence[str], heading: str = "", mark: str = "") -> list[Decimal | None]:
    """None for a cell that is blank or no sum of money. Raises BadCell for one that may be either of two.

    `mark` is the decimal mark, if the cells themselves are not to show it.
    """
    amounts = list(map(split_amount, cells))
    proven = {mark} if mark else decimal_marks(amount.number for amount in amounts if amount)
    unit = _SCALES[match[1]] if (match := re.search(r"([千万萬亿])元?\W*$", heading)) else 1
    named = [*re.findall(r"[^\W\d]+|\S", heading.lower()), *{sign for one in amounts if one for sign in one.signs}]
    has_point = any(codes <= _WITH_A_POINT for name in named if (codes := _currencies(name)))
    costs: list[Decimal | None] = []
    for index, amount in enumerate(amounts):
        if not amount:
            costs.append(None)
            continue
        values = {loose_number(amount.number, one) for one in (proven if len(proven) == 1 else ".,")}
        if len(values) > 1 and not proven and has_point and "," in amount.number:
            values = {loose_number(amount.number, ".")}
        if len(values) > 1:
            small, large = sorted(values, key=abs)
            raise BadCell(index, f"may mean {large:.0f} or {small:g}: give --decimal-mark . or --decimal-mark ,")
        cost = Decimal(repr(values.pop()))
        if amount.signs or amount.scale > 1:  # under the heading 费用(万元), 500元 is 0.05
            cost = cost * amount.scale / unit
        costs.append(round(cost, _PLACES) + 0 if abs(cost) < _LARGEST else None)
    return costs


def one_currency(signs: Sequence[Sequence[str]]) -> str:
    """The currency of orders with these signs, as it is first written. Raises BadCell if they have several."""
    first, possible = "", frozenset[str]()
    for index, own in enumerate(signs):
        for sign in own:
            codes = _currencies(sign.lower()) or frozenset([sign.lower()])
            first, possible = first or sign, possible & codes if first else codes
            if not possible:
                raise BadCell(
                    index,
                    f"is in {sign.upper()}, and an earlier cost in {first.upper()}, so they cannot be added up: "
                    "convert them, give each currency its own file, or give --cost none",
                )
    return first.upper() if first.isascii() else first


@cache
def _currencies(sign: str) -> frozenset[str]:
    """Those that a sign, a word or an ISO code may stand for. Empty if it is none of these."""
    from babel.numbers import is_currency

    if known := _CURRENCIES.get(sign.removesuffix(".")):
        return known
    is_sign = 0 < len(sign) <= 3 and unicodedata.category(sign[-1]) == "Sc"
    return frozenset([sign] if is_sign or (len(sign) == 3 and is_currency(sign.upper())) else [])


def places_of(cost: Decimal) -> int:
    """How many decimals it takes to write the cost, and at least two."""
    return max(2, len(f"{cost:f}".partition(".")[2].rstrip("0")))


def spelt(cost: Decimal) -> str:
    return f"{cost:,.{places_of(cost)}f}"


def shares(cost: Decimal, bearing: Sequence[bool]) -> list[Decimal]:
    """Equal shares for the records that bear the cost, and 0 for the rest. The first get the odd cents."""
    places = places_of(cost)
    each, left = divmod(abs(int(cost.scaleb(places))), sum(bearing))
    units = (each + (number < left) for number in range(len(bearing)))
    return [Decimal((-1 if cost < 0 else 1) * next(units) if bears else 0).scaleb(-places) for bears in bearing]
