"""What every kind of input shares: labelled samples, the data sets that they come in, and how some are held out."""

import hashlib
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
from chardetng_py import EncodingDetector
from charset_normalizer import from_bytes
from charset_normalizer.utils import identify_sig_or_bom
from numpy.typing import NDArray

from edge_service.inputs.parts import UNKNOWN, Origin, find_parts
from protofed import limits
from protofed.errors import BadInput
from protofed.job.scenarios import ImageScenario
from protofed.model.tensors import Array
from protofed.names import some

log = logging.getLogger(__name__)

OVERSHOOT = 1.75
"""Whole parts may take the held-out samples to this many times what was asked for."""

_SAMPLE_BYTES, _LEAD_BYTES = 256 * 1024, 1024  # the sample starts a little before the first byte beyond ASCII
# Python's codec for a guess, where Windows writes more or other characters than the name says.
_CODECS = {"Shift_JIS": "cp932", "Big5": "cp950", "EUC-KR": "cp949", "ISO-8859-2": "cp1250"}
# How many bytes beyond ASCII, in distinct words, a guess needs. Any other needs 32: short Chinese is taken for it.
_NEEDS = {"cp932": 1, "windows-1252": 1, "cp950": 3, "gb18030": 4, "cp1250": 8, "windows-1250": 8, "windows-1251": 8}

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

Source = Path | Array
"""One input, as an encoder's `prepare` is given it.

An image is its file or its pixels. A window of a recording is float64[column, row]. Of any other kind of input, it is
what `InputKind.read` returns.
"""


@dataclass(frozen=True)
class HealthyStart:
    """The first windows of a machine's recording, in a job that says that each file starts healthy."""

    key: str
    """A hash of their content."""
    windows: Sequence[Source] = field(compare=False)


def window_key(content: str, start: HealthyStart | None) -> str:
    """A window's key, from that of its content. After another start it departs differently, and is another sample."""
    return content_key(start.key + content) if start else content


@dataclass(frozen=True)
class Sample:
    """One labelled input. The task that a learner of classes trains on is a list of these."""

    key: str
    """A hash of the content: a copy under another name is the same sample."""
    label: str
    """Its class, as this site names it."""
    source: Source = field(compare=False)
    prepared: bool = False
    """Whether `source` is what the learner's `prepare` made of the original, as it is for samples from an inbox."""
    was: str | None = None
    """For a correction: the label under which an earlier task brought this sample."""
    origin: Origin = field(default=UNKNOWN, compare=False)
    """Tells which samples are of one part or run."""
    reference: bool = field(default=False, compare=False)
    """Whether the user has set it aside for scores, as under test/. Nothing may be fitted on it."""
    start: HealthyStart | None = field(default=None, compare=False, kw_only=True)
    """For a window that is not `prepared`: what it departs from."""

    @classmethod
    def of(cls, source: Source, label: str) -> "Sample":
        return cls(content_key(source), label, source)

    @property
    def where(self) -> str:
        """Names the sample in a message."""
        return str(self.source) if isinstance(self.source, Path) else f"one of the class {self.label!r}"


@dataclass(frozen=True, order=True)
class Entity:
    """A labelled span, which covers `text[start:end]`."""

    start: int
    end: int
    type: str

    def overlaps(self, other: "Entity") -> bool:
        return self.start < other.end and other.start < self.end


@dataclass(frozen=True, order=True)
class Link:
    """A typed relation from one entity of a text to another."""

    head: Entity
    tail: Entity
    type: str


@dataclass(frozen=True)
class TextSample:
    """One text with its labels. The task that a learner of texts trains on is a list of these."""

    text: str
    entities: tuple[Entity, ...]
    annotated: frozenset[str]
    """The types that were looked for. Of any other type, the text may hold entities that nobody marked."""
    reference: bool = field(default=False, compare=False)
    """As `Sample.reference`. Only an inbox sets it."""
    links: tuple[Link, ...] = ()
    """Both ends of each are among `entities`."""
    linked: frozenset[str] = frozenset()
    """The types of link that were looked for, between the entities of the `annotated` types."""
    matches: tuple[Entity, ...] = ()
    """Where the plant's term lists match, which says nothing of the other words.

    They are sorted, of types that are not `annotated`, and overlap neither `entities` nor one another.
    """

    label = ""  # texts are split as if they were of one class

    def stored(self) -> list[Any]:
        """As JSON holds it."""
        plain = [self.text, list(map(astuple, self.entities)), sorted(self.annotated)]
        more = [list(map(astuple, self.links)), sorted(self.linked), list(map(astuple, self.matches))]
        return plain + more if any(more) else plain

    @classmethod
    def from_stored(cls, stored: Sequence[Any]) -> Self:
        text, entities, annotated, *more = stored
        links, linked, matches = more or ((), (), ())
        return cls(
            text,
            tuple(Entity(*entity) for entity in entities),
            frozenset(annotated),
            links=tuple(Link(Entity(*head), Entity(*tail), name) for head, tail, name in links),
            linked=frozenset(linked),
            matches=tuple(Entity(*match) for match in matches),
        )

    @cached_property
    def key(self) -> str:
        return content_key(self.text)

    @property
    def where(self) -> str:
        return repr(self.text[:40])


