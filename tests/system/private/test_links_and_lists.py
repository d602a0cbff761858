"""What no plant has taught of links stays untaught, however the updates travel."""

import json

import pytest
from safetensors.numpy import load_file

from protofed.private.cipher import KeyRing
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.command import wait_for
from tests.harness.eavesdropping import Wiretap, contents
from tests.harness.plants import Plant
from tests.harness.texts import WORDS, with_links, work_orders, write_encoder

SECRET = "Kreiselpumpe"
LEARNER = {"name": "entities", "types": list(WORDS), "links": ["of", "on"], "encoder": "tiny", "lstm_width": 4}


@pytest.mark.parametrize("keys", [{"private": True}, {"uploads": {"bits": 8}}], ids=["private", "8-bit"])
def test_one_plant_labels_one_link_and_the_other_has_only_a_list(cloud, tmp_path, monkeypatch, request, keys):
    tap, ring, models = Wiretap(monkeypatch), KeyRing().with_new_key(), write_encoder(tmp_path / "models/tiny").parent
    files = {
        "a/orders.jsonl": [json.dumps(with_links(order, ["of"])) for order in work_orders(30)],
        "b/orders.txt": [order["text"] for order in work_orders(30, seed=1)],
        "b/parts.csv": ["term,preferred", f"pump,{SECRET}"],
    }
    for name, lines in files.items():
        (path := tmp_path / "data/job" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines))
    for plant in (Plant(cloud, name, models) for name in "ab"):
        plant.key_file = plant.state / "plants.key"
        ring.write(plant.key_file)
        (plant.state / "data").symlink_to(tmp_path / "data")
        (plant.state / "rules.yaml").write_text("private_only: false")
        request.addfinalizer(plant.start().stop)
    cloud.submit(rounds=2, scenario={"source": "text-sites", "shares": 2}, learner=LEARNER, **keys)
    job = wait_for(lambda: (job := cloud.job()).state != pb.JOB_STATE_RUNNING and job)
    assert job.state == pb.JOB_STATE_FINISHED, job.error
    assert "link_f1" in job.metrics
    cloud.client.export("job", tmp_path / "model", key_file=plant.key_file)
    of, on = load_file(tmp_path / "model/model.safetensors")["head.links.between"].transpose(2, 0, 1)
    assert (of != 0).sum() == 6  # each pair of different types, as no text has two entities of one
    assert not on.any()
    assert not any(SECRET.encode() in blob for blob in (*tap.messages, *contents(cloud.state, cloud.log)))
