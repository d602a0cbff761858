"""Finds a job's input kind. No built-in learner or encoder is imported for that, so it needs no torch."""

import copy
from typing import Any

from edge_service.inputs.images import Images
from edge_service.inputs.kinds import InputKind
from edge_service.inputs.recordings import Recordings
from edge_service.inputs.term_lists import JobTypes
from edge_service.inputs.texts import Texts
from edge_service.inputs.waveforms import Waveforms
from protofed.errors import BadInput, ProtofedError
from protofed.job.encoders import Conv4Settings, EncoderChoice, SpectrumSettings
from protofed.job.scenarios import ImageScenario
from protofed.job.settings import Component, Seam, find_plugin
from protofed.job.spec import JobSpec


def input_kind(job: JobSpec) -> InputKind:
    """The kind that the job's learner declares, or else its encoder, or else the one that its keys imply.

    A plug-in that is not installed here declares nothing. One that cannot be loaded raises a ProtofedError.
    """
    kind = _declared("learner", job.learner) or (job.encoder and _declared("encoder", job.encoder))
    if not kind:
        kind = implied_kind(job)
    elif job.scenario.source not in kind.scenario_sources:
        raise BadInput(
            f"the job reads {kind.name}, which scenario.source {job.scenario.source} does not hold: "
            f"use one of {', '.join(kind.scenario_sources)}"
        )
    kind.rules, kind.class_rules = job.files, job.classes
    if isinstance(kind, Recordings):
        kind.healthy_start = job.healthy_start
    if isinstance(kind, Texts) and isinstance(types := job.learner.settings.get("types"), list | tuple):
        kind.job_types = JobTypes(list(map(str, types)), job.roles)
    if isinstance(job.scenario, ImageScenario):  # so many that at least one share gets enough
        kind.least_kept = (min_samples(job) - 1) * job.scenario.shares_of_a_class + 1
    return kind


def implied_kind(job: JobSpec) -> InputKind:
    """The kind that the job's own keys imply, whatever its plug-ins declare."""
    kind = Texts() if job.reads_texts else _implied_by(job.encoder)
    kind.rules = job.files
    return kind


def encoder_kind(encoder: EncoderChoice) -> InputKind:
    """The kind that the encoder declares, or else the one that its settings imply."""
    return _declared("encoder", encoder) or _implied_by(encoder)


def min_samples(job: JobSpec) -> int:
    """As `JobSpec.min_samples`, but with the default of a plug-in learner, which the cloud cannot know."""
    if not (plugin := _plugin("learner", job.learner)):
        return job.min_samples
    least = getattr(plugin.Settings.check(copy.deepcopy(job.learner.settings), "learner"), "min_samples", None)
    return least if isinstance(least, int) else job.min_samples


def _implied_by(encoder: EncoderChoice | None) -> InputKind:
    if encoder and (windows := encoder.windows):
        return Waveforms(windows) if isinstance(windows, SpectrumSettings) else Recordings(windows)
    if encoder and encoder.name in encoder.built_in:
        return Images(encoder.built_in[encoder.name].check(encoder.settings))
    # How a plug-in reads an image is its own affair. This is what `load_pixels` does unless it is told otherwise.
    chosen = encoder and encoder.settings.get("pixel_range") == "image"
    return Images(Conv4Settings(pixel_range="image" if chosen else "16-bit"))


def _plugin(seam: Seam, choice: Component) -> Any:
    """The plug-in's class. None for a built-in one, and for one that is not installed here."""
    if choice.name in choice.built_in:
        return None
    try:
        entry = find_plugin(seam, choice)
    except BadInput:
        return None
    try:
        return entry.load()
    except (ImportError, AttributeError) as error:
        raise ProtofedError(f"cannot load the {seam} {choice.name!r} from {entry.value}: {error}") from None


def _declared(seam: Seam, choice: Component) -> InputKind | None:
    plugin = _plugin(seam, choice)
    if (kind := getattr(plugin, "input_kind", None)) is None:
        return None
    where = f"the input_kind of the {seam} {choice.name!r}"
    if not (isinstance(kind, type) and issubclass(kind, InputKind)):
        raise ProtofedError(f"{where} must be a subclass of InputKind, not {kind!r}")
    declared = kind(plugin.Settings.check(copy.deepcopy(choice.settings), seam))
    _check_declaration(declared, where)
    return declared


def _check_declaration(kind: InputKind, where: str) -> None:
    suffixes = getattr(kind, "suffixes", ())
    if not (getattr(kind, "name", "") and isinstance(suffixes, tuple | list) and suffixes):
        raise ProtofedError(f"{where} needs a name and a tuple of suffixes, such as 'vectors' and ('.vec',)")
    if isinstance(kind, Texts) != (kind.name == Texts.name):  # an edge's callers go by the name
        raise ProtofedError(f"{where} must be named {Texts.name!r} if it extends Texts, and only then")
    if odd := [suffix for suffix in suffixes if suffix != "." + suffix.lower().rpartition(".")[2]]:
        raise ProtofedError(f"{where} has the suffix {odd[0]!r}: write it in lower case, with one dot in front")
