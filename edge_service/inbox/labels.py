"""Reads a file's class from its place in the inbox."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from edge_service.data.folders import split_named
from edge_service.data.months import MONTH_NAME
from shared.errors import BadInput
from shared.names import check_class_name, folded, natural_order

_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_WHOLE_DAY = rf"{_YEAR}[-_.年]{_MONTH}[-_.月]{_DAY}日?|{_YEAR}(0[1-9]|1[0-2])[0-3]\d|{_DAY}[-_.]{_DAY}[-_.]{_YEAR}"
_DATE = re.compile(
    rf"({_WHOLE_DAY})([-_ T].*)?|{_YEAR}([-_.年]{_MONTH}月?|[-_ ]?K?W\d\d?)|({MONTH_NAME})[-_ ]{_YEAR}", re.IGNORECASE
)
# These could as well be fault codes, so they count only where another folder follows.
_SHORT_DATE = re.compile(rf"{_YEAR}(年|0[1-9]|1[0-2])?|[23]\d(0[1-9]|1[0-2])[0-3]\d|\d\d[-_.]\d\d[-_.]\d\d")
_REST_OF_DATE = re.compile(rf"\d\d?([-_.月]?\d\d?)?[月日h]?|(K?W|Q) ?\d\d?|(\d\d[-_ ])?({MONTH_NAME})", re.IGNORECASE)


def class_of(path: str, is_class: Callable[[str], bool] = lambda _: False) -> str:
    """The first folder of a relative path that names neither a date nor the training part.

    `is_class` says whether the inbox already has a class of this folded name.
    """
    folders = [unicodedata.normalize("NFC", folder).strip() for folder in path.split("/")[:-1]]
    while len(folders) > 1 and _DATE.fullmatch(folders[-1]):
        folders.pop()
    dated = False
    for depth, name in enumerate(folders, 1):
        below = folders[depth:]
        if _DATE.fullmatch(name) or (below and (_REST_OF_DATE if dated else _SHORT_DATE).fullmatch(name)):
            dated = True
        elif below and (part := split_named(name)):
            if part != "train":
                raise BadInput(f"it is in {name}/, which is not learnt from: the edge holds out samples of its own")
        elif not is_class(folded(name)) and (inner := next((f for f in below if is_class(folded(f))), None)):
            raise BadInput(f"its class could be {name!r} or {inner!r}: move it into one, or out of the inbox")
        else:
            return check_class_name(name)
    raise BadInput("it is in no class folder: move it into a folder that has its class's name")


def in_reading_order(paths: Iterable[str]) -> list[str]:
    """The shallow ones first, so that crack/ is a class before archive/crack/ is looked at."""
    return sorted(paths, key=lambda path: (path.count("/"), natural_order(path)))
