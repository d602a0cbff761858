"""Writes to the terminal. Users' text is never read as markup or as control codes."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from shared.errors import BadInput
from shared.names import printable

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str, style: str = "") -> None:
    """A line of progress, on stderr."""
    stderr.print(Text(printable(message), style))


def ask(question: str) -> None:
    """Raise unless the answer on standard input is yes."""
    stderr.print(Text(f"{printable(question)} [y/N] "), end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInput("nothing was erased: answer y, or pass --yes")


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(rows: Sequence[Mapping[str, object]], empty: str = "") -> None:
    """The first row's keys are the headings. Nothing is cut to fit."""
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
    """One `name  value` line for each field that has a value."""
    shown = {name: printable(str(value)) for name, value in fields.items() if value}
    width = max(map(len, shown), default=0)
    print_lines(f"{name:{width}}  {text}" for name, text in shown.items())


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)
