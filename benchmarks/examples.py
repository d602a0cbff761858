"""Runs the examples as a user would, and prints the rows of docs/results.md. Run nothing else beside it."""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Case:
    example: str
    data: str = ""
    overrides: tuple[str, ...] = ()


CASES = {
    "digits": Case("digits"),
    "digits-no-replay": Case("digits", overrides=("learner.replay=false",)),
    "steel-defects": Case("steel-defects", "neu"),
}


def measure(case: Case, seed: int, data: Path, out: Path) -> tuple[dict[str, float], float]:
    """The final metrics, and the seconds from typing the command to its exit."""
    command = [sys.executable, "-m", "ops_cli", "run", case.example, f"--out={out}", "--overwrite", "--json"]
    command += [f"--set={override}" for override in (f"seed={seed}", *case.overrides)]
    command += [f"--data={data / case.data}"] if case.data else []
    started = time.monotonic()
    summary = json.loads(subprocess.check_output(command))
    return summary["metrics"], time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    options = parser.parse_args()
    for name in options.cases:
        for seed in options.seeds:
            metrics, seconds = measure(CASES[name], seed, options.data, options.out / f"{name}-{seed}")
            figures = ", ".join(f"{metric} {value:.3f}" for metric, value in metrics.items())
            print(f"{name}, seed {seed}: {seconds:.0f} s, {figures}", flush=True)


if __name__ == "__main__":
    main()
