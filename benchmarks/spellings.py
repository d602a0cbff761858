"""How well close spellings are merged: a sample of merges to judge, and the share of known misspellings that is found.

No term list is given to the vocabulary. DATA is the folder of public data that the tests use.
"""

import argparse
import csv
import json
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from edge_service.inputs.annotations.reading import read_annotations
from edge_service.inputs.term_lists import Term
from edge_service.terms.vocabulary import Vocabulary

_DRAWN, _TYPOS = 100, 300


def labelled(*paths: Path) -> tuple[list[str], list[tuple[str, str]]]:
    """The texts of these annotations, and the words and the type of each entity."""
    texts = read_annotations(paths).texts
    return [one.text for one in texts], [(one.text[e.start : e.end], e.type) for one in texts for e in one.entities]


def exported_orders(data: Path) -> list[str]:
    with (data / "excavators.csv").open(encoding="utf-8", newline="") as file:
        return [row["OriginalShorttext"] for row in csv.DictReader(file)]


def found(model: Path, texts: list[str]) -> list[tuple[str, str]]:
    from edge_service.serving.predictor import Predictor
    from protofed.model.exported import ExportedModel

    results = Predictor.load(ExportedModel.read(model)).extract(list(dict.fromkeys(texts)))
    return [(entity.text, entity.type) for result in results for entity in result.entities]


def merges(vocabulary: Vocabulary, entities: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each spelling with the commonest one of its term. Those that differ only in case would be too easy."""
    spellings = defaultdict[str, Counter[str]](Counter)
    for text, entity_type in entities:
        spellings[vocabulary.term(text, entity_type)][text.lower()] += 1
    ranked = (sorted(counts, key=lambda text: (-counts[text], text)) for counts in spellings.values())
    return sorted({(other, first) for first, *others in ranked for other in others})


def edits(one: str, other: str) -> int:
    """Letters put in, left out or replaced, and neighbours swapped."""
    rows = [list(range(len(other) + 1))]
    for i, letter in enumerate(one, 1):
        rows.append([i])
        for j, own in enumerate(other, 1):
            ways = [rows[i - 1][j] + 1, rows[i][j - 1] + 1, rows[i - 1][j - 1] + (letter != own)]
            if i > 1 and j > 1 and (letter, own) == (other[j - 2], one[i - 2]):
                ways.append(rows[i - 2][j - 2] + 1)
            rows[i].append(min(ways))
    return rows[-1][-1]


def is_plain_misspelling(typed: str, right: str) -> bool:
    """One word of four or more letters is wrong, by one or two edits, and is not merely cut short by two letters."""
    if len(typed.split()) != len(right.split()):
        return False
    differing = [pair for pair in zip(typed.split(), right.split(), strict=True) if pair[0] != pair[1]]
    if len(differing) != 1:
        return False
    ((word, meant),) = differing
    return (word + meant).isalpha() and len(word) >= 4 and edits(word, meant) <= 2 and word != meant[:-2]


def known_misspellings(data: Path, texts: Sequence[str]) -> dict[str, object]:
    with (data / "term-lists" / "spellings.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {(row[0].strip(" '").lower(), row[1].strip(" '").lower()) for row in csv.reader(file) if len(row) > 1}
    plain, vocabulary = sorted(row for row in rows if is_plain_misspelling(*row)), Vocabulary.of(texts)
    missed = [row for row in plain if vocabulary.term(row[0]) != vocabulary.term(row[1])]
    return {"rows": len(rows), "plain": len(plain), "merged": len(plain) - len(missed), "missed": missed}


def same_sound_typos(texts: Sequence[str], entities: Sequence[str], seed: int) -> dict[str, dict[str, int]]:
    """Replaces one character of an entity by another of the texts' that sounds the same."""
    from pypinyin import lazy_pinyin

    by_sound, draw = defaultdict[str, list[str]](list), random.Random(seed)
    for character in sorted(set("".join(texts))):
        by_sound[lazy_pinyin(character)[0]].append(character)
    typos: dict[str, str] = {}
    for entity in draw.sample(entities, len(entities)):
        at = draw.randrange(len(entity))
        others = [other for other in by_sound[lazy_pinyin(entity[at])[0]] if other != entity[at]]
        if others and len(entity) > 1 and len(typos) < _TYPOS:
            typos[entity[:at] + draw.choice(others) + entity[at + 1 :]] = entity
    vocabularies = {
        "unlisted": Vocabulary.of([*texts, *typos]),
        "listed": Vocabulary.of([*texts, *typos], list(map(Term, sorted(set(entities))))),
    }
    return {name: Counter(_outcome(one, *typo) for typo in typos.items()) for name, one in vocabularies.items()}


def _outcome(vocabulary: Vocabulary, typed: str, right: str) -> str:
    term = vocabulary.term(typed)
    return "merged" if term == vocabulary.term(right) else "left" if term == Vocabulary().term(typed) else "wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument(
        "--model", type=Path, help="finds the entities of excavators.csv; without it, mwo2kg's are used"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    orders, (raw, entities) = exported_orders(options.data), labelled(options.data / "mwo2kg")
    english = (
        merges(Vocabulary.of(orders), found(options.model, orders))
        if options.model
        else merges(Vocabulary.of(raw), entities)
    )
    reports, parts = labelled(options.data / "annotations" / "long-reports.conll")
    figures = {
        "merges": len(english),
        "to judge": random.Random(options.seed).sample(english, min(_DRAWN, len(english))),
        "spellings.csv": known_misspellings(options.data, [*raw, *orders]),
        "Chinese spellings": len({text for text, _ in parts}),
        "Chinese merges to judge": merges(Vocabulary.of(reports), parts),
        "Chinese typos": same_sound_typos(reports, [text for text, _ in parts], options.seed),
    }
    print(json.dumps(figures, ensure_ascii=False))


if __name__ == "__main__":
    main()
