"""`protofed encoder`."""

from pathlib import Path
from typing import Annotated

import typer

from ops_cli.display.terminal import print_json, say
from ops_cli.examples import examples, locate_job
from ops_cli.options import AsJson, setting
from shared.errors import BadInput
from shared.names import check_model_name

app = typer.Typer(name="encoder", help="Get pretrained encoders for plants without internet.")


@app.command()
def fetch(
    sources: Annotated[list[str], typer.Argument(metavar="JOB_OR_MODEL...", help="Job files, examples or hub names.")],
    models: Annotated[Path, setting("models", "The folder to fill. Carry it to each edge's --models.", "DIR")],
    as_json: AsJson = False,
) -> None:
    """Download the pretrained encoders that these jobs use, or these models, into a models folder."""
    names = list(dict.fromkeys(map(_model_name, sources)))

    from edge_service.encoders import pretrained

    fetched = []
    for name in names:
        folder, new = pretrained.fetch(name, models)
        fetched.append({"name": name, "path": str(folder), "downloaded": new})
        say(f"Wrote {name} to {folder}" if new else f"{name} is in {folder} already")
    if as_json:
        print_json(fetched)


def _model_name(source: str) -> str:
    from shared.job.file import read_job

    if not (source in examples() or source.lower().endswith((".yaml", ".yml")) or Path(source).is_file()):
        return check_model_name(source)
    job = read_job(locate_job(Path(source)))
    name = job.encoder.settings.get("model") if job.encoder else job.learner.settings.get("encoder")
    if not isinstance(name, str):
        raise BadInput(f"the job {job.name!r} uses no pretrained encoder, so there is nothing to fetch")
    return check_model_name(name)
