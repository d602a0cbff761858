"""`protofed predict`."""

from pathlib import Path
from typing import Annotated

import typer

from ops_cli.display.terminal import print_json, print_table, say
from ops_cli.options import AsJson, Device
from shared.errors import BadInput


def predict(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Image files, or folders of them.")],
    model: Annotated[Path, typer.Option(metavar="DIR", help="A folder from `run` or `model export`.")],
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Name the class of each image."""
    from shared.model.exported import ExportedModel

    exported = ExportedModel.read(model)
    files = [file for name in inputs for file in _expand(name)]

    from edge_service import prediction

    results = prediction.predict(exported, files, device)
    if as_json:
        print_json(results)
    elif answers := [result for result in results if "error" not in result]:
        print_table(
            [{"INPUT": a["input"], "LABEL": a["label"], "CONFIDENCE": f"{a['confidence']:.1%}"} for a in answers]
        )
    if errors := [result["error"] for result in results if "error" in result]:
        for error in errors:
            say(f"error: {error}", style="red")
        raise typer.Exit(2)


def _expand(name: str) -> list[str]:
    from edge_service.data.folders import images_below

    if not Path(name).is_dir():
        return [name]
    if images := images_below(Path(name)):
        return [str(image) for image in images]
    raise BadInput(f"the folder {name} holds no images")
