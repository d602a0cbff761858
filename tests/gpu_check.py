"""`make gpu-check`: trains and serves with every learner on a GPU, and compares with the CPU. See docs/development.md.

A real edge on the GPU and one on the CPU, each with a cloud of its own, run the same small jobs. All data and models
are made on the spot.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from edge_service.client import SiteClient
from edge_service.hardware import Host, choose_device, gpu_trouble
from edge_service.serving.predictor import Predictor
from ops_cli.client import ENDED, connect
from ops_cli.commands.common import interrupt_on_signals
from protofed.errors import ProtofedError, cause_of
from protofed.model.exported import ExportedModel
from protofed.wire.proxy import DIRECT, choose_proxy
from tests.harness import pictures, recordings, surfaces, texts
from tests.harness.command import protofed, protofed_json, start
from tests.harness.plants import INBOX, TINY_MODEL, write_vision_model

LEAST_SCORE = 0.7
"""Of fresh inputs, answered right. Guessing gets a third."""
SCORE_TOLERANCE = 0.15
"""Training on two devices goes apart: they draw other dropout masks, and Adam enlarges the last digits."""
ANSWER_TOLERANCE = 2e-3
"""Between one model's confidences and novelties on the two devices."""
ROUNDED_TOLERANCE, BFLOAT16_TOLERANCE = 0.05, 0.2
"""The same under inspection, whose features are rounded to 8 bits: the last digit can move one by a step."""
FLOAT32_TOLERANCE = 2e-5
"""Against float64, as a part of the largest value. Inputs rounded to TF32 are off by about 3e-4."""
ALL_SECONDS = 540

_FOLDER = {"source": "folder", "shares": 1, "classes_per_task": 3, "threshold_fraction": 0.2}
_WHOLE = {"source": "folder", "shares": 1}
_INSPECTION = surfaces.LEARNER | {"encoder": surfaces.ENCODER | {"model": "tiny-dinov2"}}
_WINDOWS = {"columns": recordings.COLUMNS, "window": 20}
_SMALL = {"image_size": 24, "width": 16}
_ENTITIES = {"name": "entities", "types": list(texts.WORDS), "encoder": "tiny-text", "trained_layers": 1, "epochs": 3}
_ENTITIES |= {"lstm_width": 16, "head_learning_rate": 0.02, "proximal": 0.001, "links": ["of"]}


@dataclass(frozen=True)
class Case:
    data: str
    learner: dict
    scenario: dict = field(default_factory=lambda: _FOLDER)
    classes: dict = field(default_factory=dict)
    tolerance: float = ANSWER_TOLERANCE

    @property
    def standing(self):
        return self.scenario["source"] == "inbox"


CASES = {
    "default-recipe": Case("pictures", {"name": "prototypes"}, _FOLDER | {"samples_per_class": 12}),
    "paper-recipe": Case("pictures", {"recipe": "paper", "episodes": 12, "encoder": _SMALL}),
    "mixed-precision": Case("pictures", {"encoder": _SMALL | {"mixed_precision": True}}),
    "prototypes-pretrained": Case("pictures", {"encoder": TINY_MODEL}),
    "prototypes-conv1d": Case("pumps", {"encoder": {"name": "conv1d", "width": 16, **_WINDOWS}}),
    "statistics-dinov2": Case("pictures", {"name": "statistics", "encoder": TINY_MODEL | {"model": "tiny-dinov2"}}),
    "statistics-recordings": Case(
        "pumps", {"name": "statistics", "encoder": {"name": "window-statistics", **_WINDOWS}}
    ),
    "inspection": Case(
        "surfaces", _INSPECTION | {"mixed_precision": False}, _WHOLE, {"normal": "good"}, ROUNDED_TOLERANCE
    ),
    "inspection-bfloat16": Case("surfaces", _INSPECTION, _WHOLE, {"normal": "good"}, BFLOAT16_TOLERANCE),
    "entities": Case("orders", _ENTITIES, {"source": "texts", "shares": 1}),
    "standing-job": Case("pictures", {"name": "statistics", "encoder": TINY_MODEL}, INBOX),
}


