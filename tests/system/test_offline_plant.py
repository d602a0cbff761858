"""The loop of examples/plant.yaml, with its real encoder and data, at plants that cannot reach the hub."""

from contextlib import ExitStack
from shutil import copy

from edge_service.serving.status import served_models
from tests.harness.cloud import closed_port
from tests.harness.command import protofed_json, start, wait_for


def test_ten_images_at_one_plant_teach_another_a_sixth_class(cloud, tmp_path, public_data, image_encoder, hub_models):
    offline = {"HF_ENDPOINT": f"http://127.0.0.1:{closed_port()}", "HF_HUB_CACHE": tmp_path / "no-cache"}
    *old, new = sorted(folder.name for folder in (public_data / "neu/train").iterdir())

    def teach(site, names, count):
        for name in names:
            (folder := tmp_path / site / "data/surface" / name).mkdir(parents=True)
            for image in sorted((public_data / "neu/train" / name).iterdir())[:count]:
                copy(image, folder)

    def knows(names):
        return [model.classes for model in served_models(tmp_path / "suzhou")] == [tuple(names)]

    def ask(name):
        return protofed_json("predict", "--state", tmp_path / "suzhou", public_data / "neu/test" / name)

    cloud.command("job", "submit", "plant")
    teach("berlin", old[:2], 25)
    teach("suzhou", old[2:], 25)
    with ExitStack() as stack:
        for site in ("berlin", "suzhou"):
            folders = ("--state", tmp_path / site, "--models", hub_models)
            edge = start("edge", "serve", *folders, log=tmp_path / "log", PROTOFED_INVITE=cloud.invite(site), **offline)
            stack.callback(stack.enter_context(edge).terminate)
        wait_for(lambda: knows(old))
        assert sum(answer["unknown"] for answer in ask(new)) > 25
        teach("berlin", [new], 10)
        wait_for(lambda: knows([*old, new]))
        named = sum(answer["label"] == new for answer in ask(new))
        assert named >= 45  # of 50
