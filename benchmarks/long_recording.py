"""Memory and CPU time for one long recording of 8 channels at 25 kHz: python -m benchmarks.long_recording"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import h5py
import nptdms
import numpy as np
import psutil
import pyarrow as pa
import scipy.io
import soundfile
from pyarrow import parquet

from edge_service.inputs.base import Floats

RATE = 25_000
COLUMNS = [str(number) for number in range(1, 9)]
FORMATS = ("wav", "flac", "npy", "npz", "mat", "v73.mat", "tdms", "parquet")
STEPS = ("check", "run", "predict", "inbox")


def write(path: Path, kind: str, values: Floats) -> None:
    """`values` are [row, channel]. All but sound are stored as float64, and Parquet has timestamps too."""
    path.parent.mkdir(parents=True)
    named = {name: values[:, place] for place, name in enumerate(COLUMNS)}
    if kind in ("wav", "flac"):
        soundfile.write(path, values, RATE, "PCM_24")
    elif kind == "npy":
        np.save(path, values)
    elif kind == "npz":
        np.savez(path, values=values, fs=RATE)
    elif kind == "mat":
        scipy.io.savemat(path, {"values": values, "fs": RATE})
    elif kind == "v73.mat":
        with h5py.File(path, "w", userblock_size=512) as content:
            content["values"], content["fs"] = values.T, [[RATE]]
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    elif kind == "tdms":
        with nptdms.TdmsWriter(path) as writer:
            for start in range(0, len(values), RATE):
                second = {name: column[start : start + RATE].copy() for name, column in named.items()}
                step = {"wf_increment": 1 / RATE}
                writer.write_segment([nptdms.ChannelObject("rig", name, own, step) for name, own in second.items()])
    else:
        times = np.datetime64("2026-03-01") + np.arange(len(values)) * np.timedelta64(10**6 // RATE, "us")
        parquet.write_table(pa.table({"time": times, **named}), path)


def measure(*arguments: object) -> dict[str, float]:
    """Of Python with these arguments, and all its child processes, which are looked at every 20 ms."""
    seconds, largest, together = {}, 0, 0
    with psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as parent:
        while parent.poll() is None:
            with suppress(psutil.Error, OSError, TypeError):  # one has just ended
                family = [parent, *parent.children(recursive=True)]
                for process in family:
                    seconds[process.pid] = sum(process.cpu_times()[:2])
                    peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                    largest = max([largest, *(1024 * int(kib) for kib in peak)])
                together = max(together, sum(process.memory_info().rss for process in family))
            time.sleep(0.02)
    if parent.returncode:
        sys.exit(f"failed: {arguments}")
    return {"cpu_s": round(sum(seconds.values()), 1), "largest_mb": largest // 10**6, "together_mb": together // 10**6}


def teach_inbox(work: Path) -> None:
    """An edge's part in a standing job, until every window is taught."""
    import torch

    from edge_service.hardware import Host
    from edge_service.learners.seam import Model, State, Turn, build_learner
    from edge_service.tasks.inbox import Inbox
    from protofed import allocator
    from protofed.job.spec import JobSpec

    allocator.keep_freed_blocks(megabytes=512)
    scenario = {"source": "inbox", "settle_seconds": 0}
    job = JobSpec.check(json.loads((work / "job.yaml").read_text()) | {"scenario": scenario})
    learner, state, done = build_learner(job, Host(torch.device("cpu"))), State(), 0
    with closing(Inbox(work, work / "data", job, learner)) as inbox:
        inbox.look()
        while inbox.tasks.news() is not None:
            turn = Turn(done + 1, np.random.default_rng(0), lambda _: None)
            state = learner.train(Model(0, {}, {}), state, inbox.tasks.task(done), turn).state
            inbox.tasks.settle(done := done + 1, done)
            inbox.look()
    assert len(state.notes["counts"]) == 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS, help="predict needs run")
    parser.add_argument("--minutes", nargs="+", type=float, default=[1, 10])
    parser.add_argument("--window", type=int, default=2048)
    parser.add_argument("--teach-inbox", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.teach_inbox:
        teach_inbox(given.teach_inbox)
        return
    encoder = {"name": "window-statistics", "columns": COLUMNS, "window": given.window}
    job = {"name": "long", "rounds": 1, "scenario": {"source": "folder", "shares": 1, "samples_per_class": "all"}}
    for kind, minutes in ((kind, minutes) for kind in given.formats for minutes in given.minutes):
        with tempfile.TemporaryDirectory() as folder:
            work, random = Path(folder), np.random.default_rng(0)
            data, job_file, long = work / "data", work / "job.yaml", work / f"data/steady/long.{kind}"
            job_file.write_text(json.dumps(job | {"learner": {"name": "statistics", "encoder": encoder}}))
            write(long, kind, random.normal(0, 0.05, (int(minutes * 60 * RATE), 8)))
            write(data / f"rattle/short.{kind}", kind, random.normal(0, 0.1, (2 * RATE, 8)))
            commands = {
                "check": ["-m", "ops_cli", "data", "check", data, "--job", job_file],
                "run": ["-m", "ops_cli", "run", job_file, "--data", data, "--out", work / "out"],
                "predict": ["-m", "ops_cli", "predict", "--model", work / "out/model", long],
                "inbox": ["-m", __spec__.name, "--teach-inbox", work],
            }
            for step in given.steps:
                print(
                    json.dumps({"format": kind, "minutes": minutes, "step": step, **measure(*commands[step])}),
                    flush=True,
                )


if __name__ == "__main__":
    main()
