"""Time and memory of `protofed records`, for some orders and ten times as many: python -m benchmarks.records MODEL"""

import argparse
import csv
import datetime
import json
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.long_recording import measure

HEADINGS = ["Order", "Date", "Asset", "Description", "Cost"]
SUFFIXES = ("csv", "xlsx", "graphml", "html")

# Each part, with its usual cost and its faults. The first of either are the commonest.
_PARTS = {
    "hydraulic hose": (400, "leaking, blown, worn"),
    "work light": (90, "not working, broken, loose"),
    "water pump": (2600, "leaking, noisy, seized"),
    "fan belt": (150, "worn, broken, loose"),
    "boom cylinder": (9000, "leaking, cracked"),
    "alternator": (1400, "not charging, noisy"),
    "radiator": (3800, "blocked, leaking, cracked"),
    "gearbox": (21000, "noisy, leaking, overheating"),
    "drive motor": (7500, "overheating, seized"),
    "handrail": (300, "bent, cracked, loose"),
    "fuel filter": (60, "blocked, leaking"),
    "pressure sensor": (350, "faulty, broken"),
}
_SHAPES = ("{part} {fault}", "{action} {fault} {part}", "{part} {fault}, {action} {other}", "{action} {part}")


def made_up_orders(count: int, seed: int = 0) -> Iterator[list[str]]:
    draw = random.Random(seed)

    def one_of(choices: Sequence[str]) -> str:
        return draw.choices(choices, [1 / (rank + 2) for rank in range(len(choices))])[0]

    for number in range(count):
        cost, faults = _PARTS[part := one_of(list(_PARTS))]
        words = {"part": part, "fault": one_of(faults.split(", ")), "action": one_of(["replace", "repair", "inspect"])}
        text = one_of(_SHAPES).format(**words, other=one_of(["seal", "bearing", "bracket"]))
        date = datetime.date(2023, 1, 1) + datetime.timedelta(draw.randrange(3 * 365))
        asset = one_of([f"EX-{machine:02}" for machine in range(1, 9)])
        yield [f"WO{number:07}", str(date), asset, text, f"{cost * draw.lognormvariate(0, 0.5):.2f}"]


def write_export(path: Path, rows: Sequence[Sequence[str]], headings: Sequence[str], column: int, count: int) -> None:
    """`count` orders, going round `rows`. Each text ends in its own number, or the model would be asked only once."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(headings)
        for number in range(count):
            row = list(rows[number % len(rows)])
            row[column] += f" {100_000 + number}"
            writer.writerow(row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --device, go to the command.")
    parser.add_argument("model", type=Path, help="an exported model of texts")
    parser.add_argument("--export", type=Path, help="a CSV file in UTF-8, in place of made-up orders")
    parser.add_argument("--column", default="Description")
    parser.add_argument("--orders", nargs="+", type=int, default=[5485, 54850])
    given, options = parser.parse_known_args()
    if given.export:
        with given.export.open(newline="", encoding="utf-8-sig") as file:
            headings, *rows = csv.reader(file)
    else:
        headings, rows = HEADINGS, list(made_up_orders(max(given.orders)))
    first = 0.0
    for count in given.orders:
        with tempfile.TemporaryDirectory() as folder:
            export, outs = Path(folder, "orders.csv"), {kind: Path(folder, f"records.{kind}") for kind in SUFFIXES}
            write_export(export, rows, headings, headings.index(given.column), count)
            command = ["records", "--model", given.model, export, "--column", given.column, *options]
            start = time.monotonic()
            used = measure("-m", "ops_cli", *command, *(f"--out={out}" for out in outs.values()))
            seconds = time.monotonic() - start
            first = first or seconds
            sizes = {f"{kind}_mb": round(out.stat().st_size / 10**6, 1) for kind, out in outs.items()}
            times = {"seconds": round(seconds, 1), "times_the_first": round(seconds / first, 1)}
            print(json.dumps({"orders": count, **times, **used, **sizes}), flush=True)


if __name__ == "__main__":
    main()
