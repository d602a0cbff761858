"""`protofed records`: from an export of work orders to records, a knowledge graph and a page."""

from enum import StrEnum


class DateOrder(StrEnum):
    """It is here so that the command can offer it without importing the readers."""

    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"
