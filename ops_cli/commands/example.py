"""`protofed example`."""

import typer

from ops_cli.display.terminal import print_json, print_table
from ops_cli.examples import examples
from ops_cli.options import AsJson
from shared.errors import NotFound, suggestion

app = typer.Typer(name="example", help="The examples. `run`, `job submit` and `compare` take them by name.")


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the example jobs and experiments."""
    about = {name: path.read_text("utf-8").partition("\n")[0].removeprefix("# ") for name, path in examples().items()}
    if as_json:
        print_json([{"name": name, "description": text} for name, text in about.items()])
    else:
        print_table([{"EXAMPLE": name, "DESCRIPTION": text} for name, text in about.items()])


@app.command()
def show(name: str) -> None:
    """Print an example's job file, to start your own from."""
    paths = examples()
    if name not in paths:
        raise NotFound(f"there is no example named {name!r}; {suggestion(name, paths)}")
    print(paths[name].read_text("utf-8"), end="")
