"""Users' text stays text in a spreadsheet."""

import re

_FORMULA = re.compile(r"\s*[-+=@－＋＝＠]|[\t\r]")
_NUMBER = re.compile(r"\s*[-+][0-9.,]*([eE][-+]?[0-9]+)?%?\s*")


def inert(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
