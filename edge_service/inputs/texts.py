"""Texts as a kind of input: makes one corpus of a folder's annotation files, term lists and raw orders."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

from edge_service.inputs import folders
from edge_service.inputs.annotations.base import DECLARATION, LINK_DECLARATION, AnnotatedText, BlankCopy, declared_types
from edge_service.inputs.annotations.links import linked_types, with_links, with_merged_links
from edge_service.inputs.annotations.reading import SUFFIXES, part_of
from edge_service.inputs.base import DataSet, Entity, TextSample
from edge_service.inputs.kinds import InputKind, Overview, require_a_site_for_each_share
from edge_service.inputs.matching import Matcher
from edge_service.inputs.orders import PlantFiles, read_plant, text_files
from edge_service.inputs.term_lists import JobTypes, Term
from protofed import limits
from protofed.errors import BadInput, suggestion
from protofed.job.policies import FileRules
from protofed.job.scenarios import ImageScenario, TextScenario, TextSource
from protofed.names import folded, some

log = logging.getLogger(__name__)

WORK_ORDERS = Path(__file__).with_name("work_orders.jsonl")
_SKIPS_SHOWN = 5
# A file is suspect if it has none of a type of which, going by the other files, it should have this many.
_MISSED_ENTITIES = 15

Files = Mapping[Path, Sequence[AnnotatedText]]
Warn = Callable[[str], None]


@dataclass(frozen=True)
class Corpus(DataSet[TextSample]):
    """Its raw orders are in `train`, where they are the texts without `annotated` types."""

    terms: Sequence[Term] = ()


class Texts(InputKind):
    """Labels are in the annotation files, not in folders' names. A learner is given `TextSample`s, and predicts texts.

    The files' types and corrections depend on one another, so they are read together, and never one at a time.
    """

    name = "texts"
    suffixes = SUFFIXES
    scenario_sources = (*get_args(TextSource), "inbox")
    job_types = JobTypes()

    def load(self, scenario: ImageScenario | TextScenario, folder: Path) -> list[DataSet[Any]]:
        assert isinstance(scenario, TextScenario)
        roots = [WORK_ORDERS] if scenario.bundled else _roots(folder, sites=scenario.has_sites)
        require_a_site_for_each_share(len(roots), scenario, folder)
        return [_corpus(root, scenario.max_length, self.job_types, self.rules) for root in roots]

    def overview(self, scenario: ImageScenario | TextScenario, folder: Path) -> Overview:
        roots = _roots(folder, sites=scenario.has_sites)
        return Overview(roots if scenario.has_sites else [])


def _roots(path: Path, *, sites: bool) -> list[Path]:
    """The file or folder or, with `sites`, each folder in it. Each holds texts, going by names alone."""
    if not path.exists():
        raise BadInput(f"the data folder {path} does not exist")
    if sites and (path.is_file() or folders.has_splits(path) or not folders.subfolders(path)):
        raise BadInput(f"{path} does not hold a folder for each site: try --set scenario.source=texts")
    roots = folders.subfolders(path) if sites else [path]
    for root in roots:
        if root.is_dir() and not text_files(root):
            raise BadInput(
                f"{root} holds no annotation files, such as .conll, .jsonl, .json or .ann, and no term lists"
            )
    return roots


def _corpus(root: Path, max_length: int | None, job: JobTypes, rules: FileRules) -> Corpus:
    plant = read_plant(root, job, rules)
    reading = plant.annotations
    for skip in reading.skipped[:_SKIPS_SHOWN]:
        log.warning("skipped %s", skip)
    if (more := len(reading.skipped) - _SKIPS_SHOWN) > 0:
        log.warning("%s: skipped %d more, which `protofed data check` lists", root, more)
    for warning in plant.warnings:
        log.warning("%s: %s", root, warning)
    whole = with_matches(assemble(root, reading.by_file(), log.warning, rules.encoding), plant, log.warning)
    longest = max_length or limits.TEXT_LENGTH
    parts = (whole.train, whole.validation, whole.test)
    train, validation, test = ([sample for sample in part if len(sample.text) <= longest] for part in parts)
    if not train:
        cause = "none is within scenario.max_length" if whole.train else "`protofed data check` says why"
        cause = "it has raw orders, but no list of terms with types" if plant.orders and not whole.train else cause
        cause = "it has term lists, but no orders" if plant.lists and not plant.orders and not whole.train else cause
        raise BadInput(f"{root} gives no texts to train on: {cause}")
    return Corpus(train, validation, test, terms=whole.terms)


def with_matches(annotated: DataSet[TextSample], plant: PlantFiles, warn: Warn) -> Corpus:
    """The annotated texts with the matches of the plant's lists, and its raw orders if a list gives types."""
    matcher, train = Matcher(plant.terms), annotated.train
    if matcher.undecided:
        warn(f"terms that are listed under more than one type, and so are no labels: {matcher.undecided}")
    if matcher:
        known = (sample.text for part in (train, annotated.validation, annotated.test) for sample in part)
        train = [*map(matcher.matched, train), *matcher.raw(plant.texts, known)]
        if not any(sample.matches for sample in train) and not annotated.train:
            warn("the term lists label nothing yet: add the raw orders in which their terms occur")
    elif plant.orders:
        warn("the raw orders teach nothing yet: add a list of terms with their types, such as parts.txt")
    return Corpus(train, annotated.validation, annotated.test, terms=plant.terms)


