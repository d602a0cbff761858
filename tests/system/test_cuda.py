"""Each learner on a GPU, which skips where there is none, and `make gpu-check`, which also runs CPU against CPU."""

import json
import subprocess
import sys

import pytest
import torch

from tests import gpu_check
from tests.chaos.jobs import JOBS, write_inputs
from tests.harness.command import ROOT, environment, protofed_json
from tests.harness.pictures import write_classes
from tests.harness.plants import STATISTICS, TINY_MODEL, write_vision_model
from tests.harness.texts import WORDS

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

PICTURES = {"data": "pictures", "scenario": {"source": "folder", "shares": 2, "classes_per_task": 3}}
CASES = {
    "conv4": PICTURES | {"learner": JOBS["prototypes"]["learner"]},
    "conv4-mixed": PICTURES | {"learner": {"encoder": {"image_size": 16, "mixed_precision": True}}},
    "adapter": PICTURES | {"learner": {"episodes": 5, "encoder": TINY_MODEL}},
    "statistics": PICTURES | {"learner": STATISTICS},
    "entities": JOBS["entities"],
}


@needs_gpu
@pytest.mark.parametrize("case", CASES)
def test_a_model_trained_on_a_gpu_predicts_alike_there_and_on_the_cpu(case, tmp_path):
    job, models = CASES[case], tmp_path / "models"
    for folder in (tmp_path / "data", models):
        folder.mkdir()
    write_inputs(tmp_path)
    write_vision_model(models)
    write_classes(tmp_path / "data/pictures", count=30)
    (tmp_path / "job.yaml").write_text(json.dumps(job | {"name": "job", "rounds": 3}))
    options = ("--data", tmp_path / "data" / job["data"], "--models", models, "--out", tmp_path / "run")
    assert protofed_json("run", tmp_path / "job.yaml", *options, "--device", "cuda")["state"] == "finished"
    assert "on cuda" in (tmp_path / "run/logs/edge-1.log").read_text()

    def answers(device):
        inputs = [" ".join(words) for words in WORDS.values()] if case == "entities" else [tmp_path / "data/pictures"]
        found = protofed_json(
            "predict", "--model", tmp_path / "run/model", "--models", models, "--device", device, *inputs
        )
        return [one.get("label") or [(e["type"], e["text"]) for e in one["entities"]] for one in found]

    assert answers("cuda") == answers("cpu") != []


def run_check(*arguments, **variables):
    command = [sys.executable, "-m", "tests.gpu_check", *arguments]
    result = subprocess.run(command, cwd=ROOT, env=environment(**variables), capture_output=True, text=True)
    assert "Traceback" not in result.stderr
    return result


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_gpu_check_passes_every_case(device):
    result = run_check(f"--device={device}")
    assert result.returncode == 0, result.stdout
    assert [line.split()[0] for line in result.stdout.splitlines() if line.endswith(" ok")][1:] == [*gpu_check.CASES]


@pytest.mark.parametrize(
    ("given", "status", "said"), [("false", 0, "There is no NVIDIA GPU here"), ("true", 1, "The GPU cannot be used")]
)
def test_the_gpu_check_says_when_it_has_no_gpu(given, status, said):
    result = run_check(CUDA_VISIBLE_DEVICES="", PROTOFED_EXPECT_GPU=given)
    assert (result.returncode, result.stdout) == (status, f"{said}, so nothing was checked.\n")


@pytest.mark.parametrize(
    ("change", "scores", "repeats", "faults"),
    [
        ({"novelty": 30.001}, (0.95, 1), None, []),
        ({"confidence": 0.61}, (1, 1), True, ["answers unlike the CPU"]),
        ({"confidence": float("nan")}, (1, 1), True, ["answers unlike the CPU"]),
        ({"label": "dots"}, (1, 1), True, ["answers unlike the CPU"]),
        ({}, (0.8, 1), False, ["scores unlike the CPU", "does not repeat"]),
        ({}, (0.33, 0.33), True, ["learns too little"]),
    ],
)
def test_the_gpu_check_tells_rounding_from_a_fault(change, scores, repeats, faults):
    answer = {"label": "rows", "confidence": 0.6, "novelty": 30.0}
    assert gpu_check.Result(*scores, gpu_check.difference([answer | change], [answer]), repeats).faults() == faults
