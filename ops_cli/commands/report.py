"""`protofed report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ops_cli.display.terminal import print_json, say
from ops_cli.options import AsJson, CloudAddress, ProfileFile
from shared import disk
from shared.errors import BadInput


def report(
    subject: Annotated[
        str, typer.Argument(metavar="RUN_OR_JOB", help="A run's or a comparison's folder, or a job's name at a cloud.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="Where to write it. - is standard output.")],
    profile: ProfileFile = None,
    cloud: CloudAddress = None,
    as_json: AsJson = False,
) -> None:
    """Write a run's, a job's or a comparison's charts to one self-contained HTML file."""
    from cloud_service.reports.page import report_page
    from ops_cli.reporting.sources import gather

    piped = str(out) == "-"
    if piped and as_json:
        raise BadInput("--out - and --json both want standard output: drop one")
    if not piped and (out.is_dir() or out.suffix.lower() not in (".html", ".htm")):
        raise BadInput(f"--out {out} is not an HTML file's name: try report.html")  # so it replaces no result either
    found = gather(subject, profile, cloud)
    content = report_page(found.name, found.model_dump(mode="json")).content
    if found.lacking:
        say(found.lacking, "yellow")
    if piped:
        sys.stdout.buffer.write(content)
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    disk.write_bytes(out, content)
    if as_json:
        print_json({"name": found.name, "out": str(out), "bytes": len(content)})
    else:
        say(f"Wrote {out}")
