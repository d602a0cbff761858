"""`protofed predict`: asks an exported model, or a running edge, about files or texts."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from edge_service.serving.results import RECORDINGS, TEXTS, Classification, ModelInfo, Series
from ops_cli.asked_model import AskedModel, open_model
from ops_cli.commands.common import AsJson, AskedEdge, AskedExport, AskedJob, AskedSite, Device, ModelsFolder
from ops_cli.output import Format, print_json, print_table, say
from protofed.errors import BadInput


def predict(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help="Images, recordings or folders of them; or texts, and text, CSV or Excel files."
        ),
    ],
    model: AskedExport = None,
    state: AskedEdge = None,
    site: AskedSite = None,
    job: AskedJob = "",
    column: Annotated[str | None, typer.Option(metavar="NAME", help="The table's column that holds the texts.")] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet to read.")] = None,
    literal: Annotated[bool, typer.Option("--literal", help="Take every INPUT as a text, never a file.")] = False,
    format_: Annotated[Format | None, typer.Option("--format", help="How to give the entities of texts.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the entities of texts here.")] = None,
    models: ModelsFolder = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Name the class of each image or recording, or find the entities in each text."""
    options = {"--column": column, "--sheet": sheet, "--literal": literal, "--format": format_, "--out": out}
    for_texts = [option for option, value in options.items() if value]

    def likely(served: Sequence[ModelInfo]) -> set[str]:
        return {TEXTS} if for_texts else _likely_kinds(inputs[0], served)

    with open_model(model, state, site, job, likely, device=device, models=models) as chosen:
        if chosen.reads != TEXTS:
            if for_texts:
                raise BadInput(
                    f"{for_texts[0]} is for texts, and {chosen.title} classifies {chosen.reads}: leave it out"
                )
            _show_classes(chosen.classify([file for name in inputs for file in _expand(name, chosen)]), as_json)
            return

        from ops_cli.text_inputs import files_among, read_inputs
        from ops_cli.text_outputs import check_destination, choose_format, write_results

        format_ = choose_format(format_, as_json, out)
        tables = read_inputs(inputs, column, sheet, literal, chosen.encoding)
        if out:
            check_destination(out, [*map(Path, files_among(inputs, literal)), *chosen.own_files])
        results = chosen.extract([text for table in tables for text in table.texts])
        write_results(format_, tables, [result.document() for result in results], out)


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


def _show_classes(results: Sequence[Classification], as_json: bool) -> None:
    for warning in dict.fromkeys(warning for result in results for warning in result.warnings):
        say(f"warning: {warning}", "yellow")
    if as_json:
        print_json([result.document() for result in results])
    elif answers := [result for result in results if not result.error]:
        print_table(list(_rows(answers)))
    if errors := [result.error for result in results if result.error]:
        for error in errors:
            say(f"error: {error}", style="red")
        raise typer.Exit(2)


def _rows(results: Sequence[Classification]) -> Iterator[dict[str, object]]:
    """One for each file or, if a file holds several machines, for each of those."""
    of_machines = any(result.series for result in results)
    judged = any(result.verdict for result in results)
    for result in results:
        answers: Sequence[Classification | Series] = result.series or [result]
        for answer in answers:
            machine = {"MACHINE": answer.name if isinstance(answer, Series) else "-"} if of_machines else {}
            yield {"INPUT": result.input, **machine, **_cells(answer, judged=judged), "VERSION": result.version}


def _cells(answer: Classification | Series, *, judged: bool) -> dict[str, str]:
    rated = bool(answer.confidence)  # the best class's is 0 only if the learner gives none
    others = (f"{other.label} {other.confidence:.1%}" if rated else other.label for other in answer.runners_up)
    judgement = {"VERDICT": answer.verdict or "-", "SCORE": "-" if answer.score is None else f"{answer.score:.2f}"}
    return {
        **(judgement if judged else {}),
        "LABEL": answer.label or "-",
        "CONFIDENCE": f"{answer.confidence:.1%}" if rated else "-",
        "UNKNOWN": "yes" if answer.unknown else "no",
        "RUNNER-UP": next(others, "-"),
    }
