"""`protofed predict`."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edge_service.serving.requests import Kind, choose
from ops_cli.commands.common import AsJson, Device, ModelsFolder
from ops_cli.output import Format, print_json, print_table, say
from protofed.errors import BadInput

if TYPE_CHECKING:
    from edge_service.client import SiteClient

Result = dict[str, Any]


@dataclass(frozen=True)
class _Predictor:
    """An exported model, or one that an edge serves."""

    title: str
    reads: Kind
    own_files: Sequence[Path]
    results_for: Callable[[list[str]], list[Result]]


def predict(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...", help="Images, recordings or folders of them; or texts, and text, CSV or Excel files."
        ),
    ],
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="A folder from `run` or `model export`.")] = None,
    state: Annotated[Path | None, typer.Option(metavar="DIR", help="Ask the edge that runs in this folder.")] = None,
    site: Annotated[Path | None, typer.Option(metavar="PROFILE", help="Ask the edge of this site.profile.")] = None,
    job: Annotated[str, typer.Option(metavar="NAME", help="The job to ask, if the edge serves several.")] = "",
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
    if [model, state, site].count(None) != 2:
        raise BadInput("give exactly one of --model DIR, --state DIR (an edge here) and --site PROFILE (one elsewhere)")
    options = {"--column": column, "--sheet": sheet, "--literal": literal, "--format": format_, "--out": out}
    for_texts = [option for option, value in options.items() if value]
    with (
        _exported(model, job, device, models)
        if model
        else _served(state, site, job, {Kind.TEXTS} if for_texts else _likely_kinds(inputs[0]))
    ) as predictor:
        if predictor.reads is not Kind.TEXTS:
            if for_texts:
                raise BadInput(
                    f"{for_texts[0]} is for texts, and {predictor.title} classifies {predictor.reads}: leave it out"
                )
            files = [file for name in inputs for file in _expand(name, predictor.reads)]
            _show_classes(predictor.results_for(files), as_json)
            return

        from ops_cli.text_inputs import files_among, read_inputs
        from ops_cli.text_outputs import check_destination, choose_format, write_results

        format_ = choose_format(format_, as_json, out)
        tables = read_inputs(inputs, column, sheet, literal)
        if out:
            check_destination(out, [*map(Path, files_among(inputs, literal)), *predictor.own_files])
        write_results(format_, tables, predictor.results_for([text for table in tables for text in table.texts]), out)


@contextmanager
def _exported(folder: Path, job: str, device: str, models: Path | None) -> Iterator[_Predictor]:
    from edge_service.serving.status import kind_of
    from protofed.model.exported import ExportedModel

    exported = ExportedModel.read(folder)
    if job and job != exported.job.name:
        raise BadInput(f"the model in {folder} is of the job {exported.job.name}, not {job}: leave out --job")

    def results_for(samples: list[str]) -> list[Result]:
        from edge_service.serving import predictor  # slow, so every mistake is reported before it

        return predictor.predict(exported, samples, device, models)

    yield _Predictor(f"the model in {folder}", kind_of(exported.job), list(folder.glob("model.*")), results_for)


@contextmanager
def _served(state: Path | None, site: Path | None, job: str, likely: set[Kind]) -> Iterator[_Predictor]:
    from edge_service.client import SiteClient

    with SiteClient.remote(site) if site else SiteClient.local(state or "") as edge:
        served = choose(edge.models(), job, list(Kind), likely)

        def results_for(samples: list[str]) -> list[Result]:
            if served.reads is Kind.TEXTS:
                return [asdict(extraction) for extraction in edge.extract(samples, served.job)]
            return [_classify(edge, name, served.job, served.version) for name in samples]

        yield _Predictor(f"the job {served.job}", served.reads, [site] if site else [], results_for)


def _classify(edge: "SiteClient", name: str, job: str, version: int) -> Result:
    try:
        result = asdict(edge.classify(name, job))
    except BadInput as error:  # a file that cannot even be sent stops nothing either
        unread = {"label": None, "confidence": 0.0, "unknown": True, "error": str(error)}
        return {"input": name, **unread, "version": version, "job": job}
    return {key: value for key, value in result.items() if value or key not in ("windows", "error")}


def _show_classes(results: Sequence[Result], as_json: bool) -> None:
    # A plug-in's learner may leave these out.
    results = [{**r, "novelty": r.get("novelty"), "runners_up": r.get("runners_up", [])} for r in results]
    if as_json:
        print_json(results)
    elif answers := [result for result in results if "error" not in result]:
        print_table([_row(answer) for answer in answers])
    if errors := [result["error"] for result in results if "error" in result]:
        for error in errors:
            say(f"error: {error}", style="red")
        raise typer.Exit(2)


def _row(answer: Mapping[str, Any]) -> dict[str, object]:
    return {
        "INPUT": answer["input"],
        "LABEL": answer["label"],
        "CONFIDENCE": f"{answer['confidence']:.1%}",
        "UNKNOWN": "yes" if answer.get("unknown") else "no",
        "RUNNER-UP": next((f"{other['label']} {other['confidence']:.1%}" for other in answer["runners_up"]), "-"),
        "VERSION": answer["version"],
    }


def _is_folder(name: str) -> bool:
    """Unlike Path.is_dir, this answers for a text that is too long to be a path."""
    return os.path.isdir(name)  # noqa: PTH112


def _suffixes(kind: Kind) -> Collection[str]:
    from edge_service.inputs.folders import IMAGE_SUFFIXES

    if kind is Kind.IMAGES:
        return IMAGE_SUFFIXES

    from edge_service.inputs.recordings import RECORDING_SUFFIXES  # slower, with its readers

    return RECORDING_SUFFIXES


def _files(name: str, kind: Kind) -> list[str]:
    """Those of this kind among what an argument names."""
    from edge_service.inputs.folders import files_below

    paths = files_below(Path(name)) if _is_folder(name) else [Path(name)]
    suffixes = _suffixes(kind)
    return [str(path) for path in paths if path.suffix.lower() in suffixes]


def _likely_kinds(name: str) -> set[Kind]:
    """What an argument looks like, for an edge that serves several kinds. A table could be a recording or texts."""
    if _files(name, Kind.IMAGES):
        return {Kind.IMAGES}
    if _is_folder(name):
        return {Kind.RECORDINGS} if _files(name, Kind.RECORDINGS) else {Kind.IMAGES, Kind.RECORDINGS}
    return {Kind.RECORDINGS, Kind.TEXTS} if _files(name, Kind.RECORDINGS) else {Kind.TEXTS}


def _expand(name: str, kind: Kind) -> list[str]:
    if not _is_folder(name):
        return [name]
    if files := _files(name, kind):
        return files
    raise BadInput(f"the folder {name} holds no {kind}")
