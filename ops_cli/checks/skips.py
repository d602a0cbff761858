"""Tells the user what was skipped."""

from collections.abc import Sequence

from ops_cli.display.terminal import say

_SHOWN = 50


def say_skipped(skipped: Sequence[object], *, in_json: bool) -> None:
    """`in_json` says that there will be a report, which lists them all."""
    for item in skipped[:_SHOWN]:
        say(f"skipped {item}", style="yellow")
    if (more := len(skipped) - _SHOWN) > 0:
        say(f"and {more} more{', which --json lists' if in_json else ''}", style="yellow")
