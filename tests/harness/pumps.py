"""A standing job on recordings of unit noise about each class's levels, and what its operator does to it."""

import itertools
import json
import shutil

import numpy as np

from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.command import protofed
from tests.harness.recordings import write_recording

COLUMNS = ("pressure", "flow", "current")
LEARNER = {"name": "statistics", "encoder": {"name": "window-statistics", "columns": COLUMNS, "window": 40}}
KINDS = ("ok", "leak", "wear", "surge", "stall", "drift", "knock", "slip")
LEVELS = dict(zip(KINDS, itertools.product((10, 16), repeat=3), strict=True))
_numbers = itertools.count()


def record(folder, kind, count=4):
    """New recordings of 120 rows, which make five windows each. Returns their paths."""
    paths = []
    for number in itertools.islice(_numbers, count):
        values = np.random.default_rng(number).normal(size=(3, 120)) + np.array(LEVELS[kind])[:, None]
        paths.append(write_recording(folder / f"{number}.csv", values, COLUMNS))
    return paths


def teach(plant, kind, label=None, count=4):
    return record(plant.inbox / (label or kind), kind, count)


def recall(plant, kind):
    """Of 20 new recordings."""
    return sum(plant.client.classify(path).label == kind for path in record(plant.state.parent / "asked", kind, 20))


def update(cloud, **keys):
    job = json.loads(cloud.job().job_json) | keys
    return cloud.rpc.UpdateJob(pb.UpdateJobRequest(job_json=json.dumps(job)))


def back_up(kind, state):
    out = state.with_name(f"{state.name}-{next(_numbers)}.zip")
    protofed(kind, "backup", "--state", state, "--out", out)
    return out


def restore_cloud(cloud, backup):
    cloud.kill()
    shutil.rmtree(cloud.state)
    protofed("cloud", "restore", backup, "--state", cloud.state)
    cloud.restart()


def restore_edge(state, backup):
    """The plant's own files stay."""
    for path in state.iterdir():
        if path.name != "data":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    protofed("edge", "restore", backup, "--state", state)
