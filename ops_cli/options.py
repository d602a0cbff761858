"""Arguments and options that several commands have."""

from pathlib import Path
from typing import Annotated, Any

import typer


def setting(name: str, description: str, metavar: str | None = None, **more: Any) -> Any:
    """The option --some-name, which the variable PROTOFED_SOME_NAME also sets."""
    variable = f"PROTOFED_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=description, metavar=metavar, **more)


ProfileFile = Annotated[Path | None, setting("profile", "Says where the cloud is, and who you are.", "FILE")]
CloudAddress = Annotated[str | None, setting("cloud", "Reach the cloud here, not at its usual address.", "HOST:PORT")]
Device = Annotated[str, setting("device", "auto, cpu, cuda or cuda:N.", "DEVICE")]
ModelsFolder = Annotated[
    Path | None, setting("models", "Pretrained models, to use before the hub's.", "DIR", exists=True, file_okay=False)
]
Tethered = Annotated[bool, setting("tethered", "Stop when standard input closes.", hidden=True)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JobName = Annotated[str, typer.Argument(metavar="JOB", help="The job's name.")]
JobFile = Annotated[Path, typer.Argument(metavar="JOB.yaml", help="A job file, or the name of an example.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change a key of the job. Repeatable.")
]
