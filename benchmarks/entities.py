"""Scores an exported model on a file of annotations, through `protofed predict` and apart from the edges' scoring."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from edge_service.inputs.annotations.reading import read_annotations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--without", nargs="+", default=[], metavar="TYPE", help="leave these types out of the score")
    options = parser.parse_args()
    texts = read_annotations([options.annotations]).texts
    command = [sys.executable, "-m", "ops_cli", "predict", f"--model={options.model}", "--json", "--literal", "--"]
    results = json.loads(subprocess.check_output([*command, *(text.text for text in texts)]))
    labelled = {(n, e.start, e.end, e.type) for n, text in enumerate(texts) for e in text.entities}
    found = {(n, e["start"], e["end"], e["type"]) for n, result in enumerate(results) for e in result["entities"]}
    labelled, found = ({entity for entity in part if entity[-1] not in options.without} for part in (labelled, found))
    right = len(labelled & found)
    print(
        f"{len(texts)} texts, {len(labelled)} entities: f1 {2 * right / (len(labelled) + len(found)):.3f}, "
        f"precision {right / max(len(found), 1):.3f}, recall {right / len(labelled):.3f}"
    )


if __name__ == "__main__":
    main()
