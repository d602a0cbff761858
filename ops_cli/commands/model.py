"""`protofed model`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from ops_cli.client import ENDED, connect
from ops_cli.display import figures
from ops_cli.display.documents import job_document, version_document
from ops_cli.display.outcome import serving
from ops_cli.display.terminal import print_json, print_table, say
from ops_cli.options import AsJson, CloudAddress, JobName, ProfileFile
from shared import limits
from shared.errors import BadInput
from shared.wire.channel import CALL_SECONDS
from shared.wire.v1 import ops_pb2 as pb

app = typer.Typer(name="model", help="List, promote, export and import versions.")


@app.command("list")
def list_(job: JobName, profile: ProfileFile = None, cloud: CloudAddress = None, as_json: AsJson = False) -> None:
    """List a job's sealed versions."""
    with connect(profile, cloud) as client:
        versions = client.rpc.ListVersions(pb.ListVersionsRequest(job=job), timeout=CALL_SECONDS).versions
    if as_json:
        print_json([version_document(version) for version in versions])
        return
    rows = [
        {
            "VERSION": v.number,
            "SHA-256": v.model_sha256[:12],
            "CLASSES": v.classes,
            "SCORES": figures.scores(v.metrics),
            "NOTE": "served" if v.promoted else v.held_back and f"held back: {v.held_back}",
        }
        for v in versions
    ]
    print_table(rows, f"{job} has no sealed version yet.")


@app.command()
def promote(
    job: JobName,
    version: Annotated[str, typer.Argument(metavar="VERSION", help="A number to pin; auto to lift the pin; or none.")],
    profile: ProfileFile = None,
    cloud: CloudAddress = None,
    as_json: AsJson = False,
) -> None:
    """Choose the version that the edges serve. It stays until you lift the pin."""
    words = {"auto": None, "none": 0}
    if version.lower() not in words and not re.fullmatch("[1-9][0-9]{0,8}", version):
        raise BadInput(f"{version[:40]!r} is no version: give a number from `model list`, auto or none")
    request = pb.PromoteVersionRequest(job=job, version=int(version) if version.isdecimal() else words[version.lower()])
    with connect(profile, cloud) as client:
        promoted = client.rpc.PromoteVersion(request, timeout=CALL_SECONDS).job
    if as_json:
        print_json(job_document(promoted))
        return
    say(f"The edges of {job} serve {serving(promoted)}.")
    if promoted.pinned and promoted.state not in ENDED:
        say(f"No new version replaces it until: protofed model promote {job} auto")


@app.command()
def export(
    job: JobName,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    version: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=limits.ROUNDS,
            metavar="N",
            help="By default the served one of a standing job, or else the latest.",
        ),
    ] = None,
    profile: ProfileFile = None,
    cloud: CloudAddress = None,
    as_json: AsJson = False,
) -> None:
    """Write a sealed version as a folder that `predict --model` can use, with a model card."""
    with connect(profile, cloud) as client:
        number = client.export(job, out, version)
        versions = client.rpc.ListVersions(pb.ListVersionsRequest(job=job), timeout=CALL_SECONDS).versions
    for held in (v for v in versions if v.number == number and v.held_back and not v.promoted):
        say(f"warning: the gate has held version {number} back: {held.held_back}", "yellow")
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