def match_counts(texts: Iterable[TextSample]) -> dict[str, int]:
    """How many matches there are of each type, in order of name."""
    return dict(sorted(Counter(match.type for text in texts for match in text.matches).items()))


def link_counts(texts: Iterable[TextSample]) -> dict[str, int]:
    return dict(sorted(Counter(link.type for text in texts for link in text.links).items()))


def assemble(
    root: Path, files: Files, warn: Warn, encoding: str | None = None, new: Collection[Path] = ()
) -> DataSet[TextSample]:
    """One corpus of the files that were read from `root`, a file or a folder. Each text occurs once in a part.

    `new` are the files that have reached an inbox since it was last read.
    """
    files = _without_blank_copies(files, new, warn)
    types = _annotated_types(root, files, warn, encoding)
    linked: dict[Path, frozenset[str]] = {}
    for _, declared, members in _scopes(root, files, LINK_DECLARATION, encoding):
        linked |= linked_types(members, declared, warn)
    parts = {file: part_of(file, root) for file in files}
    labelled = {file: [_sample(text, types[file], linked[file]) for text in texts] for file, texts in files.items()}
    samples = {part: _merged({f: labelled[f] for f in files if parts[f] == part}, warn) for part in folders.SPLITS}
    for part, held_out in samples.items():
        if len(held_out) > len(samples["train"]) > 0:
            names = some([str(file) for file in files if parts[file] == part])
            warn(f"more texts are held out than trained on: going by their names, these are {part} data: {names}")
    return DataSet(**samples)


def _without_blank_copies(files: Files, new: Collection[Path], warn: Warn) -> Files:
    """A blank copy counts only in a new file that revises every file that labels its text: it is then a correction."""
    labelled = {file: {text for text in texts if text.entities} for file, texts in files.items()}
    kept = dict(files)
    for file, texts in files.items():
        if not (blank := {text.text for text in texts if isinstance(text, BlankCopy)}):
            continue
        if file in new:
            unrevised = (other for other in files if other in new or not _revises(texts, labelled[other]))
            blank &= {text.text for other in unrevised for text in labelled[other]}
        kept[file] = [text for text in texts if text.entities or text.text not in blank]
        if blank:
            warn(f"{file} has no labels on {len(blank)} texts, so those in its doccano export's other files are used")
    return kept


def _revises(texts: Sequence[AnnotatedText], labelled: set[AnnotatedText]) -> bool:
    """A second export repeats most labels of the first. Another member's file does not."""
    return len(texts) == 1 or 2 * len(labelled.intersection(texts)) >= len(labelled)


