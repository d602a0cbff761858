"""A CIFAR-10 round at a real edge, from one version to the next, and the same round in plain PyTorch."""

import sys
from pathlib import Path

import joblib

from benchmarks.speed.measuring import Cost, System
from benchmarks.speed.ours import ROUND_ENDED, start_cloud, start_edge
from benchmarks.speed.pictures import write_pictures
from edge_service.hardware import choose_device
from protofed.job.spec import read_job

_THREADS = joblib.cpu_count()


def edge(work: Path, rounds: int, *overrides: str) -> Cost:
    job = read_job(
        Path("examples/cifar10.yaml"), ["scenario.source=folder", "scenario.shares=1", "scoring.every=500", *overrides]
    )
    write_pictures(work / "edge/data" / job.data_set, 12_500)
    with System(work) as system:
        start_edge(system, work / "edge", start_cloud(system, work, job), ["--threads", _THREADS])
        return system.measure(ROUND_ENDED, rounds)


def plain(work: Path, rounds: int) -> Cost:
    with System(work) as system:
        system.start(sys.executable, Path(__file__).with_name("plain.py"), choose_device("auto"), _THREADS, heard=True)
        return system.measure("round ended", rounds)
