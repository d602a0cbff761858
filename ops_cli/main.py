"""Puts the commands together, and turns errors into a message and an exit status."""

# ruff: noqa: E402

import atexit
import gc
import io
import os
import sys

# gRPC's own logs repeat in its terms what our errors say in ours. It reads this when it is imported.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
# Searching the imports for garbage, as they load and again at exit, would take a third of a short command's time.
gc.disable()

from typing import Annotated

import typer

from ops_cli.commands import access, cloud, data, doctor, edge, evaluate, job, key, model, predict, records, run
from ops_cli.commands.common import ProfileFile, ProxyUrl
from ops_cli.output import say
from protofed.errors import BadInput, ProtofedError
from protofed.wire.proxy import choose_proxy

gc.freeze()
gc.enable()

_EDGE_PACKAGES = {"torch", "joblib", "PIL", "safetensors", "charset_normalizer", "python_calamine", "transformers"}
_EDGE_PACKAGES |= {"huggingface_hub", "chardetng_py", "openpyxl", "onnx", "onnxruntime", "onnxscript"}

# In the order of `protofed --help`.
_LOCAL_COMMANDS = (run.run, run.compare, run.report, predict.predict, records.records, evaluate.evaluate)
_CLOUD_COMMANDS = (cloud.dashboard, access.invite, access.audit, doctor.doctor)
_JOB_GROUPS = (job.app, job.round_app, model.app, data.app)
_SETUP_GROUPS = (cloud.app, edge.app, key.app, model.encoder_app, access.operator_app, run.example_app)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (*_LOCAL_COMMANDS, *_CLOUD_COMMANDS):
    app.command()(command)
for group in (*_JOB_GROUPS, *_SETUP_GROUPS):
    app.add_typer(group, no_args_is_help=True)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"protofed {version('protofed')}")
        raise typer.Exit


@app.callback()
def protofed(
    profile: ProfileFile = None,
    proxy: ProxyUrl = None,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Federated learning for factories whose faults keep changing. Start with: protofed run digits"""
    if profile:  # so that it may stand before the command as well as after it
        os.environ["PROTOFED_PROFILE"] = str(profile)
    if proxy:
        choose_proxy(proxy)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # torch may load it, and it reports every object that is left as a leak
        gc.freeze()


def main() -> None:
    atexit.register(_skip_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):  # what the terminal's encoding lacks is spelt out, as on stderr
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="protofed")
    except ProtofedError as error:
        _fail(str(error), 2 if isinstance(error, BadInput) else 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except ModuleNotFoundError as error:
        if error.name not in _EDGE_PACKAGES:
            raise
        _fail(f"this command needs {error.name}, which the cloud image leaves out: use the edge image", 1)


def _fail(message: str, status: int) -> None:
    say(f"error: {message}", style="red")
    sys.exit(status)