def write_inputs(folder):
    """Writes the data sets and the encoders. Returns, for each data set, fresh inputs and their right answers.

    The answer is None for a picture that is half of one class and half of another: the others' confidences are so
    near 1 that they would hide an error.
    """
    models = folder / "models"
    (write_vision_model(models, "dinov2") / "tiny-vision").rename(models / "tiny-dinov2")
    write_vision_model(models)
    texts.write_encoder(models / "tiny-text")
    pictures.write_classes(folder / "data/pictures", count=30)
    recordings.write_recordings(folder / "data/pumps", count=6)
    # Parts and states are annotated and linked, and actions are taught by a list.
    (orders := folder / "data/orders").mkdir()
    records = map(texts.with_links, texts.work_orders(100, types=("Part", "State")))
    (orders / "orders.jsonl").write_text("\n".join(map(json.dumps, records)))
    (orders / "Action.txt").write_text("\n".join(texts.WORDS["Action"]))

    fresh = {
        "pictures": pictures.write_classes(folder / "asked/pictures", count=10, seed=1),
        "pumps": recordings.write_recordings(folder / "asked/pumps", count=8, seed=1),
    }
    asked = {name: {str(path): path.parent.name for path in sorted(at.glob("*/*"))} for name, at in fresh.items()}
    asked["surfaces"] = {}
    for kind in ("good", "pit", "rust"):  # so large that they are tiled
        surfaces.write_frames(folder / "data/surfaces" / kind, kind, 20, size=(160, 96))
        frames = surfaces.write_frames(folder / "asked/surfaces", kind, 5, seed=1, size=(160, 96))
        asked["surfaces"] |= dict.fromkeys(map(str, frames), kind)
    random = np.random.default_rng(2)
    for row in range(6, 20, 2):
        rows, columns = (pictures.picture(kind, random) for kind in ("rows", "columns"))
        Image.fromarray(np.vstack([rows[:row], columns[row:]])).save(path := folder / f"asked/halves-{row}.png")
        asked["pictures"][str(path)] = None
    asked["orders"] = {order["text"]: (order["label"], [_link_of(order)]) for order in texts.work_orders(40, seed=1)}
    return asked


def _link_of(order):
    types = [label[2] for label in order["label"]]
    return [types.index("State"), types.index("Part"), "of"]


class Site:
    """A cloud and one edge, as processes of their own."""

    def __init__(self, stack, folder, name, device, deadline):
        self.folder = folder / name
        self.folder.mkdir()
        self._stack, self._deadline, self._processes = stack, deadline, {}
        profile = self.folder / "cloud/admin.profile"
        self._operator = ("--profile", profile)
        self._start("cloud", "--listen", "127.0.0.1:0")
        self._wait(profile.exists)
        self._cloud = stack.enter_context(connect(profile))
        invite = protofed("invite", name, *self._operator).stdout.strip()
        inputs = ("--data", folder / "data", "--models", folder / "models")
        self._start("edge", *inputs, "--device", device, "--threads", 1, PROTOFED_INVITE=invite)

    def device(self):
        """As the edge reports it, once it has connected."""
        edges = self._wait(lambda: [e for e in protofed_json("edge", "list", *self._operator) if e["device"]])
        return edges[0]["device"]

    def submit(self, name, case):
        job = {"name": name, "rounds": 1 if case.standing else 2, "data": case.data}
        path = self.folder / f"{name}.yaml"
        path.write_text(json.dumps(job | {"learner": case.learner, "scenario": case.scenario, "classes": case.classes}))
        protofed("job", "submit", path, *self._operator)

    def trained(self, name, case):
        """Waits until the edge serves all that the job has to teach, and returns that version."""

        def served():
            job, _ = self._cloud.job(name)
            if job.error:
                raise ProtofedError(f"the job failed on the {self.folder.name} edge: {job.error}")
            with suppress(ProtofedError), SiteClient.local(self.folder / "edge") as edge:
                for model in edge.models():
                    whole = len(model.classes) == len(pictures.CLASSES) if case.standing else job.state in ENDED
                    if model.job == name and whole and model.version == job.promoted_version:
                        return model.version
            return None

        self._cloud.export(name, self.folder / name, self._wait(served))
        return ExportedModel.read(self.folder / name)

    def ask(self, name, case, inputs):
        """As `predict --json` would print the answers."""
        with SiteClient.local(self.folder / "edge", timeout=60) as edge:
            answers = edge.extract(inputs, name) if case.data == "orders" else [edge.classify(i, name) for i in inputs]
        return [answer.document() for answer in answers]

    def _start(self, part, *arguments, **variables):
        state, log = self.folder / part, self.folder / f"{part}.log"
        process = start(part, "serve", "--state", state, *arguments, log=log, **variables)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        self._processes[log] = process

    def _wait(self, condition):
        while not (value := condition()):
            for log, process in self._processes.items():
                if process.poll() is not None:
                    raise ProtofedError(f"a process has stopped: see {log}")
            if time.monotonic() > self._deadline:
                raise ProtofedError(f"the check has used up its {ALL_SECONDS} s")
            time.sleep(0.1)
        return value


