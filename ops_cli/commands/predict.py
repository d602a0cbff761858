"""`protofed predict`: asks an exported model, or a running edge, about files or texts."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge_service.inputs.folders import files_below
from edge_service.serving.requests import choose
from edge_service.serving.results import RECORDINGS, TEXTS, Classification, Extraction, ModelInfo, Series
from ops_cli.commands.common import AsJson, Device, ModelsFolder
from ops_cli.output import Format, print_json, print_table, say
from protofed.errors import BadInput, ProtofedError, cause_of

if TYPE_CHECKING:
    from edge_service.serving.predictor import Predictor
    from protofed.job.spec import JobSpec


@dataclass(frozen=True)
class _Model:
    """An exported model, or one that an edge serves."""

    title: str
    reads: str
    suffixes: Collection[str]
    encoding: str | None
    own_files: Sequence[Path]
    """Those that --out must not replace."""
    classify: Callable[[list[str]], list[Classification]]
    extract: Callable[[list[str]], list[Extraction]]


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
    opened = _exported(model, job, device, models) if model else _served(state, site, job, inputs[0], bool(for_texts))
    with opened as chosen:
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


@contextmanager
def _exported(folder: Path, job: str, device: str, models: Path | None) -> Iterator[_Model]:
    from edge_service.inputs.registry import input_kind
    from protofed.model.exported import ExportedModel

    exported = ExportedModel.read(folder)
    if job and job != exported.job.name:
        raise BadInput(f"the model in {folder} is of the job {exported.job.name}, not {job}: leave out --job")

    @contextmanager
    def predictor() -> Iterator["Predictor"]:
        from edge_service.serving.predictor import Predictor  # slow, so every mistake is reported before it

        with _blaming_the_learner(exported.job):
            yield Predictor.load(exported, device, models)

    def classify(files: list[str]) -> list[Classification]:
        with predictor() as loaded:
            return loaded.classify(files)

    def extract(texts: list[str]) -> list[Extraction]:
        with predictor() as loaded:
            return loaded.extract(texts)

    with _blaming_the_learner(exported.job):
        kind = input_kind(exported.job)
    yield _Model(
        title=f"the model in {folder}",
        reads=kind.name,
        suffixes=kind.suffixes,
        encoding=exported.job.files.encoding,
        own_files=list(folder.glob("model.*")),
        classify=classify,
        extract=extract,
    )


@contextmanager
def _blaming_the_learner(job: "JobSpec") -> Iterator[None]:
    try:
        yield
    except ProtofedError:
        raise
    except Exception as error:  # a plug-in can fail in any way
        encoder = f" with the encoder {job.encoder.name}" if job.encoder else ""
        raise ProtofedError(f"the learner {job.learner.name}{encoder} failed: {cause_of(error)}") from None


@contextmanager
def _served(state: Path | None, site: Path | None, job: str, first_input: str, of_texts: bool) -> Iterator[_Model]:
    from edge_service.client import SiteClient

    with SiteClient.remote(site) if site else SiteClient.local(state or "") as edge:
        models = list(map(_with_suffixes, edge.models()))
        likely = {TEXTS} if of_texts else _likely_kinds(first_input, models)
        served = choose(models, job, [model.reads for model in models], likely)

        def classify(file: str) -> Classification:
            try:
                return edge.classify(file, served.job)
            except BadInput as error:  # a file that cannot even be sent stops nothing either
                return Classification(file, unknown=True, error=str(error), version=served.version, job=served.job)

        yield _Model(
            title=f"the job {served.job}",
            reads=served.reads,
            suffixes=served.suffixes,
            encoding=served.encoding,
            own_files=[site] if site else [],
            classify=lambda files: list(map(classify, files)),
            extract=lambda texts: edge.extract(texts, served.job),
        )


def _with_suffixes(model: ModelInfo) -> ModelInfo:
    """An edge that has not been upgraded serves on, and does not say which files it reads."""
    if model.suffixes or model.reads == TEXTS:
        return model
    from edge_service.inputs.images import Images
    from edge_service.inputs.recordings import Recordings

    return replace(model, suffixes=(Recordings if model.reads == RECORDINGS else Images).suffixes)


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


def _expand(name: str, model: _Model) -> list[str]:
    """The file, or those in the folder that the model reads."""
    if not _is_folder(name):
        return [name]
    if files := [str(path) for path in _paths(name) if path.suffix.lower() in model.suffixes]:
        return files
    raise BadInput(f"the folder {name} holds no {model.reads}")


def _paths(name: str) -> list[Path]:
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
    for result in results:
        answers: Sequence[Classification | Series] = result.series or [result]
        for answer in answers:
            machine = {"MACHINE": answer.name if isinstance(answer, Series) else "-"} if of_machines else {}
            yield {"INPUT": result.input, **machine, **_cells(answer), "VERSION": result.version}


def _cells(answer: Classification | Series) -> dict[str, str]:
    rated = bool(answer.confidence)  # the best class's is 0 only if the learner gives none
    others = (f"{other.label} {other.confidence:.1%}" if rated else other.label for other in answer.runners_up)
    return {
        "LABEL": answer.label or "-",
        "CONFIDENCE": f"{answer.confidence:.1%}" if rated else "-",
        "UNKNOWN": "yes" if answer.unknown else "no",
        "RUNNER-UP": next(others, "-"),
    }
