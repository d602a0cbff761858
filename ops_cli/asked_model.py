"""The model that `predict` and `evaluate` ask: an exported one, or one that a running edge serves."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from edge_service.serving.model_info import LabelRules, ModelInfo, rows_to_follow
from edge_service.serving.requests import choose
from edge_service.serving.results import FAIL, RECORDINGS, TEXTS, Classification, Entity, Event, Extraction
from protofed.errors import BadInput, ProtofedError, WrongState, cause_of

if TYPE_CHECKING:
    from edge_service.inputs.term_lists import Term
    from edge_service.serving.predictor import Predictor
    from edge_service.terms.vocabulary import Vocabulary
    from protofed.job.roles import Roles
    from protofed.job.spec import JobSpec

INSPECTION = "inspection"
"""The built-in learner that gives regions and heat maps."""

Extract = Callable[[list[str]], list[Extraction]]
LikelyKinds = Callable[[Sequence[ModelInfo]], Collection[str]]
"""Says which of the input kinds that an edge serves the user's input looks like."""


@dataclass(frozen=True)
class AskedModel:
    title: str
    reads: str
    suffixes: Collection[str]
    encoding: str | None
    classes: Sequence[str]
    """Or entity types."""
    label_rules: LabelRules
    own_files: Sequence[Path]
    """Those that --out must not replace."""
    classify: Callable[[list[str]], list[Classification]]
    extract: Extract
    extract_among: Callable[[Sequence[str], Sequence["Term"]], Extract]
    """Given all of a command's texts and its term lists: `extract`, with the terms that follow from those.

    An edge has a vocabulary of its own. It is added to if the edge is on this machine. Otherwise it cannot be read,
    and holds unless there are lists.
    """
    roles_json: str
    is_served: bool
    learner: str
    """This and the next two are as in `ModelInfo`."""
    window_rows: int = 0
    starting_rows: int = 0
    text_columns: Sequence[str] = ()
    """The job's `files.text_column`. An edge does not tell it."""
    report_event: Callable[[Event, str, bool], None] | None = None
    """Tells an edge of an event in the log of this name, and whether it has ended."""

    @property
    def roles(self) -> "Roles":
        return _roles(self.roles_json)

    def read_terms(self, paths: Sequence[Path], roles: "Roles | None" = None) -> list["Term"]:
        """The lists of --terms, read as the job's edges would read them. `roles` take the place of the job's."""
        if not paths:
            return []
        from edge_service.inputs.orders import read_lists

        return read_lists(paths, self.classes, roles or self.roles, self.encoding)


def open_model(
    model: Path | None,
    state: Path | None,
    site: Path | None,
    job: str,
    likely: LikelyKinds,
    *,
    device: str,
    models: Path | None,
    trial: bool = False,
) -> AbstractContextManager[AskedModel]:
    """The model that the command's options name. With `trial`, an edge neither keeps nor counts what it is asked."""
    if [model, state, site].count(None) != 2:
        raise BadInput("give exactly one of --model DIR, --state DIR (an edge here) and --site PROFILE (one elsewhere)")
    return _exported(model, job, device, models) if model else _served(state, site, job, likely, trial=trial)


