"""The months' English and German names, whole or shortened."""

import re

_NAMES = (
    "jan(uary?)?",
    "feb(ruary?)?",
    "mar(ch)?|märz?|mrz",
    "apr(il)?",
    "ma[yi]",
    "jun[ei]?",
    "jul[yi]?",
    "aug(ust)?",
    "sep(t|tember)?",
    "o[ck]t(ober)?",
    "nov(ember)?",
    "de[cz](ember)?",
)
MONTH_NAME = "|".join(_NAMES)


def month_number(name: str) -> int:
    """0 if the name, in lower case, is no month's."""
    return next((number for number, pattern in enumerate(_NAMES, 1) if re.fullmatch(pattern, name)), 0)
