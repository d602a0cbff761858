"""`protofed model`."""

from pathlib import Path
from typing import Annotated

import typer

from ops_cli.client import connect
from ops_cli.display import figures
from ops_cli.display.documents import job_document, version_document
from ops_cli.display.terminal import print_json, print_table, say
from ops_cli.options import AsJson, CloudAddress, JobName, ProfileFile
from shared import limits
from shared.wire.channel import CALL_SECONDS
from shared.wire.v1 import ops_pb2 as pb

app = typer.Typer(name="model", help="List, export and import versions.")


@app.command("list")
def list_(job: JobName, profile: ProfileFile = None, cloud: CloudAddress = None, as_json: AsJson = False) -> None:
    """List a job's sealed versions."""
    with connect(profile, cloud) as client:
        versions = client.rpc.ListVersions(pb.ListVersionsRequest(job=job), timeout=CALL_SECONDS).versions
    if as_json:
        print_json([version_document(version) for version in versions])
        return
    rows = [
        {"VERSION": v.number, "SHA-256": v.model_sha256[:12], "CLASSES": v.classes, "SCORES": figures.scores(v.metrics)}
        for v in versions
    ]
    print_table(rows, f"{job} has no sealed version yet.")


@app.command()
def export(
    job: JobName,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    version: Annotated[
        int | None, typer.Option(min=1, max=limits.ROUNDS, metavar="N", help="By default the latest.")
    ] = None,
    profile: ProfileFile = None,
    cloud: CloudAddress = None,
    as_json: AsJson = False,
) -> None:
    """Write a sealed version as a folder that `predict --model` can use."""
    with connect(profile, cloud) as client:
        number = client.export(job, out, version)
    if as_json:
        print_json({"job": job, "version": number, "path": str(out)})
    else:
        say(f"Wrote version {number} of {job} to {out}")


@app.command("import")
def import_(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder from `run` or `model export`.")],
    name: Annotated[str | None, typer.Option("--name", metavar="JOB", help="By default its own job's name.")] = None,
    profile: ProfileFile = None,
    cloud: CloudAddress = None,
    as_json: AsJson = False,
) -> None:
    """Hand the cloud a model, as a finished job that others can name in start_from."""
    from shared.model.exported import ExportedModel

    exported = ExportedModel.read(folder)
    with connect(profile, cloud) as client:
        job = client.import_(exported, name or exported.job.name)
    if as_json:
        print_json(job_document(job))
    else:
        say(f"Imported. A job starts from it with: --set start_from={job.name}")
