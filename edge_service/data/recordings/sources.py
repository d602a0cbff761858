"""Loads the recordings that a scenario names, as windows."""

import logging
from pathlib import Path

from edge_service.data import folders, splits
from edge_service.data.recordings import tennessee_eastman
from edge_service.data.recordings.parts import RecordingSample, into_windows
from edge_service.data.recordings.reading import RECORDING_SUFFIXES, read_recording
from edge_service.data.recordings.windows import cut_windows
from edge_service.data.samples import DataSet, Sample
from shared.errors import BadInput
from shared.job.encoders import WindowSettings
from shared.job.scenarios import ImageScenario

log = logging.getLogger(__name__)

RECORDINGS = folders.Kind("recording", RECORDING_SUFFIXES, "leak/001.csv")


def load(scenario: ImageScenario, settings: WindowSettings, folder: Path) -> list[DataSet[Sample]]:
    """One data set or, for the source `sites`, one for each share. Each is in its final parts."""
    if scenario.source == "tennessee-eastman":
        recordings = [tennessee_eastman.load(folder, settings)]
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
