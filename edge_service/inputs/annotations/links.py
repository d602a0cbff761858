"""Which types of link each annotation file was labelled for, and the links of a text that was labelled twice."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from edge_service.inputs.annotations.base import LINK_DECLARATION, AnnotatedText
from edge_service.inputs.base import Entity, Link, TextSample
from protofed.errors import suggestion
from protofed.names import folded, some

# A file that has none of a type, where the other files suggest this many, was not labelled for it. Chance gives that
# once in twenty.
_MISSED_LINKS = 3


def linked_types(
    files: Mapping[Path, Sequence[AnnotatedText]], declared: Collection[str] | None, warn: Callable[[str], None]
) -> dict[Path, frozenset[str]]:
    """The types of link that were looked for in each file: those `declared`, or else going by what the files hold."""
    units: dict[Path, list[AnnotatedText]] = {}
    for file, texts in files.items():
        units.setdefault(_unit(file), []).extend(text for text in texts if text.links is not None)
    counts = {unit: Counter(link.type for text in texts for link in text.links or ()) for unit, texts in units.items()}
    found = sum(counts.values(), Counter[str]())
    if declared:
        for name in sorted(name for name in found if folded(name) not in map(folded, declared)):
            warn(f"{LINK_DECLARATION} leaves out {name!r}, so those links are not used; {suggestion(name, declared)}")
        return dict.fromkeys(files, frozenset(declared))
    total = sum(len(texts) for unit, texts in units.items() if counts[unit])
    linked = {}
    for unit, own in counts.items():
        size = len(units[unit])
        gaps = [n for n in sorted(found) if not own[n] and found[n] * size >= _MISSED_LINKS * (total - size)]
        linked[unit] = frozenset(found.keys() - gaps if own else ())
        if own and gaps:
            warn(
                f"{unit} has no links of the type {some(gaps)}, and so says nothing of them: "
                f"if they were looked for, list the types of link in {LINK_DECLARATION}"
            )
    return {file: linked[_unit(file)] for file in files}


def _unit(file: Path) -> Path:
    """What was labelled in one go. brat has a file for each text."""
    return file.parent if file.suffix.lower() == ".ann" else file


def with_links(sample: TextSample, links: Iterable[Link], linked: Iterable[str]) -> TextSample:
    """The sample as labelled for these types of link, with those of the links that join its annotated entities."""
    linked, ends = frozenset(linked), _annotated(sample)
    wanted = set(map(folded, linked))
    kept = (link for link in links if folded(link.type) in wanted and link.head in ends and link.tail in ends)
    return replace(sample, links=tuple(sorted(kept)), linked=linked)


def with_merged_links(merged: TextSample, later: TextSample, earlier: TextSample) -> TextSample:
    """The later copy's links, and the earlier one's of other types.

    A copy that lacks one of the `merged` entities does not count, as nobody has looked for that entity's links.
    """
    ends, links, linked = _annotated(merged), list[Link](), set[str]()
    for copy in (later, earlier):
        if ends <= _annotated(copy):
            known, joined = set(map(folded, linked)), {(link.head, link.tail) for link in links}
            linked |= {name for name in copy.linked if folded(name) not in known}
            links += [x for x in copy.links if folded(x.type) not in known and (x.head, x.tail) not in joined]
    return with_links(merged, links, linked)


def _annotated(sample: TextSample) -> set[Entity]:
    types = set(map(folded, sample.annotated))
    return {entity for entity in sample.entities if folded(entity.type) in types}