def _scopes(
    root: Path, files: Files, declaration: str, encoding: str | None
) -> list[tuple[Path | None, list[str] | None, Files]]:
    """The files by the nearest folder above them that has this declaration, each group with that folder's types."""
    declared = cache(partial(declared_types, encoding=encoding, file=declaration))
    scopes: dict[Path | None, dict[Path, Sequence[AnnotatedText]]] = {}
    for file, texts in files.items():
        above = (folder for folder in file.parents if folder.is_relative_to(root) and declared(folder))
        scopes.setdefault(next(above, None), {})[file] = texts
    return [(folder, declared(folder) if folder else None, members) for folder, members in scopes.items()]


def _annotated_types(root: Path, files: Files, warn: Warn, encoding: str | None) -> dict[Path, frozenset[str]]:
    """The types that each file annotates: those of the nearest types.txt above it, or else all that occur."""
    types: dict[Path, frozenset[str]] = {}
    for folder, declared, members in _scopes(root, files, DECLARATION, encoding):
        found = _counts(text for texts in members.values() for text in texts)
        annotated = frozenset(declared or found)
        for name in sorted(found):
            if folder and folded(name) not in map(folded, annotated):
                hint = suggestion(name, annotated)
                warn(f"{folder / DECLARATION} leaves out {name!r}, so those labels are not used; {hint}")
        _warn_of_gaps(members, found, warn)
        types |= dict.fromkeys(members, annotated)
    return types


def _counts(texts: Iterable[AnnotatedText]) -> Counter[str]:
    return Counter(entity.type for text in texts for entity in text.entities)


def _warn_of_gaps(files: Files, found: Counter[str], warn: Warn) -> None:
    total = sum(map(len, files.values()))
    for file, texts in files.items():
        own, others = _counts(texts), total - len(texts)
        if gaps := [n for n in sorted(found) if not own[n] and found[n] * len(texts) >= _MISSED_ENTITIES * others]:
            warn(
                f"{file} has no {some(gaps)} in {len(texts)} texts, and will teach that they hold none: "
                f"if nobody looked for that, give it a folder with its own {DECLARATION}"
            )


def _sample(text: AnnotatedText, types: frozenset[str], linked: frozenset[str]) -> TextSample:
    sample = TextSample(text.text, text.entities, types)
    return with_links(sample, text.links, linked) if linked and text.links is not None else sample


def _merged(files: Mapping[Path, Sequence[TextSample]], warn: Warn) -> list[TextSample]:
    """Each text once. Its last copy holds for the types that it annotates, and earlier ones fill in the others."""
    samples: dict[str, tuple[TextSample, Path]] = {}
    disputes = Counter[tuple[Path, Path]]()
    unlinked = 0
    for file, texts in files.items():
        for text in texts:
            sample = text
            if text.key in samples:
                earlier, earlier_file = samples[text.key]
                common = set(map(folded, earlier.annotated)) & set(map(folded, sample.annotated))
                if _of_types(earlier, common) != _of_types(sample, common):
                    disputes[earlier_file, file] += 1
                sample = with_merged_links(_filled_in(text, earlier), text, earlier)
                unlinked += bool(text.links or earlier.links) and not sample.linked
            samples[text.key] = sample, file
    for (first, second), count in disputes.items():
        where = f"twice in {first}" if first == second else f"in {first} and in {second}"
        warn(f"texts that are labelled differently {where}: {count}; the later labels are used")
    if unlinked:
        warn(f"texts whose links are left unlabelled, as another copy has other entities and no links: {unlinked}")
    return [sample for sample, _ in samples.values()]


def _of_types(sample: TextSample, names: Iterable[str]) -> list[Entity]:
    wanted = set(map(folded, names))
    return [entity for entity in sample.entities if folded(entity.type) in wanted]


def _filled_in(later: TextSample, earlier: TextSample) -> TextSample:
    others = {name for name in earlier.annotated if folded(name) not in map(folded, later.annotated)}
    kept = _of_types(later, later.annotated)
    added = [e for e in _of_types(earlier, others) if not any(map(e.overlaps, kept))]
    return TextSample(later.text, tuple(sorted([*kept, *added])), later.annotated | others)
