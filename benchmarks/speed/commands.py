"""How long the CLI takes to answer, from the start of its process to the end."""

import statistics
import subprocess
import timeit
from pathlib import Path

from benchmarks.speed.measuring import System
from benchmarks.speed.ours import PROTOFED, start_cloud, untrained_job


def measure(work: Path) -> dict[str, float]:
    with System(work) as system:
        start_cloud(system, work, untrained_job(1, 3))
        listing = _seconds("job", "list", f"--profile={work / 'cloud/admin.profile'}")
        return {"help_seconds": _seconds("--help"), "job_list_seconds": listing}


def _seconds(*arguments: str) -> float:
    return statistics.median(
        timeit.repeat(lambda: subprocess.check_output([*PROTOFED, *arguments]), number=1, repeat=9)
    )
