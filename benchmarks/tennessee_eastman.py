"""Chooses the settings of examples/tennessee-eastman.yaml on the training runs alone, and prints the search."""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_service.data.recordings import tennessee_eastman
from edge_service.data.recordings.numbers import Floats
from edge_service.data.recordings.parts import into_windows
from edge_service.data.samples import Sample, by_class
from edge_service.encoders.windows.features import window_statistics
from shared.job.encoders import WindowSettings
from shared.job.scenarios import ImageScenario

WINDOWS = (10, 20, 30, 40, 50, 60)
STRIDES = (2, 5, 10)
THRESHOLD_FRACTIONS = (0.1, 0.15, 0.2)
SHRINKAGES = (0.0001, 0.001, 0.01, 0.1)
TOLERANCE = 1.0  # points of accuracy that a shorter window may cost, since it notices a fault sooner


def features(samples: Sequence[Sample]) -> list[Floats]:
    """One matrix for each class."""
    return [np.array([window_statistics(np.asarray(s.source)) for s in part]) for part in by_class(samples).values()]


def accuracy(train: Sequence[Floats], scored: Sequence[Floats], shrinkage: float) -> float:
    """Of the nearest class by Mahalanobis distance, under the shrunk pooled covariance, in per cent."""
    means = np.array([part.mean(axis=0) for part in train])
    centred = np.concatenate([part - mean for part, mean in zip(train, means, strict=True)])
    covariance = centred.T @ centred / len(centred)
    shrunk = (1 - shrinkage) * covariance + shrinkage * np.diag(np.diag(covariance))
    whiten = np.linalg.inv(np.linalg.cholesky(shrunk)).T
    answers = [np.linalg.norm((part @ whiten)[:, None] - means @ whiten, axis=2).argmin(axis=1) for part in scored]
    return 100 * float(np.concatenate([answer == label for label, answer in enumerate(answers)]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="tep.tar.xz, or a folder of the .dat files")
    columns = tennessee_eastman.COLUMNS
    runs = tennessee_eastman.load(parser.parse_args().data, WindowSettings(columns=columns))
    scores: dict[tuple[int, int, float, float], float] = {}
    print("window  stride  threshold_fraction  " + "  ".join(f"{shrinkage:>6}" for shrinkage in SHRINKAGES))
    for window, fraction in itertools.product(WINDOWS, THRESHOLD_FRACTIONS):
        scenario = ImageScenario(score_on="validation", threshold_fraction=fraction)
        # Every stride is scored on all the windows of the same rows, so that their figures compare.
        every = into_windows(runs, scenario, WindowSettings(columns=columns, window=window, stride=1))
        scored = features(every.test)
        for stride in STRIDES:
            data = into_windows(runs, scenario, WindowSettings(columns=columns, window=window, stride=stride))
            if min(map(len, by_class(data.thresholds).values())) < 2:
                continue  # one window has no spread, so nothing could be flagged as unknown
            train = features(data.train)
            row = {(window, stride, fraction, value): accuracy(train, scored, value) for value in SHRINKAGES}
            print(f"{window:6}  {stride:6}  {fraction:18}  " + "  ".join(f"{score:6.1f}" for score in row.values()))
            scores |= row
    best = max(scores.values())
    chosen = min((key for key in scores if scores[key] >= best - TOLERANCE), key=lambda key: (key[0], -scores[key]))
    print("chosen: window {}, stride {}, threshold_fraction {}, shrinkage {}".format(*chosen))
    print(f"validation accuracy {scores[chosen]:.1f}; the best is {best:.1f}")


if __name__ == "__main__":
    main()
