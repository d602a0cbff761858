"""Measures links and term lists for docs/results.md, beside the nearest-part rule and beside matching the lists."""

import argparse
import json
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from edge_service.inputs.annotations.base import AnnotatedText
from edge_service.inputs.annotations.reading import read_annotations
from edge_service.inputs.base import Entity, Link
from edge_service.inputs.matching import Matcher
from edge_service.inputs.term_lists import read_terms
from edge_service.serving.nearest_part import nearest_part_links
from edge_service.serving.predictor import Predictor
from protofed.job.roles import Role, Roles
from protofed.model.exported import ExportedModel

ONE_PLANT = "scenario.site_links=[[contains, hasPart, hasParticipant, hasProperty, isA], [], []]"
CHINESE = ("learner.types=[部件单元, 故障状态]", "learner.links=[部件故障]", "roles={}")
LARGE_ENCODER = ("learner.encoder=google-bert/bert-base-chinese", "learner.trained_layers=1", "rounds=4")
LISTED_TYPES = ("Item", "Observation")

CASES = {  # the example, its data, and what is set
    "links": ("maintie-links", "maintie-links", ()),
    "no-links": ("maintie-links", "maintie-links", ("learner.links=[]",)),
    "one-plant": ("maintie-links", "maintie-links", (ONE_PLANT,)),
    "one-plant-pooled": ("maintie-links", "maintie-links", (ONE_PLANT, "scenario.baseline=pooled")),
    "chinese": ("maintie-links", "zh-links", (*CHINESE, *LARGE_ENCODER)),
    "lists": ("term-lists", "mwo2kg", ()),
}


def f1(truth: Sequence[Any], answers: Sequence[Any]) -> float:
    """Both hold a collection for each text."""
    right = sum(len(set(labelled) & set(found)) for labelled, found in zip(truth, answers, strict=True))
    return 200 * right / sum(map(len, (*truth, *answers)))


def texts_of(folder: Path, part: str) -> list[AnnotatedText]:
    return read_annotations(list(folder.glob(f"{part}.*"))).texts


def lay_out_lists(data: Path, folder: Path) -> Path:
    """The lists of parts and of faults, and the training texts without their tags."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("parts.txt", "faults.csv"):
        shutil.copyfile(data / "term-lists" / name, folder / name)
    (folder / "orders.txt").write_text("".join(f"{text.text}\n" for text in texts_of(data / "mwo2kg", "train")))
    return folder


def by_rule(text: str, entities: Sequence[Entity], roles: Roles, usual: Counter[tuple[str, str, str]]) -> list[Link]:
    """The rule's links, each with the type and direction that its two entities' types mostly have in training."""
    links = []
    for link in nearest_part_links(text, entities, roles):
        one, other = entities[link.head], entities[link.tail]
        choices = [Link(head, tail, name) for head, tail in ((one, other), (other, one)) for *_, name in usual]
        links.append(max(choices, key=lambda choice: usual[choice.head.type, choice.tail.type, choice.type]))
    return links


def to_parts(links: Sequence[Link], roles: Roles) -> list[Link]:
    """Those between a part and a fault or an action, which are all that the rule can give."""
    ends = ({roles.of(link.head.type), roles.of(link.tail.type)} for link in links)
    return [link for link, both in zip(links, ends, strict=True) if Role.PART in both and both - {Role.PART, None}]


def score(run: Path, data: Path, name: str, options: argparse.Namespace) -> dict[str, float]:
    model = ExportedModel.read(run / "model")
    texts, roles = texts_of(options.data / name, options.part), model.job.roles
    results = Predictor.load(model, options.device, options.models).extract([text.text for text in texts])
    found = [[Entity(entity.start, entity.end, entity.type) for entity in result.entities] for result in results]
    if name == "mwo2kg":
        truth = [[entity for entity in text.entities if entity.type in LISTED_TYPES] for text in texts]
        matcher = Matcher(read_terms([data / "parts.txt", data / "faults.csv"], LISTED_TYPES))
        return {"f1": f1(truth, found), "matching": f1(truth, [matcher.find(text.text) for text in texts])}
    trained_on = (link for text in texts_of(data, "train") for link in text.links or ())
    usual = Counter((link.head.type, link.tail.type, link.type) for link in trained_on)
    links = {"rule": [by_rule(text.text, own, roles, usual) for text, own in zip(texts, found, strict=True)]}
    if model.job.learner.settings.get("links"):
        links["link_f1"] = [
            [Link(own[link.head], own[link.tail], link.type) for link in result.links]
            for result, own in zip(results, found, strict=True)
        ]
    scores = {"f1": f1([text.entities for text in texts], found)}
    for source, answers in links.items():
        sides = [text.links or () for text in texts], answers
        scores[source] = f1(*sides)
        scores[f"{source} to parts"] = f1(*([to_parts(own, roles) for own in side] for side in sides))
    return scores


def measure(case: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    example, name, overrides = CASES[case]
    run = options.out / f"{case}-{seed}"
    data = lay_out_lists(options.data, run.with_suffix(".data")) if name == "mwo2kg" else options.data / name
    command = [sys.executable, "-m", "ops_cli", "run", example, f"--data={data}", f"--out={run}", "--overwrite"]
    command += [f"--set={override}" for override in (f"seed={seed}", "scoring.every=100", *overrides)]
    command += [f"--device={options.device}", *[f"--models={options.models}"] * bool(options.models)]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return score(run, data, name, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--part", choices=("dev", "test"), default="test", help="dev is for choosing settings")
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--models", type=Path)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    for case in options.cases:
        runs = []
        for seed in options.seeds:
            runs.append(measure(case, seed, options))
            print(f"{case}, seed {seed}: {json.dumps({k: round(v, 1) for k, v in runs[-1].items()})}", flush=True)
        if len(runs) > 1:
            columns = {key: [run[key] for run in runs] for key in runs[0]}
            print(f"{case}:", ", ".join(f"{k} {mean(v):.1f} ± {stdev(v):.1f}" for k, v in columns.items()), flush=True)


if __name__ == "__main__":
    main()
