"""`protofed encoder`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ops_cli.display.terminal import print_json, say
from ops_cli.examples import examples, locate_job
from ops_cli.options import AsJson, setting
from shared.errors import BadInput
from shared.names import check_model_name

if TYPE_CHECKING:
    from edge_service.encoders.families import Kind

app = typer.Typer(name="encoder", help="Get pretrained encoders for plants without internet.")


@app.command()
def fetch(
    sources: Annotated[list[str], typer.Argument(metavar="JOB_OR_MODEL...", help="Job files, examples or hub names.")],
    models: Annotated[Path, setting("models", "The folder to fill. Carry it to each edge's --models.", "DIR")],
    commit: Annotated[
        str, typer.Option(metavar="SHA", help="The hub commit that a running job or a stored model was built on.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Download the pretrained encoders that these jobs use, or these models, into a models folder."""
    wanted = dict.fromkeys(map(_model, sources))
    if commit and not re.fullmatch("[0-9a-f]{40}", commit):
        raise BadInput(f"--commit {commit[:80]!r} is not a hub commit: give all of its 40 hexadecimal digits")
    if commit and len({name for name, _ in wanted}) > 1:
        raise BadInput("--commit names a commit of one model: fetch the others with a command of their own")

    from edge_service.encoders import pretrained

    fetched: dict[str, dict[str, object]] = {}
    for name, kind in wanted:
        files, new = pretrained.fetch(name, kind, models, commit)
        if name not in fetched:
            fetched[name] = {"name": name, "path": str(files.folder), "commit": files.commit or None, "downloaded": new}
            at = f", at commit {files.commit}" if files.commit else ""
            say(f"Wrote {name} to {files.folder}{at}" if new else f"{name} is in {files.folder} already{at}")
    if as_json:
        print_json(list(fetched.values()))


def _model(source: str) -> "tuple[str, Kind | None]":
    """The model's name and, if a job says so, what it must encode."""
    from edge_service.encoders.families import pretrained_model
    from shared.job.file import read_job

    if not (source in examples() or source.lower().endswith((".yaml", ".yml")) or Path(source).is_file()):
        return check_model_name(source), None
    job = read_job(locate_job(Path(source)))
    if model := pretrained_model(job):
        return model
    name = job.encoder.settings.get("model") if job.encoder else job.learner.settings.get("encoder")
    if not isinstance(name, str):
        raise BadInput(f"the job {job.name!r} uses no pretrained encoder, so there is nothing to fetch")
    return check_model_name(name), None
