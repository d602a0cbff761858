"""Each learner on a GPU. These skip where there is none."""

import json

import pytest
import torch

from tests.chaos.jobs import JOBS, write_inputs
from tests.harness.command import protofed_json
from tests.harness.pictures import write_classes
from tests.harness.plants import STATISTICS, TINY_MODEL, write_vision_model
from tests.harness.texts import WORDS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

PICTURES = {"data": "pictures", "scenario": {"source": "folder", "shares": 2, "classes_per_task": 3}}
CASES = {
    "conv4": PICTURES | {"learner": JOBS["prototypes"]["learner"]},
    "conv4-mixed": PICTURES | {"learner": {"encoder": {"image_size": 16, "mixed_precision": True}}},
    "adapter": PICTURES | {"learner": {"episodes": 5, "encoder": TINY_MODEL}},
    "statistics": PICTURES | {"learner": STATISTICS},
    "entities": JOBS["entities"],
}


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
