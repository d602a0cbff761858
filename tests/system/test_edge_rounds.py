"""A real edge, stepped by hand, beside a scripted one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from edge_service.agent.agent import Agent, CannotCarryOn
from edge_service.encoders.conv4 import Network
from edge_service.hardware import Host
from edge_service.inputs.base import by_class
from edge_service.inputs.images import load_pixels
from edge_service.state import EdgeStore
from edge_service.tasks.scenario import open_stream
from protofed.job.encoders import Conv4Settings
from protofed.job.spec import JobSpec
from protofed.rounds import Phase
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.command import wait_for
from tests.harness.pictures import write_classes
from tests.harness.scripted import ScriptedEdge

ENCODER = {"image_size": 16, "channels": 1, "width": 8}


@pytest.fixture
def agent(cloud, tmp_path):
    link = cloud.link(cloud.enrol("a"))
    return Agent(link, EdgeStore(tmp_path), Host(torch.device("cpu")), tmp_path, lambda: 1)


def class_means(tensors, samples, *, training=False):
    network = Network(Conv4Settings(**ENCODER)).train(training)
    network.load_state_dict({name: torch.as_tensor(tensor) for name, tensor in tensors.items()})
    return {
        label: network(torch.tensor(np.stack([load_pixels(s.source, 16, 1) for s in members]))).mean(0).tolist()
        for label, members in by_class(samples).items()
    }


def close(found, expected):
    return found.keys() == expected.keys() and all(np.allclose(found[k], expected[k], atol=1e-5) for k in expected)


def test_old_prototypes_come_from_the_base_and_new_ones_from_the_trained_model_in_eval_mode(cloud, agent, tmp_path):
    other = ScriptedEdge(cloud, "b")
    # The memory holds every sample, so that the prototypes are means over both tasks.
    cloud.submit(2, learner={"episodes": 5, "memory_per_class": 60, "encoder": ENCODER})
    with ThreadPoolExecutor() as pool:
        pool.submit(other.next)
        agent.poll()
    for number in (1, 2):
        base = other.next(Phase.TRAINING).fetch()
        agent.poll()
        trained = load_file(next(tmp_path.glob(f"jobs/*/round-{number}/update.safetensors")))
        other.upload(base)  # so that the next version is neither edge's trained model
        agent.poll()
        other.next(Phase.SEALING).link.report_prototypes(other.step, {})
        agent.poll()
        other.next(Phase.SCORING).link.report_scores(other.step, [])

    stream, _ = open_stream(JobSpec.from_json(cloud.job().job_json), tmp_path, share=1)
    samples = {*stream.task(0), *stream.task(1)}
    assert cloud.json("round", "show", "job", 1)["edges"][0]["old_prototypes"] == {}
    sent = cloud.json("round", "show", "job", 2)["edges"][0]
    for key, right, wrong in (("old_prototypes", base, trained), ("new_prototypes", trained, base)):
        assert close(sent[key], class_means(right, samples))
        assert not close(sent[key], class_means(right, samples, training=True))
        assert not close(sent[key], class_means(wrong, samples))


def test_an_edge_stops_training_when_the_job_is_cancelled_and_forgets_its_samples(cloud, agent, tmp_path):
    cloud.submit(learner={"episodes": 10**9, "encoder": ENCODER})
    agent.poll()
    with ThreadPoolExecutor() as pool:
        training = pool.submit(agent.poll)
        wait_for(lambda: cloud.job().round == 1 and cloud.job().shares[0].progress > 0)
        cloud.rpc.CancelJob(pb.CancelJobRequest(name="job"))
        training.result(timeout=60)
    assert list(tmp_path.glob("jobs/*"))
    agent.poll()
    assert not list(tmp_path.glob("jobs/*"))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"scenario": {"shares": 1}, "data": "surface"}, "surface does not exist"),
        ({"learner": "protoypes"}, "no learner named 'protoypes' is installed; did you mean 'prototypes'?"),
    ],
)
def test_an_edge_that_cannot_do_a_job_fails_it_with_the_cause(cloud, agent, keys, cause):
    cloud.submit(**keys)
    agent.poll()
    message = cloud.command("job", "watch", "job", status=1).stderr
    assert "the job failed: a: " in message
    assert cause in message


@pytest.mark.parametrize("fault", ["does not exist", "are not those that the job began with"])
def test_an_edge_restarted_without_its_data_stops_and_the_job_waits_for_it(cloud, tmp_path, fault):
    credential = cloud.enrol("a")

    def restart(data):
        return Agent(cloud.link(credential), EdgeStore(tmp_path), Host(torch.device("cpu")), tmp_path / data, lambda: 1)

    write_classes(tmp_path / "right/job")
    if "began" in fault:
        write_classes(tmp_path / "wrong/job", count=13)
    cloud.submit(rounds=1, scenario={"source": "own-folder", "shares": 1}, learner={"episodes": 1, "encoder": ENCODER})
    agent = restart("right")
    agent.poll()
    agent.poll()
    with pytest.raises(CannotCarryOn, match=fault):
        restart("wrong").poll()
    agent = restart("right")
    agent.poll()
    agent.poll()
    assert cloud.json("job", "watch", "job")["classes"] == ["columns", "dots", "rows"]


def test_an_edge_fetches_a_version_again_that_was_damaged_on_its_disk(cloud, agent, tmp_path, caplog):
    cloud.submit(rounds=1, learner={"episodes": 1, "encoder": ENCODER})
    for _ in ("initialising", "training", "sealing"):
        agent.poll()
    (cached,) = tmp_path.glob("jobs/*/version-*")
    sound = cached.read_bytes()
    cached.write_bytes(sound[:-4] + b"\xff" * 4)
    agent.poll()
    assert cached.read_bytes() == sound
    assert "does not match its hash, and is fetched again" in caplog.text