@contextmanager
def _exported(folder: Path, job: str, device: str, models: Path | None) -> Iterator[AskedModel]:
    from edge_service.inputs.registry import input_kind
    from ops_cli.run_folder import terms_of_run
    from protofed.model.exported import TERMS, ExportedModel

    exported = ExportedModel.read(folder)
    if job and job != exported.job.name:
        raise BadInput(f"the model in {folder} is of the job {exported.job.name}, not {job}: leave out --job")

    @cache
    def predictor() -> "Predictor":
        from edge_service.serving.predictor import Predictor  # slow, so every mistake is reported before it

        return Predictor.load(exported, device, models)

    def classify(files: list[str]) -> list[Classification]:
        with _blaming_the_learner(exported.job):
            return predictor().classify(files)

    def extract_among(texts: Sequence[str], listed: Sequence["Term"]) -> Extract:
        from edge_service.terms.vocabulary import Vocabulary, read_vocabulary

        vocabulary = Vocabulary.of(texts, listed)
        if kept := terms_of_run(folder):
            vocabulary += read_vocabulary(kept)
        with _blaming_the_learner(exported.job):
            naming = replace(predictor(), vocabulary=vocabulary + predictor().vocabulary)

        def extract(batch: list[str]) -> list[Extraction]:
            with _blaming_the_learner(exported.job):
                return naming.extract(batch)

        return extract

    with _blaming_the_learner(exported.job):
        kind = input_kind(exported.job)
    types = exported.job.learner.settings.get("types") if kind.name == TEXTS else None
    yield AskedModel(
        title=f"the model in {folder}",
        reads=kind.name,
        suffixes=kind.suffixes,
        encoding=exported.job.files.encoding,
        classes=sorted(map(str, types if isinstance(types, list) else exported.version.classifier or ())),
        label_rules=LabelRules.of(exported.job),
        own_files=[*folder.glob("model.*"), *folder.glob(TERMS)],
        classify=classify,
        extract=lambda texts: extract_among(texts, ())(texts),
        extract_among=extract_among,
        roles_json=exported.job.roles.model_dump_json(exclude_none=True),
        is_served=False,
        learner=exported.job.learner.name,
        text_columns=exported.job.files.text_column,
        **rows_to_follow(exported.job),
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
def _served(
    state: Path | None, site: Path | None, job: str, likely: LikelyKinds, *, trial: bool
) -> Iterator[AskedModel]:
    from edge_service.client import SiteClient

    with SiteClient.remote(site) if site else SiteClient.local(state or "") as edge:
        models = list(map(_with_suffixes, edge.models()))
        served = choose(models, job, [model.reads for model in models], likely(models))
        if trial and not served.label_rules:
            raise WrongState("the edge is too old to be evaluated: upgrade it, or export the model and give --model")
        rules = served.label_rules or LabelRules()

        def classify(file: str) -> Classification:
            try:
                return edge.classify(file, served.job, trial=trial)
            except BadInput as error:  # a file that cannot even be sent stops nothing either
                unread = Classification(file, unknown=True, error=str(error), version=served.version, job=served.job)
                regions = () if served.learner == INSPECTION else None
                return replace(unread, verdict=FAIL if rules.normal else None, regions=regions)

        def extract(texts: list[str]) -> list[Extraction]:
            return edge.extract(texts, served.job, trial=trial)

        def extract_among(texts: Sequence[str], listed: Sequence["Term"]) -> Extract:
            own = _vocabulary_at(state, served.job) if state and (listed or len(texts) > 1) else None
            if not (listed or own):
                return extract
            from edge_service.terms.vocabulary import Vocabulary

            vocabulary, roles = Vocabulary.of(texts, listed) + (own or Vocabulary()), _roles(served.roles_json)
            return lambda batch: [_renamed(result, vocabulary, roles, own) for result in extract(batch)]

        yield AskedModel(
            title=f"the job {served.job}",
            reads=served.reads,
            suffixes=served.suffixes,
            encoding=served.encoding,
            classes=served.classes,
            label_rules=rules,
            own_files=[site] if site else [],
            classify=lambda files: list(map(classify, files)),
            extract=extract,
            extract_among=extract_among,
            roles_json=served.roles_json,
            is_served=True,
            learner=served.learner,
            window_rows=served.window_rows,
            starting_rows=served.starting_rows,
            report_event=lambda event, name, ended: edge.report_event(event, name, served.job, ended=ended),
        )


def _roles(roles_json: str) -> "Roles":
    from protofed.job.roles import Roles  # slow, and a question to an edge seldom needs it

    return Roles.model_validate_json(roles_json or "{}")


def _vocabulary_at(state: Path, job: str) -> "Vocabulary | None":
    """That of an edge on this machine. None if this user may ask the edge, but not read its files."""
    from edge_service.serving.status import vocabulary_folders
    from edge_service.terms.vocabulary import KeptVocabulary
    from ops_cli.model_export import served_at

    try:
        return KeptVocabulary().current(vocabulary_folders(served_at(state, job)[0].parent))
    except (ProtofedError, OSError):
        return None


def _renamed(result: Extraction, vocabulary: "Vocabulary", roles: "Roles", before: "Vocabulary | None") -> Extraction:
    """A term that did not come from the vocabulary `before` is a learner's own, and stays."""

    def renamed(one: Entity) -> Entity:
        text = one.text or result.input[one.start : one.end]
        if before and one.term != before.term(text, one.type, roles):
            return one
        return replace(one, term=vocabulary.term(text, one.type, roles))

    return replace(result, entities=tuple(map(renamed, result.entities)))


def _with_suffixes(model: ModelInfo) -> ModelInfo:
    """An edge that has not been upgraded serves on, and does not say which files it reads."""
    if model.suffixes or model.reads == TEXTS:
        return model
    from edge_service.inputs.images import Images
    from edge_service.inputs.recordings import Recordings

    return replace(model, suffixes=(Recordings if model.reads == RECORDINGS else Images).suffixes)
