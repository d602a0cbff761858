"""Finds learners, encoders and aggregators by name. Built-in ones and a user's own are both entry points."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from shared.errors import BadInput, suggestion
from shared.job.settings import Component

Seam = Literal["learner", "encoder", "aggregator"]


def find(seam: Seam, choice: Component) -> EntryPoint:
    """The plug-in's entry point, without importing it."""
    installed = entry_points(group=f"protofed.{seam}s")
    if choice.name not in installed.names:
        raise BadInput(f"no {seam} named {choice.name!r} is installed; {suggestion(choice.name, installed.names)}")
    return installed[choice.name]


def build(seam: Seam, choice: Component, *arguments: object) -> Any:
    """An instance of the plug-in, made from its checked settings and then `arguments`."""
    plugin = find(seam, choice).load()
    return plugin(plugin.Settings.check(choice.settings, seam), *arguments)
