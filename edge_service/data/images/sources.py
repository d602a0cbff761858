"""Loads the data set that a scenario names."""

import contextlib
import fcntl
import io
import logging
import os
from http.client import HTTPException
from pathlib import Path

import numpy as np

from edge_service.data import folders
from edge_service.data.samples import DataSet, Sample
from shared.errors import BadInput
from shared.job.scenarios import ImageScenario

log = logging.getLogger(__name__)


def load(scenario: ImageScenario, folder: Path) -> list[DataSet[Sample]]:
    """One data set or, for the source `sites`, one for each share."""
    if scenario.source == "digits":
        return [_digits()]
    if scenario.source == "cifar10" and not (folder.is_dir() and folders.has_splits(folder)):
        return [_cifar10(folder)]
    layouts = folders.scan_shares(folder, scenario, folders.IMAGES)
    return [DataSet(_read(layout.train), _read(layout.validation), _read(layout.test)) for layout in layouts]


def _read(classes: folders.ClassFiles) -> list[Sample]:
    samples = []
    for label, paths in classes.items():
        for path in paths:
            try:
                samples.append(Sample.of(path, label))
            except OSError as error:
                log.warning("cannot read the image %s: %s; skipped", path, error.strerror)
    return samples


def _digits() -> DataSet[Sample]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images * (255 / 16)).round().astype(np.uint8)
    return DataSet([Sample.of(image, str(label)) for image, label in zip(images, digits.target, strict=True)])


def _cifar10(folder: Path) -> DataSet[Sample]:
    """torchvision downloads it once, and unpickles only files that match its built-in checksums."""
    from torchvision.datasets import CIFAR10

    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)  # edges that share the folder must not all download into it
            with contextlib.redirect_stderr(io.StringIO()):
                parts = [CIFAR10(folder, train=train, download=True) for train in (True, False)]
        finally:
            os.close(descriptor)
    except (OSError, RuntimeError, HTTPException) as error:
        raise BadInput(
            f"cannot download CIFAR-10 into {folder} ({error}): put cifar-10-python.tar.gz there, or train/ and test/"
        ) from None
    train, test = (
        [Sample.of(image, part.classes[label]) for image, label in zip(part.data, part.targets, strict=True)]
        for part in parts
    )
    return DataSet(train, test=test)
