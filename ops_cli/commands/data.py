"""`protofed data`."""

from pathlib import Path
from typing import Annotated

import typer

from ops_cli.examples import locate_job
from ops_cli.options import AsJson
from shared.errors import BadInput

app = typer.Typer(name="data", help="Look at data before a job uses it.")


@app.command()
def check(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="Class folders, a folder of annotations, or one file.")],
    job_file: Annotated[
        Path | None, typer.Option("--job", metavar="JOB.yaml", help="Read it as this job would: its columns, say.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say what is read from images, recordings or annotations, and what is skipped."""
    from edge_service.data.annotations.reading import read_annotations
    from edge_service.data.folders import IMAGES
    from edge_service.data.recordings.sources import RECORDINGS
    from ops_cli.checks.annotations import report_annotations
    from ops_cli.checks.classes import report_classes
    from ops_cli.checks.kinds import kind_of
    from shared.job.file import read_job

    job = read_job(locate_job(job_file)) if job_file else None
    if not path.exists():
        raise BadInput(f"{path} does not exist")
    if job and not job.reads_texts:
        report_classes(path, RECORDINGS if job.windows else IMAGES, job, as_json)
        return
    reading = read_annotations([path])
    if not job and not reading.texts and (kind := kind_of(path)):
        report_classes(path, kind, None, as_json)
    else:
        report_annotations(path, reading, as_json)