def _decision(answer):
    if "entities" in answer:
        entities = [[entity["start"], entity["end"], entity["type"]] for entity in answer["entities"]]
        return entities, [[link["head"], link["tail"], link["type"]] for link in answer["links"]]
    return answer["label"]


def _figures(answer):
    if "entities" in answer:
        return [found["confidence"] or 0 for found in (*answer["entities"], *answer["links"])]
    return [answer["confidence"], answer.get("novelty") or 0]


def score(answers, right):
    """The share of the inputs with a right answer that got it."""
    return float(np.mean([_decision(a) == truth for a, truth in zip(answers, right, strict=True) if truth]))


def difference(answers, reference):
    """The largest between two devices' figures, relative for those above 1. Infinite if they decide differently."""
    if list(map(_decision, answers)) != list(map(_decision, reference)):
        return np.inf
    ours, theirs = (np.array([figure for a in side for figure in _figures(a)]) for side in (answers, reference))
    return float(np.max(np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1), initial=0))


@dataclass(frozen=True)
class Result:
    score: float
    cpu_score: float
    difference: float
    repeats: bool | None
    """None for a standing job, whose rounds depend on when its edge sees the files."""
    tolerance: float = ANSWER_TOLERANCE

    def faults(self):
        checks = {
            "learns too little": self.score >= LEAST_SCORE,
            "scores unlike the CPU": abs(self.score - self.cpu_score) <= SCORE_TOLERANCE,
            "answers unlike the CPU": self.difference <= self.tolerance,
            "does not repeat": self.repeats is not False,
        }
        return [fault for fault, passed in checks.items() if not passed]

    def cells(self):
        repeats = {True: "yes", False: "no", None: "-"}[self.repeats]
        return f"{self.score:.0%}", f"{self.cpu_score:.0%}", f"{self.difference:.0e}", repeats


def run_case(name, tested, reference, asked):
    case = CASES[name]
    inputs, right = list(asked[case.data]), list(asked[case.data].values())
    tested.submit(name, case)
    reference.submit(name, case)
    model, repeats = tested.trained(name, case), None
    if not case.standing:
        tested.submit(f"{name}-again", case)
        repeats = tested.trained(f"{name}-again", case).version.model_sha256 == model.version.model_sha256
    reference.trained(name, case)
    answers, predictor = tested.ask(name, case, inputs), Predictor.load(model, "cpu", tested.folder.parent / "models")
    on_cpu = [
        answer.document() for answer in (predictor.extract if case.data == "orders" else predictor.classify)(inputs)
    ]
    scores = score(answers, right), score(reference.ask(name, case, inputs), right)
    return Result(*scores, difference(answers, on_cpu), repeats, case.tolerance)


