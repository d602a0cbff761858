"""What `model export` does without a cloud: it takes a model as an edge serves it, and converts one to ONNX."""

import hashlib
import importlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edge_service.serving.status import Record, served_folder, vocabulary_folders
from protofed import storage
from protofed.errors import BadInput, NotFound, WrongState, suggestion
from protofed.job.spec import JobSpec
from protofed.model.exported import BASELINE, TERMS, ExportedModel
from protofed.wire.transfer import read_chunks

ONNX_FILE = "model.onnx"

_ONNX_LEARNERS, _ONNX_ENCODERS = ("inspection", "statistics", "prototypes"), ("conv4", "pretrained")


def served_at(state: Path, job: str) -> tuple[Path, Record]:
    """The folder and the record of the version that this edge serves. Without a name, of its only job."""
    if not served_folder(state).is_dir():
        raise BadInput(f"{state} is not the state folder of an edge that serves: give that of `edge serve --state`")
    served = []
    for folder in served_folder(state).glob("*/"):
        with suppress(BadInput):  # its first version is still on its way
            record = Record.read(folder)
            served.append((folder / record.folder, record))
    names = {record.job for _, record in served}
    if not job and len(names) > 1:
        raise BadInput(f"the edge in {state} serves several jobs ({', '.join(sorted(names))}): name one")
    if not (named := [(folder, record) for folder, record in served if job in ("", record.job)]):
        which = f"job named {job[:80]!r}; {suggestion(job, names)}" if names else "model yet"
        raise NotFound(f"the edge in {state} serves no {which}")
    return min(named, key=lambda entry: entry[1].ended)  # a name comes twice if the edge has changed clouds


def copy_served(folder: Path, record: Record, out: Path) -> ExportedModel:
    """Export what `served_at` found, under the job's present rules, with the plant's baseline or vocabulary."""
    try:
        served = ExportedModel.read(folder)
        baseline = (folder / BASELINE).read_bytes() if record.baseline_sha256 else b""
        if record.baseline_sha256 not in ("", hashlib.sha256(baseline).hexdigest()):
            raise BadInput(f"{folder / BASELINE} does not match its hash")
        kept = (place / TERMS for place in vocabulary_folders(folder.parent))
        terms = next((path.read_bytes() for path in kept if path.exists()), b"")
    except (BadInput, FileNotFoundError):
        raise WrongState(
            f"the edge's copy of version {record.version} of {record.job} has just been replaced, or is damaged: "
            "try again, and if need be restart the edge, which then fetches it anew"
        ) from None
    exported = replace(served, folder=out, job=record.spec, baseline_sha256=record.baseline_sha256)
    exported.write(read_chunks(served.tensors_path), baseline, terms)
    return exported


def check_for_onnx(job: JobSpec) -> None:
    """Refuse a job that has no ONNX form, and then an installation that cannot make one."""
    cause = ""
    if job.learner.name not in _ONNX_LEARNERS:
        cause = f"the learner {job.learner.name}"
    elif job.encoder and job.encoder.name not in _ONNX_ENCODERS:
        cause = f"the encoder {job.encoder.name}" + (", for recordings" if job.windows else "")
    if cause:
        raise BadInput(
            f"the job {job.name} has {cause}, and ONNX is only for images, under the learners "
            f"{', '.join(_ONNX_LEARNERS)} and the encoders {', '.join(_ONNX_ENCODERS)}: leave out --format"
        )
    for package in ("torch", "onnx", "onnxscript", "onnxruntime"):
        importlib.import_module(package)


def write_onnx(exported: ExportedModel, out: Path, models: Path | None) -> Path:
    """Write the model's ONNX file into the folder `out`. `models` holds its pretrained encoder."""
    check_for_onnx(exported.job)
    from edge_service.onnx_export.export import convert, is_ours

    if (path := out / ONNX_FILE).exists() and not is_ours(path):
        raise BadInput(f"{path} is another program's model: choose another folder")
    if out.exists() and not out.is_dir():
        raise BadInput(f"{out} is a file: --out names the folder to write {ONNX_FILE} into")
    content = convert(exported, models)
    out.mkdir(parents=True, exist_ok=True)
    storage.write_bytes(path, content)
    return path
