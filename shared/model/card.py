"""The model card: what a person should know of an exported model, in Markdown."""

import re
from collections.abc import Iterable, Mapping

from shared.job.spec import JobSpec
from shared.model.version import Version


def model_card(job: JobSpec, version: Version, metrics: Mapping[str, float]) -> str:
    classifier, settings = version.classifier or {}, job.learner.settings
    types = settings.get("types")
    facts = {
        "Learner": job.learner.name,
        "Encoder": _encoder(job),
        "Input": _input(job),
        "Types": ", ".join(map(str, types)) if isinstance(types, list) else "",
        "Data set": job.data_set,
        "SHA-256": version.model_sha256,
    }
    sections = [
        f"# {_text(job.name)}, version {version.number}",
        "A protofed model. Use it with `protofed predict --model THIS_FOLDER INPUT...`.",
        "\n".join(f"- {name}: {_text(value)}" for name, value in facts.items() if value),
        "## Scores",
        _table(("Metric", "On the edges' held-out data"), ((name, f"{value:.1%}") for name, value in metrics.items()))
        if metrics
        else "This version was not scored.",
    ]
    if classifier:
        rows = ((name, str(prototype.samples)) for name, prototype in sorted(classifier.items()))
        sections += ["## Classes", _table(("Class", "Samples behind its prototype"), rows)]
    return "\n\n".join([*sections, "## Limits", "\n".join(f"- {limit}" for limit in _limits(job, version))]) + "\n"


def _encoder(job: JobSpec) -> str:
    if job.encoder:
        return str(job.encoder.settings.get("model", job.encoder.name))
    return str(job.learner.settings.get("encoder", ""))


def _input(job: JobSpec) -> str:
    if windows := job.windows:
        return f"recordings of {windows.window} rows or more, with the columns {', '.join(windows.columns)}"
    return "texts" if job.reads_texts else "images"


def _limits(job: JobSpec, version: Version) -> Iterable[str]:
    yield "The scores say nothing of data from other lines, sensors or writers than those of the edges that trained it."
    if any(prototype.radius for prototype in (version.classifier or {}).values()):
        yield "An input far from every class is flagged unknown. A new fault that looks like a known one is not."
    elif version.classifier:
        yield "It has no thresholds, so it flags no input as unknown."
    if version.frozen_sha256:
        yield "Frozen weights are not in this folder: `predict` needs the same encoder, under that encoder's licence."
    yield "Weights, prototypes and counts reveal something of the training data. Share the folder accordingly."


def _table(headings: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join([f"| {' | '.join(headings)} |", "|---|---|", *(f"| {_text(a)} | {b} |" for a, b in rows)])


def _text(text: str) -> str:
    """Users' names stay text when the page is rendered. An underscore inside a word is no markup."""
    return re.sub(r"[\\`*<>\[\]|&~$]|\b_|_\b", r"\\\g<0>", text)
