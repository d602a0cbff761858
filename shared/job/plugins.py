"""Finds learners, encoders and aggregators by name. Built-in ones and a user's own are both entry points."""

import copy
import difflib
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from shared.errors import BadInput, ProtofedError, suggestion
from shared.job.settings import Component

Seam = Literal["learner", "encoder", "aggregator"]


def find(seam: Seam, choice: Component) -> EntryPoint:
    """The plug-in's entry point, without importing it."""
    return _entry_point(seam, choice.name)


@cache  # a search reads the metadata of every package. A miss is not kept, so a later install is found
def _entry_point(seam: Seam, name: str) -> EntryPoint:
    installed = entry_points(group=f"protofed.{seam}s")
    if name not in installed.names:
        raise BadInput(f"no {seam} named {name!r} is installed; {suggestion(name, installed.names)}")
    return installed[name]


def refuse_misspelt(seam: Seam, choice: Component) -> None:
    """A plug-in may be installed at the edges alone, so only a near miss of a built-in name must be found here."""
    if difflib.get_close_matches(choice.name, choice.built_in, cutoff=0.9):
        find(seam, choice)


def build(seam: Seam, choice: Component, *arguments: object) -> Any:
    """An instance of the plug-in, made from its checked settings and then `arguments`."""
    entry = find(seam, choice)
    try:
        plugin = entry.load()
    except (ImportError, AttributeError) as error:
        if entry.dist and entry.dist.name == "protofed":
            raise
        raise ProtofedError(f"cannot load the {seam} {choice.name!r} from {entry.value}: {error}") from None
    settings = copy.deepcopy(choice.settings)  # a job's steps share one spec, which a plug-in must not change
    return plugin(plugin.Settings.check(settings, seam), *arguments)