def float32_error(device):
    """Of a convolution and a matrix product, which are what TF32 would round."""
    random, errors = torch.Generator().manual_seed(0), []
    for operation, shapes in {torch.conv2d: [(8, 64, 16, 16), (64, 64, 3, 3)], torch.mm: [(256, 256)] * 2}.items():
        inputs = [torch.randn(shape, generator=random) for shape in shapes]
        exact = operation(*(tensor.double() for tensor in inputs))
        found = operation(*(tensor.to(device) for tensor in inputs)).cpu()
        errors.append(float((found - exact).abs().max() / exact.abs().max()))
    return max(errors)


def _print_row(name, cells, verdict):
    print(f"{name:<23}{''.join(f'{cell:>12}' for cell in cells)}  {verdict}", flush=True)


def _print_verdict(name, cells, faults):
    _print_row(name, cells, f"FAILED: {', '.join(faults)}" if faults else "ok")
    return not faults


def check(device, names, folder):
    """Prints the table. Returns whether each row passed."""
    deadline, host = time.monotonic() + ALL_SECONDS, Host(device)
    print(f"Comparing {host.description} with the CPU, under torch {torch.__version__}.", flush=True)
    if not host.has_bfloat16:
        print("This device has no bfloat16, so mixed precision trains in float32.")
    asked = write_inputs(folder)
    with ExitStack() as stack:
        tested = Site(stack, folder, "tested", str(device), deadline)
        reference = Site(stack, folder, "reference", "cpu", deadline)
        if (found := tested.device()) != host.description:
            raise ProtofedError(f"the edge computes on {found}, not on {host.description}")
        _print_row("\nCASE".ljust(24), ("SCORE", "CPU SCORE", "DIFFERENCE", "REPEATS"), "RESULT")
        error = float32_error(device)
        faults = [] if error <= FLOAT32_TOLERANCE else ["less exact than float32"]
        passed = [_print_verdict("float32", ("-", "-", f"{error:.0e}", "-"), faults)]
        for name in names:
            try:
                result = run_case(name, tested, reference, asked)
            except Exception as failure:  # the other cases still say something
                passed.append(_print_verdict(name, "----", [cause_of(failure)]))
            else:
                passed.append(_print_verdict(name, result.cells(), result.faults()))
    return passed


def main(arguments=None):
    """Returns the exit status: 1 if a check failed or a GPU that is there cannot be used."""
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="auto", help="cuda:N for one GPU of several; cpu tries the check itself")
    parser.add_argument("--case", action="append", choices=CASES, help="run only this one; repeatable")
    options, started = parser.parse_args(arguments), time.monotonic()
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
    choose_proxy(DIRECT)
    try:
        device = choose_device(options.device)
    except ProtofedError as error:
        print(f"Nothing was checked: {error}")
        return 1
    if device.type == "cpu" and options.device.lower() == "auto":
        trouble = gpu_trouble("auto")  # which has been logged
        print(f"{'The GPU cannot be used' if trouble else 'There is no NVIDIA GPU here'}, so nothing was checked.")
        return int(bool(trouble))
    folder = Path(tempfile.mkdtemp(prefix="protofed-gpu-check-"))
    try:
        passed = check(device, list(dict.fromkeys(options.case or CASES)), folder)
    except ProtofedError as error:
        print(f"The check could not run: {error}. The logs are in {folder}.")
        return 1
    if not all(passed):
        print(f"\n{passed.count(False)} of {len(passed)} checks failed. The logs are in {folder}.")
        return 1
    shutil.rmtree(folder)
    print(f"\nAll {len(passed)} checks passed, in {time.monotonic() - started:.0f} s.")
    return 0


if __name__ == "__main__":
    interrupt_on_signals()  # so that the clouds and edges end too
    sys.exit(main())
