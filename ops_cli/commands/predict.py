"""`protofed predict`: asks an exported model, or a running edge, about files or texts."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from edge_service.serving.model_info import ModelInfo
from edge_service.serving.results import IMAGES, RECORDINGS, TEXTS
from ops_cli.asked_model import INSPECTION, AskedModel, open_model
from ops_cli.class_outputs import PAGE_SUFFIXES, check_suffix, print_tables, write_file
from ops_cli.commands.common import AsJson, AskedEdge, AskedExport, AskedJob, AskedSite, Device, ModelsFolder, TermLists
from ops_cli.output import Format, print_json, say
from protofed.errors import BadInput

_WITHOUT_HEAT_MAPS = ("statistics", "prototypes", "")  # a plug-in may give them, and an edge that names none is old


def predict(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT...", help="Images, recordings or folders of them; or texts, and text, CSV or Excel files."
        ),
    ] = None,
    model: AskedExport = None,
    state: AskedEdge = None,
    site: AskedSite = None,
    job: AskedJob = "",
    column: Annotated[str | None, typer.Option(metavar="NAME", help="The table's column that holds the texts.")] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet to read.")] = None,
    literal: Annotated[bool, typer.Option("--literal", help="Take every INPUT as a text, never a file.")] = False,
    terms: TermLists = None,
    format_: Annotated[Format | None, typer.Option("--format", help="How to give the entities of texts.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a .csv, .xlsx or .html file.")] = None,
    heat_maps: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw each image's defects here.")] = None,
    follow: Annotated[
        bool,
        typer.Option("--follow", help="Print the events of a log as it grows, or without INPUT of standard input."),
    ] = False,
    models: ModelsFolder = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Name the class of each image, the events of each recording, or the entities and links in each text."""
    options = {"--column": column, "--sheet": sheet, "--literal": literal, "--terms": terms, "--format": format_}
    for_texts = [option for option, value in options.items() if value]

    if not (inputs := inputs or ["-"] * follow):
        raise BadInput("give an INPUT to predict, such as a file or a folder")
    if follow and (len(inputs) > 1 or out):
        raise BadInput(
            "--follow takes one log, and prints its events: to keep them, add --json and redirect the output"
        )

    def likely(served: Sequence[ModelInfo]) -> set[str]:
        if follow or heat_maps or for_texts:
            return {RECORDINGS if follow else IMAGES if heat_maps else TEXTS}
        kinds = _likely_kinds(inputs[0], served)
        return {TEXTS} if out and TEXTS in kinds.intersection(one.reads for one in served) else kinds

    # A log is asked about again and again as it grows, so the edge is neither to count it nor to keep it.
    with open_model(model, state, site, job, likely, device=device, models=models, trial=follow) as chosen:
        if for_texts and chosen.reads != TEXTS:
            raise BadInput(f"{for_texts[0]} is for texts, and {chosen.title} classifies {chosen.reads}: leave it out")
        if heat_maps and (chosen.reads != IMAGES or chosen.learner in _WITHOUT_HEAT_MAPS):
            raise _no_heat_maps(chosen)
        if follow:
            from ops_cli import following

            following.follow(inputs[0], chosen, as_json)
            return
        if chosen.reads != TEXTS:
            _classify(inputs, chosen, out, heat_maps, as_json)
            return

        from ops_cli.text_inputs import files_among, read_inputs
        from ops_cli.text_outputs import check_destination, choose_format, write_results

        format_ = choose_format(format_, as_json, out)
        tables = read_inputs(inputs, column, sheet, literal, chosen.encoding)
        listed = chosen.read_terms(terms or ())
        if out:
            check_destination(out, [*map(Path, files_among(inputs, literal)), *chosen.own_files, *(terms or ())])
        texts = [text for table in tables for text in table.texts]
        results = chosen.extract_among(texts, listed)(texts)
        write_results(format_, tables, [result.document() for result in results], out)


def _classify(inputs: Sequence[str], model: AskedModel, out: Path | None, maps: Path | None, as_json: bool) -> None:
    """Every mistake in the options is reported before predicting, which can take long."""
    files = [file for name in inputs for file in _expand(name, model)]
    if out:
        from ops_cli.text_outputs import check_destination

        check_suffix(out, of_recordings=model.reads == RECORDINGS)
        check_destination(out, [*filter(Path.exists, map(Path, files)), *model.own_files])
    if maps:
        from ops_cli import heat_maps

        heat_maps.prepare_folder(maps)
        files = [file for file in files if file in inputs or not heat_maps.is_heat_map(Path(file), maps)]
    results = model.classify(files)
    if maps and any(result.heat_map is None and not result.error for result in results):
        raise _no_heat_maps(model)
    for warning in dict.fromkeys(warning for result in results for warning in result.warnings):
        say(f"warning: {warning}", "yellow")
    if as_json:
        print_json([result.document() for result in results])
    elif not out:
        print_tables(results)
    if out and out.suffix.lower() in PAGE_SUFFIXES:
        from ops_cli.recording_report import write_page

        write_page(results, model.label_rules, model.title, out)
    elif out:
        write_file(results, out, of_recordings=model.reads == RECORDINGS)
    if maps:
        heat_maps.write_heat_maps(results, maps, model.classes)
    if errors := [result.error for result in results if result.error]:
        for error in errors:
            say(f"error: {error}", style="red")
        raise typer.Exit(2)


def _no_heat_maps(model: AskedModel) -> BadInput:
    has = f"has the learner {model.learner}" if model.learner else "is served by an edge that is too old for it"
    return BadInput(f"--heat-maps needs the learner {INSPECTION}, and {model.title} {has}: leave it out")


def _likely_kinds(name: str, models: Sequence[ModelInfo]) -> set[str]:
    """What an argument looks like, of the kinds that an edge serves.

    Other kinds come before recordings, whose suffixes are also those of notes and of tables of texts.
    """
    suffixes = {path.suffix.lower() for path in _paths(name)}
    fitting = {model.reads for model in models if suffixes.intersection(model.suffixes)}
    if others := fitting - {RECORDINGS}:
        return others
    if _is_folder(name):
        return fitting or {model.reads for model in models} - {TEXTS}
    return fitting | {TEXTS}


def _expand(name: str, model: AskedModel) -> list[str]:
    """The file, or those in the folder that the model reads."""
    if not _is_folder(name):
        return [name]
    if files := [str(path) for path in _paths(name) if path.suffix.lower() in model.suffixes]:
        return files
    raise BadInput(f"the folder {name} holds no {model.reads}")


def _paths(name: str) -> list[Path]:
    from edge_service.inputs.folders import files_below

    return files_below(Path(name)) if _is_folder(name) else [Path(name)]


def _is_folder(name: str) -> bool:
    """Unlike Path.is_dir, this answers for a text that is too long to be a path."""
    return os.path.isdir(name)  # noqa: PTH112
