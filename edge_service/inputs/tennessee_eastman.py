"""Reads the Braatz group's runs of the Tennessee Eastman process, a public data set of recordings."""

import tarfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from edge_service.inputs.base import DataSet, Floats, Sample
from edge_service.inputs.tables import matches
from protofed import limits
from protofed.errors import BadInput, suggestion
from protofed.job.encoders import WindowSettings
from protofed.names import some

COLUMNS = (*(f"xmeas_{number}" for number in range(1, 42)), *(f"xmv_{number}" for number in range(1, 12)))
CLASSES = ("normal", *(f"fault-{number:02}" for number in range(1, 22)))
_ARCHIVE = "tep.tar.xz"
_FILES = [f"d{number:02}{part}.dat" for part in ("", "_te") for number in range(len(CLASSES))]
_BEFORE_THE_FAULT = 160  # rows of a test run
_FILE_BYTES = 2 * 1024**2  # the largest has 0.8 MB
_EXPECTED = f"give {_ARCHIVE}, a folder that holds it, or a folder of d00.dat to d21_te.dat"


def load_tennessee_eastman(path: Path, settings: WindowSettings) -> DataSet[Sample]:
    """The training and test runs, with the job's columns. Each sample is a whole run."""
    places = _places(settings.columns)
    contents = _contents(path)
    if missing := [name for name in _FILES if name not in contents]:
        raise BadInput(f"{path} lacks the Tennessee Eastman runs {some(missing)}: {_EXPECTED}")
    runs = [_run(path, name, contents[name])[places] for name in _FILES]
    train, test = runs[: len(CLASSES)], [run[:, _BEFORE_THE_FAULT:] for run in runs[len(CLASSES) :]]
    if (shortest := min(run.shape[1] for run in (*train, *test))) < settings.window:
        raise BadInput(f"the shortest run in {path} has {shortest} rows: lower learner.encoder.window")
    return DataSet(list(map(Sample.of, train, CLASSES)), test=list(map(Sample.of, test, CLASSES)))


def _places(columns: Sequence[str]) -> list[int]:
    for name in columns:
        if not matches(name, COLUMNS):
            raise BadInput(f"tennessee-eastman has no column {name!r}; {suggestion(name, COLUMNS)}")
    return [matches(name, COLUMNS)[0] for name in columns]


def _contents(path: Path) -> dict[str, bytes]:
    try:
        if path.is_file():
            return _unpacked(path)
        if (path / _ARCHIVE).is_file():
            return _unpacked(path / _ARCHIVE)
        files = [folder / name for folder in (path / "tep", path) for name in _FILES]
        return {file.name: file.read_bytes() for file in files if file.is_file() and file.stat().st_size < _FILE_BYTES}
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror or error}") from None


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses. It reads a long name whole, however long its header says that it is."""
        if not 0 <= self.size <= limits.ARCHIVE_BYTES - self.offset:
            raise BadInput(f"is past the limit of {limits.ARCHIVE_BYTES // 1024**2} MiB unpacked")
        return super()._proc_member(archive)  # type: ignore[misc]


def _unpacked(path: Path) -> dict[str, bytes]:
    """The runs, unpacked in memory: the data folder may be read-only, and no name in the archive becomes a path."""
    with path.open("rb") as file:
        try:
            with tarfile.open(fileobj=file, tarinfo=_Member) as archive:
                return _runs_in(archive)
        except Exception as error:  # each layer has its own errors, and tarfile passes on those of what it calls
            cause = error if isinstance(error, BadInput) else "is damaged or no tar archive"
            raise BadInput(f"cannot unpack {path}, which {cause}: {_EXPECTED}") from None


def _runs_in(archive: tarfile.TarFile) -> dict[str, bytes]:
    contents = {}
    for count, member in enumerate(archive, 1):
        if count > limits.ARCHIVE_MEMBERS:
            raise BadInput(f"is past the limit of {limits.ARCHIVE_MEMBERS:,} files")
        name = PurePosixPath(member.name).name
        wanted = name in _FILES and member.isfile() and 0 <= member.size < _FILE_BYTES
        if wanted and (file := archive.extractfile(member)):
            contents[name] = file.read()
    return contents


def _run(path: Path, name: str, content: bytes) -> Floats:
    try:
        table = np.array([line.split() for line in content.splitlines() if line.strip()], np.float64)
    except ValueError:
        table = np.empty(0)
    # d00.dat alone has a channel on each line.
    values = table if name == "d00.dat" and len(table) == len(COLUMNS) else table.T
    if values.ndim != 2 or len(values) != len(COLUMNS) or not np.isfinite(values).all():
        raise BadInput(f"{name} in {path} is not a table of {len(COLUMNS)} channels: use the published file")
    return values
