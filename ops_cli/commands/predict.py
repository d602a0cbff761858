"""`protofed predict`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ops_cli.display.terminal import print_json, print_table, say
from ops_cli.options import AsJson, Device, ModelsFolder
from ops_cli.texts.outputs import Format, check_destination, choose_format, write_results
from shared.errors import BadInput


def predict(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Images or folders of them; or texts, and text, CSV or Excel files."),
    ],
    model: Annotated[Path, typer.Option(metavar="DIR", help="A folder from `run` or `model export`.")],
    column: Annotated[str | None, typer.Option(metavar="NAME", help="The table's column that holds the texts.")] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet to read.")] = None,
    literal: Annotated[bool, typer.Option("--literal", help="Take every INPUT as a text, never a file.")] = False,
    format_: Annotated[Format | None, typer.Option("--format", help="How to give the entities of texts.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the entities of texts here.")] = None,
    models: ModelsFolder = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Name the class of each image, or find the entities in each text."""
    from shared.model.exported import ExportedModel

    exported = ExportedModel.read(model)

    def results_for(samples: list[str]) -> list[dict[str, Any]]:
        from edge_service import prediction  # slow, so every mistake is reported before it

        return prediction.predict(exported, samples, device, models)

    if not exported.job.scenario.holds_texts:
        for_texts = {"--column": column, "--sheet": sheet, "--literal": literal, "--format": format_, "--out": out}
        if given := [option for option, value in for_texts.items() if value]:
            raise BadInput(f"{given[0]} is for texts, and the model in {model} classifies images: leave it out")
        _show_classes(results_for([file for name in inputs for file in _expand(name)]), as_json)
        return

    from ops_cli.texts.inputs import files_among, read_inputs

    format_ = choose_format(format_, as_json, out)
    tables = read_inputs(inputs, column, sheet, literal)
    if out:
        check_destination(out, [*map(Path, files_among(inputs, literal)), *model.glob("model.*")])
    write_results(format_, tables, results_for([text for table in tables for text in table.texts]), out)


def _show_classes(results: Sequence[Mapping[str, Any]], as_json: bool) -> None:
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
