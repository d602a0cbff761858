"""Scores a model of entities on annotated texts, as a job does."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import Any

from edge_service.evaluation.classes import WORST
from edge_service.evaluation.labelled import Labelled
from edge_service.inputs.base import Entity, Link, TextSample
from edge_service.learners.entities.counting import LINK, comparable, comparable_links, match_tallies
from edge_service.serving.results import BY_MODEL, Extraction
from protofed.errors import BadInput
from protofed.model.scores import Tally, pool, pool_by_label
from protofed.names import folded, some

NOTHING = ""
"""In the confusion, for a span that only the labels have, or only the answers."""


def score_texts(
    labelled: Labelled[TextSample], results: Sequence[Extraction], types: Collection[str], links: Collection[str] = ()
) -> dict[str, Any]:
    """The object of `evaluate --json`, from what a model of these `types` and `links` gave for the texts."""
    annotated = sorted({name for sample in labelled.items for name in sample.annotated})
    types = types or annotated  # a plug-in need not list them
    pairs = [
        comparable(sample, [Entity(found.start, found.end, found.type) for found in result.entities], types)
        for sample, result in zip(labelled.items, results, strict=True)
    ]
    if not (tallies := match_tallies(pairs)):
        found = f"they annotate {some(annotated)}" if annotated else "they have no entities"
        raise BadInput(f"the texts have none of the model's types ({some(types)}): {found}")
    by_label, linked = pool_by_label(tallies), sorted({name for sample in labelled.items for name in sample.linked})
    if not links and results[-1].links_by == BY_MODEL:  # a plug-in need not list these either
        links = linked
    link_tallies = _link_tallies(labelled.items, results, types, links)
    mistaken = [(sample.text, *pair) for sample, pair in zip(labelled.items, pairs, strict=True) if pair[0] != pair[1]]
    mistaken.sort(key=lambda entry: len(entry[1] ^ entry[2]), reverse=True)
    return {
        "job": results[-1].job,
        "versions": sorted({result.version for result in results}),
        "part": labelled.part,
        "texts": len(results),
        **pool([*tallies, *link_tallies]),
        "by_label": by_label,
        "by_link": {
            name: {
                **scores,
                "count": sum(t.total for t in link_tallies if (t.label, t.metric) == (name, f"{LINK}recall")),
            }
            for name, scores in pool_by_label(link_tallies).items()
        },
        "unlearnt_links": [name for name in linked if folded(name) not in map(folded, links)],
        "confusion": _confusion(pairs),
        "worst": [
            {"input": text, "missed": _spans(text, truth - answers), "spurious": _spans(text, answers - truth)}
            for text, truth, answers in mistaken[:WORST]
        ],
        "unscored_classes": sorted(set(types).difference(by_label)),
        "unlearnt_classes": [name for name in annotated if folded(name) not in map(folded, types)],
        "skipped": list(map(asdict, labelled.skipped)),
        "warnings": list(labelled.warnings),
    }


def _link_tallies(
    samples: Sequence[TextSample], results: Sequence[Extraction], types: Collection[str], links: Collection[str]
) -> list[Tally]:
    pairs = []
    for sample, result in zip(samples, results, strict=True):
        ends = [Entity(found.start, found.end, found.type) for found in result.entities]
        found = [Link(ends[link.head], ends[link.tail], link.type) for link in result.links]
        pairs.append(comparable_links(sample, found, types, links))
    return match_tallies(pairs, LINK)


def _confusion(pairs: Sequence[tuple[set[Entity], set[Entity]]]) -> dict[str, dict[str, int]]:
    """For each type, what exactly the same spans were answered as."""
    counts: dict[str, Counter[str]] = {}
    for pair in pairs:
        truth, answers = ({(entity.start, entity.end): entity.type for entity in entities} for entities in pair)
        for span in sorted(truth | answers):
            counts.setdefault(truth.get(span, NOTHING), Counter())[answers.get(span, NOTHING)] += 1
    return {name: dict(counts[name].most_common()) for name in sorted(counts)}


def _spans(text: str, entities: set[Entity]) -> list[dict[str, Any]]:
    return [{"type": e.type, "text": text[e.start : e.end], "start": e.start, "end": e.end} for e in sorted(entities)]
