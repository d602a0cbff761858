"""Chooses the settings of examples/tennessee-eastman.yaml on the training runs alone, and prints the search.

Each fifth of every run, by time, is scored in turn, by a classifier that has seen none of its rows.
"""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge_service.encoders.windows import window_statistics
from edge_service.inputs.base import Floats
from edge_service.inputs.tennessee_eastman import COLUMNS, load_tennessee_eastman
from protofed.job.encoders import WindowSettings

FOLDS = 5
WINDOWS = (10, 20, 30, 40, 50, 60)
STRIDES = (2, 5, 10)
SHRINKAGES = (0.0001, 0.001, 0.01, 0.1)
TOLERANCE = 1.0  # points of accuracy that a shorter window may cost, since it notices a fault sooner


def features(run: Floats, window: int) -> Floats:
    """Of the window that starts at each row."""
    return np.array([window_statistics(run[:, row : row + window]) for row in range(run.shape[1] - window + 1)])


def fold(windows: Floats, window: int, stride: int, number: int) -> tuple[Floats, Floats]:
    """The windows to train on, and those to score: all that fit in the fold, so that the strides compare."""
    rows = len(windows) + window - 1
    start, end = rows * number // FOLDS, rows * (number + 1) // FOLDS
    before, after = windows[: max(start - window + 1, 0) : stride], windows[end::stride]
    return np.concatenate([before, after]), windows[start : end - window + 1]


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
    runs = load_tennessee_eastman(parser.parse_args().data, WindowSettings(columns=COLUMNS)).train
    classes = {window: [features(np.asarray(run.source), window) for run in runs] for window in WINDOWS}
    scores: dict[tuple[int, int, float], float] = {}
    print("window  stride  " + "  ".join(f"{shrinkage:>6}" for shrinkage in SHRINKAGES))
    for window, stride in itertools.product(WINDOWS, STRIDES):
        folds = [[fold(windows, window, stride, number) for windows in classes[window]] for number in range(FOLDS)]
        for shrinkage in SHRINKAGES:
            by_fold = [accuracy([p[0] for p in parts], [p[1] for p in parts], shrinkage) for parts in folds]
            scores[window, stride, shrinkage] = float(np.mean(by_fold))
        print(f"{window:6}  {stride:6}  " + "  ".join(f"{scores[window, stride, value]:6.1f}" for value in SHRINKAGES))
    best = max(scores.values())
    chosen = min((key for key in scores if scores[key] >= best - TOLERANCE), key=lambda key: (key[0], -scores[key]))
    print("chosen: window {}, stride {}, shrinkage {}".format(*chosen))
    print(f"cross-validated accuracy {scores[chosen]:.1f}; the best is {best:.1f}")


if __name__ == "__main__":
    main()
