"""Loads the recordings that a scenario names, as windows for training and for scoring."""

import logging
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from edge_service.inputs import folders, splits
from edge_service.inputs.base import DataSet, Sample, by_class
from edge_service.inputs.columns import Floats
from edge_service.inputs.recordings import RECORDING_SUFFIXES, cut_windows, read_recording, stretches, window_starts
from edge_service.inputs.tables import matches
from protofed import limits
from protofed.errors import BadInput, suggestion
from protofed.job.encoders import WindowSettings
from protofed.job.scenarios import ImageScenario
from protofed.names import some

log = logging.getLogger(__name__)

# Sets whole recordings, or their ends, apart, and only then cuts windows: neighbouring windows share rows.


@dataclass(frozen=True)
class RecordingSample(Sample):
    """A recording, or some of its rows. `source` has no glitches, and the key is the hash of the values with them.

    So what counts as a glitch decides neither which samples are held out nor a running job's `data_sha256`.
    """

    with_glitches: Floats | None = field(default=None, compare=False)
    name: str = field(default="", compare=False)

    @property
    def where(self) -> str:
        return self.name or super().where


def into_windows(recordings: DataSet[Sample], scenario: ImageScenario, settings: WindowSettings) -> DataSet[Sample]:
    """Each given sample is a whole recording. The result is in its final parts, as `splits.divide` gives them."""
    data = splits.divide(recordings, scenario, partial(_hold_out, window=settings.window))

    def cut(part: Sequence[Sample]) -> list[Sample]:
        return [
            _rows(recording, slice(start, start + settings.window))
            for recording in part
            for start in window_starts(_values(recording), settings)
        ]

    return DataSet(cut(data.train), test=cut(data.test), thresholds=cut(data.thresholds))


def _hold_out(recordings: Sequence[Sample], fraction: float, window: int) -> tuple[list[Sample], list[Sample]]:
    """By recording where a class has enough of them, as that is the harder test, and otherwise by time."""
    kept, held_out = [], []
    for members in by_class(recordings).values():
        cuts = [_cut(_values(member), fraction, window) for member in members]
        if round(len(members) * fraction) >= 1 < len(members) or not any(cuts):
            rest, chosen = splits.by_content(members, fraction)
            kept += rest
            held_out += chosen
            continue
        for member, cut in zip(members, cuts, strict=True):
            kept.append(_rows(member, slice(cut)) if cut else member)
            if cut:
                held_out.append(_rows(member, slice(cut, None)))
    return kept, held_out


def _cut(values: Floats, fraction: float, window: int) -> int | None:
    """The row that leaves about `fraction` after it, and a window on either side. None if there is no such row."""
    rows = [row for start, end in stretches(values) if end - start >= window for row in range(start, end)]
    if len(rows) < 2 * window:
        return None
    return rows[-min(max(round(len(rows) * fraction), window), len(rows) - window)]


def _rows(recording: Sample, rows: slice) -> Sample:
    values = _values(recording)[:, rows]
    if not isinstance(recording, RecordingSample) or recording.with_glitches is None:
        return Sample.of(values, recording.label)
    with_glitches = recording.with_glitches[:, rows]
    return RecordingSample(Sample.of(with_glitches, "").key, recording.label, values, with_glitches=with_glitches)


def _values(recording: Sample) -> Floats:
    assert isinstance(recording.source, np.ndarray)
    return recording.source


# Reads the Braatz group's runs of the Tennessee Eastman process.

COLUMNS = (*(f"xmeas_{number}" for number in range(1, 42)), *(f"xmv_{number}" for number in range(1, 12)))
CLASSES = ("normal", *(f"fault-{number:02}" for number in range(1, 22)))
_ARCHIVE = "tep.tar.xz"
_FILES = [f"d{number:02}{part}.dat" for part in ("", "_te") for number in range(len(CLASSES))]
_BEFORE_THE_FAULT = 160  # rows of a test run
_FILE_BYTES = 2 * 1024**2  # the largest has 0.8 MB
_EXPECTED = f"give {_ARCHIVE}, a folder that holds it, or a folder of d00.dat to d21_te.dat"


def load_tennessee_eastman(path: Path, settings: WindowSettings) -> DataSet[Sample]:
    """Each sample is a whole run."""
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
    """In memory: the data folder may be read-only, and no name in the archive becomes a path."""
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


# Loads the recordings that a scenario names, as windows.

RECORDINGS = folders.Kind("recording", RECORDING_SUFFIXES, "leak/001.csv")


def load_recordings(scenario: ImageScenario, settings: WindowSettings, folder: Path) -> list[DataSet[Sample]]:
    """One data set or, for the source `sites`, one for each share. Each is in its final parts."""
    if scenario.source == "tennessee-eastman":
        recordings = [load_tennessee_eastman(folder, settings)]
    else:
        recordings = [_read(layout, settings) for layout in folders.scan_shares(folder, scenario, RECORDINGS)]
    return [into_windows(data, scenario, settings) for data in splits.without_copies(recordings)]


def _read(layout: folders.Layout, settings: WindowSettings) -> DataSet[Sample]:
    skipped: list[BadInput] = []

    def read(classes: folders.ClassFiles) -> list[Sample]:
        recordings: list[Sample] = []
        for label, path in ((label, path) for label, paths in classes.items() for path in paths):
            try:
                recording = read_recording(path, settings.columns)
                cut_windows(path, recording, settings)
            except BadInput as error:
                skipped.append(error)
                continue
            if recording.impossible:
                log.warning("%s: %s", path, recording.impossible_note)
            key = Sample.of(recording.with_glitches, label).key
            with_glitches = None if recording.with_glitches is recording.values else recording.with_glitches
            recordings.append(
                RecordingSample(key, label, recording.values, with_glitches=with_glitches, name=str(path))
            )
        return recordings

    if not (train := read(layout.train)):
        raise BadInput(f"none of the training recordings in {layout.folder} can be used: {skipped[0]}")
    data = DataSet(train, read(layout.validation), read(layout.test))
    for error in skipped:
        log.warning("%s; skipped", error)
    return data
