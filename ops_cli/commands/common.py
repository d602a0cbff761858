"""What several commands share: their options, the example jobs, and being told to stop."""

import os
import signal
import threading
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import typer

from protofed.logs import LogFormat
from protofed.wire.credentials import Profile


def setting(name: str, description: str, metavar: str | None = None, **more: Any) -> Any:
    """The option --some-name, which the variable PROTOFED_SOME_NAME also sets."""
    variable = f"PROTOFED_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=description, metavar=metavar, **more)


ProfileFile = Annotated[Path | None, setting("profile", "Says where the cloud is, and who you are.", "FILE")]
CloudAddress = Annotated[str | None, setting("cloud", "Reach the cloud here, not at its usual address.", "HOST:PORT")]
ProxyUrl = Annotated[
    str | None, setting("proxy", "http://[USER:PASSWORD@]HOST:PORT, or none. By default https_proxy.", "URL")
]
InviteFile = Annotated[Path | None, setting("invite-file", "Read the invite from a file.", "FILE")]
Device = Annotated[str, setting("device", "auto, cpu, cuda or cuda:N.", "DEVICE")]
ModelsFolder = Annotated[
    Path | None, setting("models", "Pretrained models, to use before the hub's.", "DIR", exists=True, file_okay=False)
]
KeyFile = Annotated[Path | None, setting("key-file", "The plants' key, for private jobs.", "FILE")]
Logs = Annotated[LogFormat, setting("log-format", "json gives an object on each line.", case_sensitive=False)]
MetricsAddress = Annotated[str | None, setting("metrics", "Serve Prometheus metrics, over plain HTTP.", "HOST:PORT")]
Tethered = Annotated[bool, setting("tethered", "Stop when standard input closes.", hidden=True)]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JobName = Annotated[str, typer.Argument(metavar="JOB", help="The job's name.")]
JobFile = Annotated[Path, typer.Argument(metavar="JOB.yaml", help="A job file, or the name of an example.")]
DataSet = Annotated[Path | None, typer.Option(metavar="PATH", help="The data set's folder.")]
StartFrom = Annotated[Path | None, typer.Option(metavar="DIR", help="An exported model to start from.")]
AskedExport = Annotated[Path | None, typer.Option(metavar="DIR", help="A folder from `run` or `model export`.")]
AskedEdge = Annotated[Path | None, typer.Option(metavar="DIR", help="Ask the edge that runs in this folder.")]
AskedSite = Annotated[Path | None, typer.Option(metavar="PROFILE", help="Ask the edge of this site.profile.")]
TermLists = Annotated[
    list[Path] | None,
    typer.Option(
        "--terms", metavar="FILE", help="A list of terms, for the entities' preferred names. Repeat it for more."
    ),
]
AskedJob = Annotated[str, typer.Option(metavar="NAME", help="The job to ask, if the edge serves several.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change a key of the job. Repeatable.")
]


def read_invite(text: str | None, file: Path | None) -> Profile | None:
    """The invite that --invite or --invite-file gives, if either does."""
    if file and not text:
        text = file.read_text("utf-8-sig", errors="replace")
    return None if text is None else Profile.from_invite(text)


def examples() -> dict[str, Path]:
    """The example jobs and experiments that are installed with the package, by name."""
    folder = resources.files("protofed_examples")
    return dict(
        sorted((Path(file.name).stem, Path(str(file))) for file in folder.iterdir() if file.name.endswith(".yaml"))
    )


def locate_job(path: Path) -> Path:
    """`path` itself if it is a file. Otherwise `digits` and `examples/digits.yaml` name the installed example."""
    if not path.is_file():
        for name, example in examples().items():
            if path in (Path(name), Path("examples", example.name)):
                return example
    return path


def interrupt_on_signals() -> None:
    """Raise KeyboardInterrupt on SIGTERM and SIGINT, even in a script's background job, which ignores SIGINT."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def stop_when_stdin_closes() -> None:
    """Tie this process's life to its parent's, even if the parent is killed with no chance to clean up."""

    def wait() -> None:
        while os.read(0, 1024):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait, name="tether", daemon=True).start()
