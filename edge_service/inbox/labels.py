"""Reads a file's class from its place in the inbox."""

import re
import unicodedata

from edge_service.data.folders import split_named
from shared.errors import BadInput
from shared.names import check_class_name

_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])"
_DATE = re.compile(
    rf"({_YEAR}[-_.年]{_MONTH}(月|([-_.月]{_DAY}日?))?|{_YEAR}(0[1-9]|1[0-2])[0-3]\d|{_DAY}[-_.]{_DAY}[-_.]{_YEAR}"
    rf"|{_YEAR}[-_ ]?K?W\d\d?)([-_ T][-_.:\d]+)?",
    re.IGNORECASE,
)


def class_of(path: str) -> str:
    """The first folder of a relative path that names neither a date nor the training part."""
    *folders, _ = path.split("/")
    while len(folders) > 1 and _DATE.fullmatch(folders[-1]):
        folders.pop()
    in_year = False
    for depth, folder in enumerate(folders, 1):
        name, deepest = unicodedata.normalize("NFC", folder).strip(), depth == len(folders)
        # A number alone may be a fault code, and a lone `test` a class, unless more folders follow.
        if not deepest and re.fullmatch(f"{_YEAR}年?" + rf"|{_DAY}[月日]?" * in_year, name):
            in_year = True
        elif not deepest and (part := split_named(name)):
            if part != "train":
                raise BadInput(f"it is in {name}/, which is not learnt from: the edge holds out samples of its own")
        elif not _DATE.fullmatch(name):
            return check_class_name(name)
    raise BadInput("it is in no class folder: move it into a folder that has its class's name")
