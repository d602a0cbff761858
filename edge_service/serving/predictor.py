"""From an input to a prediction."""

import re
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from edge_service.hardware import Host, choose_device
from edge_service.learners.seam import Model, build_learner
from protofed import storage
from protofed.errors import BadInput, Busy
from protofed.model.exported import ExportedModel

# Predicts with an exported model.


def load_model(exported: ExportedModel) -> Model:
    return Model(exported.version.number, load_file(exported.tensors_path), exported.version.classifier or {})


def predict(
    exported: ExportedModel, inputs: Sequence[str], device: str = "auto", models: Path | None = None
) -> list[dict[str, Any]]:
    """One result for each input, in order."""
    version, host = exported.version, Host(choose_device(device), models)
    learner = build_learner(exported.job, host, version.frozen_sha256, version.encoder_commit)
    try:
        version.check_frozen(learner.frozen_sha256)
    except BadInput as error:
        raise BadInput(f"this machine cannot use the model in {exported.folder}: {error}") from None
    results = learner.predict(load_model(exported), inputs)
    return [{**result, "version": version.number, "job": exported.job.name} for result in results]


# Learners read files, so an input's bytes are one for as long as its request lasts.

_SIGNATURES = {
    b"\xff\xd8\xff": ".jpg",
    b"\x89PNG": ".png",
    b"II*\0": ".tif",
    b"MM\0*": ".tif",
    b"RIFF": ".webp",
    b"GIF8": ".gif",
    b"PK\3\4": ".xlsx",
    b"\xd0\xcf\x11\xe0": ".xls",
}
# A table's first heading could start like these.
_WEAK_SIGNATURES = {b"BM": ".bmp", b"P5": ".pgm", b"P6": ".ppm"}


def split_name(file_name: str) -> tuple[str, str]:
    """The stem, and a suffix that is safe in a path or empty. The caller's machine may run Windows."""
    name = re.split(r"[/\\]", file_name)[-1]
    match = re.fullmatch(r"(.*)(\.[A-Za-z][A-Za-z0-9]{0,9})", name, re.DOTALL)
    return (match[1], match[2]) if match else (name, "")


def guess_suffix(content: bytes, *, table: bool) -> str:
    """For bytes without a name. An inbox would pass over their file if it had no suffix."""
    signatures = _SIGNATURES if table else _SIGNATURES | _WEAK_SIGNATURES
    return next((suffix for start, suffix in signatures.items() if content.startswith(start)), ".csv" if table else "")


class Spool:
    def __init__(self, state: Path) -> None:
        self.folder = state / "scratch"
        for left in self.folder.glob("*"):  # by a killed edge. The folder stays, as a full disk would not make another
            with suppress(OSError):
                left.unlink()

    @contextmanager
    def membership(self, content: bytes, suffix: str) -> Iterator[Path]:
        path = self._write(f"protofed-{uuid.uuid4().hex}{suffix}", content)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def _write(self, name: str, content: bytes) -> Path:
        """With the state folder's disk full, the plant still needs its answer."""
        causes = []
        for place in (lambda: storage.make_folder(self.folder), lambda: "/dev/shm", tempfile.gettempdir):
            try:
                return _create(Path(place(), name), content)
            except OSError as error:
                causes.append(error.strerror)
        raise Busy(f"the edge has nowhere to put the input ({causes[0]}): see to the disk of its state folder")


def _create(path: Path, content: bytes) -> Path:
    try:
        path.touch(0o600, exist_ok=False)
        path.write_bytes(content)
    except OSError:
        with suppress(OSError):
            path.unlink()
        raise
    return path
