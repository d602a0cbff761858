"""Counts exact matches of entities and links, for a job's scores and for `evaluate`. It imports no torch."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from edge_service.inputs.base import Entity, Link, TextSample
from protofed.model.scores import Tally
from protofed.names import folded

LINK = "link_"
"""Begins the names of the links' metrics, such as `link_f1`."""

Labelled = TypeVar("Labelled", Entity, Link)


def comparable(sample: TextSample, found: Iterable[Entity], types: Collection[str]) -> tuple[set[Entity], set[Entity]]:
    """The labelled entities and the found ones, spelt as the job's `types`.

    A text is scored only on the types that it was annotated for: its labels say nothing of the others.
    """
    scored = _looked_for(types, sample.annotated)
    truth, answers = (
        {replace(entity, type=name) for entity in entities if (name := scored.get(folded(entity.type)))}
        for entities in (sample.entities, found)
    )
    return truth, answers


def comparable_links(
    sample: TextSample, found: Iterable[Link], types: Collection[str], link_types: Collection[str]
) -> tuple[set[Link], set[Link]]:
    """The same for links. One counts if its own type was looked for, and so were the types of both its ends."""
    ends, scored = _looked_for(types, sample.annotated), _looked_for(link_types, sample.linked)

    def spelt(links: Iterable[Link]) -> Iterator[Link]:
        for link in links:
            head, tail = ends.get(folded(link.head.type)), ends.get(folded(link.tail.type))
            if head and tail and (name := scored.get(folded(link.type))):
                yield Link(replace(link.head, type=head), replace(link.tail, type=tail), name)

    return set(spelt(sample.links)), set(spelt(found))


def _looked_for(names: Collection[str], looked_for: Collection[str]) -> dict[str, str]:
    wanted = set(map(folded, looked_for))
    return {folded(name): name for name in names if folded(name) in wanted}


def match_tallies(texts: Iterable[tuple[set[Labelled], set[Labelled]]], prefix: str = "") -> list[Tally]:
    """Each type's precision, recall and F1, from what `comparable` or `comparable_links` gives for each text."""
    labelled, found, right = Counter[str](), Counter[str](), Counter[str]()
    for truth, answers in texts:
        for counter, items in ((labelled, truth), (found, answers), (right, truth & answers)):
            counter.update(item.type for item in items)
    tallies = []
    for name in sorted(labelled + found):
        tallies += [
            Tally(f"{prefix}precision", right[name], found[name], name),
            Tally(f"{prefix}recall", right[name], labelled[name], name),
            Tally(f"{prefix}f1", 2 * right[name], found[name] + labelled[name], name),
        ]
    return tallies
