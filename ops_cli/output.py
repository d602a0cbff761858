"""Writes to the terminal: results on stdout, and progress on stderr. Users' text is never read as markup."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from protofed.errors import BadInput
from protofed.names import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_FORMULA = re.compile(r"\s*[-+=@－＋＝＠]|[\t\r]")
_NUMBER = re.compile(r"\s*[-+][0-9.,]*([eE][-+]?[0-9]+)?%?\s*")

_stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    DOCCANO = "doccano"


def say(message: str, style: str = "") -> None:
    """Print a line of progress on stderr."""
    _stderr.print(Text(printable(message), style))


def confirm_erasing(question: str) -> None:
    """Ask, and raise unless the answer on standard input is yes."""
    _stderr.print(Text(f"{printable(question)} [y/N] "), end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInput("nothing was erased: answer y, or pass --yes")


def progress_bar() -> "Progress":
    """A bar on stderr that vanishes at the end of its `with` block. It is disabled unless stderr is a terminal."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}", markup=False))
    return Progress(*columns, console=_stderr, transient=True, disable=not _stderr.is_terminal)


@contextmanager
def quietly() -> Iterator[None]:
    """Drop logged warnings, so that a command can use the edge's readers and word their findings itself."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(rows: Sequence[Mapping[str, object]], empty: str = "") -> None:
    """Print the rows uncut, with the first one's keys as headings. If there are none, say `empty`."""
    if not rows:
        say(empty)
        return
    table = Table(box=None, pad_edge=False)
    for heading in rows[0]:
        table.add_column(Text(printable(heading)))
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row.values()))
    console = Console(width=10_000)
    with console.capture() as capture:
        console.print(table)
    print_lines(line.rstrip() for line in capture.get().splitlines())


def print_fields(fields: Mapping[str, object]) -> None:
    """Print a `name  value` line for each field that has a value."""
    shown = {name: printable(str(value)) for name, value in fields.items() if value}
    width = max(map(len, shown), default=0)
    print_lines(f"{name:{width}}  {text}" for name, text in shown.items())


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def inert(cell: str) -> str:
    """The cell, behind an apostrophe if a spreadsheet would otherwise run it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
