"""The first look at a full inbox, which reads every file, and a look at which nothing has changed."""

import statistics
import time
import timeit
from contextlib import closing
from pathlib import Path

import torch

from benchmarks.speed.pictures import write_pictures
from edge_service.hardware import Host
from edge_service.learners.seam import build_learner
from edge_service.tasks.inbox import Inbox
from protofed.job.spec import JobSpec

_JOB = {"name": "bench", "rounds": 1, "scenario": {"source": "inbox", "settle_seconds": 0}, "learner": "prototypes"}


def measure(work: Path, files: int) -> dict[str, float]:
    job = JobSpec.check(_JOB)
    write_pictures(work / "inbox", files)
    with closing(Inbox(work, work / "inbox", job, build_learner(job, Host(torch.device("cpu"))))) as inbox:
        first = timeit.timeit(inbox.look, number=1)
        idle = statistics.median(timeit.repeat(inbox.look, timer=time.process_time, number=1, repeat=9))
        return {"first_scan_seconds": first, "idle_scan_seconds": idle, "idle_cores": idle / inbox.pause_seconds}
