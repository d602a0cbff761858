"""A job and its exported model outlast a hub whose weights change, whose downloads fail, or which never answers."""

from contextlib import ExitStack

from edge_service.serving.status import served_models
from tests.harness.command import protofed_json, start, wait_for
from tests.harness.encoders import NAME
from tests.harness.hub import MockHub
from tests.harness.plants import INBOX, drop, write_vision_model


def test_stored_models_open_and_running_jobs_carry_on_whatever_the_hub_does(cloud, tmp_path):
    with MockHub() as hub, ExitStack() as stack:

        def publish(seed):
            return hub.publish(NAME, write_vision_model(tmp_path / f"weights-{seed}", seed=seed) / "tiny-vision")

        def variables(machine):
            return hub.variables(tmp_path / f"{machine}-home") | {"OMP_NUM_THREADS": 1}

        def serve(site, **invite):
            arguments = ("edge", "serve", "--state", tmp_path / site, "--device", "cpu")
            edge = stack.enter_context(start(*arguments, log=tmp_path / f"{site}.log", **variables(site), **invite))
            stack.callback(edge.kill)
            return edge

        def teach(site, kind):
            drop(tmp_path / site / "data/job" / kind, kind, 6)

        def serves(site, *classes):
            wait_for(lambda: [model.classes for model in served_models(tmp_path / site)] == [classes])

        def names(kind, *source, **more):
            (picture,) = drop(tmp_path / "asked", kind, 1)
            return protofed_json("predict", *source, picture, **more)[0]["label"]

        commit = publish(0)
        learner = {"name": "statistics", "encoder": {"name": "pretrained", "model": NAME, "image_size": 24}}
        cloud.submit(rounds=1, scenario=INBOX, learner=learner)
        teach("berlin", "rows")
        berlin = serve("berlin", PROTOFED_INVITE=cloud.invite("berlin"))
        serves("berlin", "rows")
        cloud.command("model", "export", "job", "--out", tmp_path / "model")
        exported = ("--model", tmp_path / "model", "--device", "cpu")

        # A machine that has the encoder asks the hub nothing, so all of its faults are alike there.
        publish(1)
        hub.requests.clear()
        for hub.fault in (None, "failing", "silent"):
            assert names("rows", *exported, **variables("berlin")) == "rows"
        berlin.kill()
        berlin.wait()
        serve("berlin")
        teach("berlin", "dots")
        serves("berlin", "dots", "rows")
        assert names("dots", "--state", tmp_path / "berlin") == "dots"
        assert hub.requests == []

        # One that lacks it says why while the hub is silent, and later gets the job's commit and not the latest.
        teach("suzhou", "columns")
        serve("suzhou", PROTOFED_INVITE=cloud.invite("suzhou"))
        wait_for(lambda: "no progress" in (tmp_path / "suzhou.log").read_text())
        hub.fault = None
        assert names("rows", *exported, **variables("office")) == "rows"
        serves("suzhou", "columns", "dots", "rows")
        serves("berlin", "columns", "dots", "rows")
        assert names("rows", "--state", tmp_path / "suzhou") == "rows"
        for machine in ("office", "suzhou"):
            assert [folder.name for folder in tmp_path.glob(f"{machine}-home/hub/*/snapshots/*")] == [commit]
