"""`protofed data check`: looking at data before a job uses it."""

from pathlib import Path
from typing import Annotated

import typer

from ops_cli.commands.common import AsJson, locate_job

app = typer.Typer(name="data", help="Look at data before a job uses it.")


@app.command()
def check(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="Class folders, a folder of texts, or one file.")],
    job_file: Annotated[
        Path | None, typer.Option("--job", metavar="JOB.yaml", help="Read it as this job would: its columns, say.")
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Also print what was read. With --json, all of it.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say what is read from images, recordings or texts, and what is skipped."""
    from ops_cli.data_check import check_data
    from protofed.job.spec import read_job

    check_data(path, read_job(locate_job(job_file)) if job_file else None, show=show, as_json=as_json)