AnySample = TypeVar("AnySample", Sample, TextSample)
HoldOut = Callable[[Sequence[AnySample], float], tuple[list[AnySample], list[AnySample]]]
"""Splits samples into those that are kept and those that are held out: about that fraction of each class."""


@dataclass(frozen=True)
class DataSet(Generic[AnySample]):
    train: Sequence[AnySample]
    validation: Sequence[AnySample] = ()
    test: Sequence[AnySample] = ()
    thresholds: Sequence[AnySample] = ()
    """Set aside from the training part, to learn how far from its class a sample may lie."""


_Item = TypeVar("_Item")


class LazyList(Sequence[_Item]):
    """A list whose items are made each time that they are asked for."""

    def __init__(self, length: int, make: Callable[[int], _Item]) -> None:
        self._places = range(length)
        self._make = make

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        places = self._places[index]
        return list(map(self._make, places)) if isinstance(index, slice) else self._make(places)


def content_key(content: Source | str) -> str:
    """The SHA-256 of a file's bytes, an array's values or a text."""
    if isinstance(content, Path):
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    as_bytes = content.encode(errors="surrogatepass") if isinstance(content, str) else content.tobytes()
    return hashlib.sha256(as_bytes).hexdigest()


def read_text(path: Path, encoding: str | None = None) -> str:
    """A text file's content, by its byte-order mark, as UTF-8, or else in `encoding` or the likeliest one.

    Raises BadInput. The mark is left out, and line ends stay as they are.
    """
    try:
        if not path.is_file():  # a pipe or a device has no size to check, and may never end
            raise BadInput(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
        if path.stat().st_size > limits.TEXT_FILE_BYTES:
            raise BadInput(f"{path} is past the limit of {limits.TEXT_FILE_BYTES // 1024**2} MiB: split it")
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    # With no sample to judge, validity alone decides, and a mark and UTF-8 come first. Tags and codes look like noise
    # to the library, which would turn down the right encoding for them.
    match = from_bytes(
        content,
        cp_isolation=["utf_8", identify_sig_or_bom(content)[0] or encoding or _likeliest_encoding(content)],
        cp_exclusion=["utf_8"] if b"\0" in content else None,
        steps=1,
        chunk_size=0,
        preemptive_behaviour=False,
    ).best()
    if match is None or "\0" in (text := str(match)):
        raise BadInput(
            f"{path} is not text in UTF-8{f' or {encoding}' if encoding else ', and its encoding is in doubt'}: "
            "save it as UTF-8, or name its encoding in the job's files.encoding"
        )
    return text.lstrip("\ufeff")


def _likeliest_encoding(content: bytes) -> str:
    """The guess of Firefox's detector, from a sample, as it is slow. UTF-8 if it is in doubt."""
    plain = re.match(rb"[\0-\x7f]*", content)
    start = max((plain.end() if plain else 0) - _LEAD_BYTES, 0)
    # It goes by neighbouring characters, which Chinese and Japanese CoNLL files put on lines of their own.
    sample = re.sub(rb"(?m)^([\x81-\xfe].)[ \t].*\n", rb"\1", content[start : start + _SAMPLE_BYTES])
    detector = EncodingDetector()
    detector.feed(sample, last=False)  # a character that is cut off says nothing against an encoding
    guess, words = detector.guess(tld=None, allow_utf8=True), set(re.findall(rb"[A-Za-z\x80-\xff]+", sample))
    telling = len(b"".join(words).translate(None, bytes(range(128))))
    codec = "gb18030" if guess == "EUC-JP" and telling < 8 else _CODECS.get(guess, guess)  # such as 温度 alone
    may_be_kanji = codec == "windows-1252" and re.search(rb"[\x80-\xff]{3}", sample)
    return codec if telling >= (32 if may_be_kanji else _NEEDS.get(codec, 32)) else "utf_8"


def by_class(samples: Iterable[AnySample]) -> dict[str, list[AnySample]]:
    """The samples of each class, in an order that depends on content alone, not on file names."""
    classes: dict[str, list[AnySample]] = {}
    for sample in sorted(samples, key=lambda sample: (sample.label, sample.key)):
        classes.setdefault(sample.label, []).append(sample)
    return classes


def without_copies(data_sets: Sequence[DataSet[AnySample]]) -> list[DataSet[AnySample]]:
    """Each distinct sample once in all the data sets. One that is both held out and for training stays held out."""
    seen: dict[str, AnySample] = {}
    copies = []

    def fresh(samples: Sequence[AnySample]) -> list[AnySample]:
        kept = []
        for sample in samples:
            if sample.key in seen:
                copies.append(sample)
            else:
                kept.append(seen.setdefault(sample.key, sample))
        return kept

    test = [fresh(data.test) for data in data_sets]
    validation = [fresh(data.validation) for data in data_sets]
    thresholds = [fresh(data.thresholds) for data in data_sets]
    train = [fresh(data.train) for data in data_sets]
    if copies:
        log.warning("left out copies of other samples: %d, such as %s", len(copies), copies[0].where)
    if conflicts := [copy for copy in copies if copy.label != seen[copy.key].label]:
        pairs = [f"{copy.where} and {seen[copy.key].where}" for copy in conflicts]
        log.warning("the same content is in more than one class: %s; keep it in the right one only", some(pairs))
    return [DataSet(*parts) for parts in zip(train, validation, test, thresholds, strict=True)]


def hold_out_by_content(samples: Sequence[AnySample], fraction: float) -> tuple[list[AnySample], list[AnySample]]:
    """Holds out each class's samples with the lowest hashes, so that every seed is scored on the same ones."""
    kept, held_out = [], []
    for members in by_class(samples).values():
        count = min(max(round(len(members) * fraction), 1), len(members) - 1)
        held_out += members[:count]
        kept += members[count:]
    return kept, held_out


def part_numbers(samples: Sequence[Sample]) -> Indices:
    """`find_parts` of one class's samples. Give them as they were read, as shots of a part have neighbouring names."""
    return find_parts(LazyList(len(samples), lambda row: samples[row].origin))


def in_classes(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """As `by_class`, but each class keeps its order."""
    classes: dict[str, list[Sample]] = {}
    for sample in samples:
        classes.setdefault(sample.label, []).append(sample)
    return dict(sorted(classes.items()))


def hold_out_parts(samples: Sequence[Sample], fraction: float, least: int = 1) -> tuple[list[Sample], list[Sample]]:
    """As `hold_out_by_content`, by whole parts. A class that has `least` samples keeps that many."""
    kept, held_out = [], []
    for members in in_classes(samples).values():
        parts, total = part_numbers(members).tolist(), len(members)
        sizes, wanted = np.bincount(parts), max(round(total * fraction), 1)
        most = min(OVERSHOOT * wanted, total - (least if total >= least else 1))
        chosen, count = set(), 0
        for part in dict.fromkeys(parts[row] for row in sorted(range(total), key=lambda row: members[row].key)):
            if count < wanted and count + sizes[part] <= most:
                chosen.add(part)
                count += sizes[part]
        held_out += [member for member, part in zip(members, parts, strict=True) if part in chosen]
        kept += [member for member, part in zip(members, parts, strict=True) if part not in chosen]
    return kept, held_out


def split(
    data: DataSet[AnySample], *, validate: bool, fraction: float, hold_out: HoldOut[AnySample] | None = None
) -> tuple[Sequence[AnySample], Sequence[AnySample]]:
    """The samples to train on and those to score on. With `validate`, neither holds a test sample."""
    hold_out = hold_out or hold_out_by_content
    train, validation, test = data.train, data.validation, data.test
    if not test:
        test, validation = validation, ()
    if not test:
        train, test = hold_out(train, fraction)
    if validate and not validation:
        train, validation = hold_out(train, fraction)
    return train, validation if validate else test


def divide(
    data: DataSet[Sample], scenario: ImageScenario, hold_out: HoldOut[Sample] | None = None, least: int = 1
) -> DataSet[Sample]:
    """The scenario's final parts: to train on, to score on (as `test`, whatever it came from) and for thresholds.

    `least` is as for `hold_out_parts`.
    """
    hold_out = hold_out or (partial(hold_out_parts, least=least) if scenario.whole_parts else hold_out_by_content)
    own = ([replace(sample, reference=True) for sample in part] for part in (data.validation, data.test))
    data = DataSet(data.train, *own)
    validate = scenario.score_on == "validation"
    train, scored = split(data, validate=validate, fraction=scenario.held_out_fraction, hold_out=hold_out)
    if not (fraction := scenario.for_thresholds(scores_on_reference=any(sample.reference for sample in scored))):
        return DataSet(train, test=scored)
    train, thresholds = hold_out(train, fraction)
    return DataSet(train, test=scored, thresholds=thresholds)
