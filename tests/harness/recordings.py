"""Small recordings in class folders, which either encoder of windows tells apart at once."""

import numpy as np

from edge_service.inputs.readings import read_recordings

CLASSES = ("steady", "rattle", "leak")
KINDS = (*CLASSES, "overheat")
COLUMNS = ("temperature", "pressure", "vibration")


def signal(kind, random, rows=120):
    """As float64[column, row], in units that are far apart."""
    values = random.normal(size=(3, rows))
    assert kind in KINDS
    if kind == "rattle":
        values[2] *= 8
    elif kind == "leak":
        values[1] -= 6
    elif kind == "overheat":
        values[0] += 6
    return values * [[0.5], [2000], [0.001]] + [[80], [600_000], [0]]


def write_recording(path, values, columns=COLUMNS):
    """A CSV file with a time column. Row 1 holds the headings."""
    times = np.datetime64("2026-03-01T08:00:00") + np.arange(values.shape[1])
    lines = [",".join([str(time), *map(repr, row)]) for time, row in zip(times, values.T.tolist(), strict=True)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([",".join(["time", *columns]), *lines, ""]))
    return path


def write_recordings(folder, classes=CLASSES, count=3, rows=120, seed=0):
    for name in classes:
        random = np.random.default_rng([seed, KINDS.index(name)])
        for number in range(count):
            write_recording(folder / name / f"{number}.csv", signal(name, random, rows))
    return folder


def read_recording(*arguments):
    """Of a file that holds one machine."""
    (recording,) = read_recordings(*arguments)
    return recording
