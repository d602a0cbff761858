"""`protofed round`."""

from typing import Annotated

import typer

from ops_cli.client import connect
from ops_cli.display import figures
from ops_cli.display.documents import round_document
from ops_cli.display.terminal import print_fields, print_json, print_table
from ops_cli.options import AsJson, CloudAddress, JobName, ProfileFile
from shared import limits

app = typer.Typer(name="round", help="Look into a round.")


@app.command()
def show(
    job: JobName,
    number: Annotated[int, typer.Argument(metavar="N", min=1, max=limits.ROUNDS, help="The round, from 1.")],
    profile: ProfileFile = None,
    cloud: CloudAddress = None,
    as_json: AsJson = False,
) -> None:
    """Show each edge's part in a round, and who was missing. --json adds the prototypes behind the weights."""
    with connect(profile, cloud) as client:
        completed = client.round(job, number)
    document = round_document(completed)
    if as_json:
        print_json(document)
        return
    print_fields(
        {
            "round": number,
            "scores": figures.scores(completed.metrics),
            "stale": ", ".join(completed.stale_classes),
            "model_sha256": completed.model_sha256,
        }
    )
    print()
    print_table(
        [
            {
                "EDGE": edge["name"],
                "SAMPLES": edge["samples"],
                "CLASSES": edge.get("classes", "-"),
                "WEIGHT": _figure(edge["weight"]),
                "LOCAL CREDIBILITY": _figure(edge["local_credibility"]),
                "GLOBAL CREDIBILITY": _figure(edge["global_credibility"]),
            }
            for edge in document["edges"]
        ]
    )
    if absent := document["absent"]:
        print()
        print_table(
            [{"WITHOUT": a["name"], "WHEN": a["phase"], "WHY": a["kind"], "REASON": a["reason"] or ""} for a in absent]
        )


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
