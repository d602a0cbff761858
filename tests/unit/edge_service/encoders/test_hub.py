"""Pretrained encoders from a hub whose weights change, whose downloads fail, or which never answers."""

import json
import re
import shlex
import threading
import time

import huggingface_hub
import pytest
from typer.testing import CliRunner

from edge_service.learners import seam
from ops_cli.main import app
from protofed.errors import BadInput
from tests.harness.command import ROOT, protofed, wait_for
from tests.harness.encoders import NAME, build, edit, first_format_fingerprint, output, write_model
from tests.harness.hub import MockHub

both_kinds = pytest.mark.parametrize("kind", ["image", "text"])
pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with MockHub() as mock:
        mock.use(monkeypatch, tmp_path / "home")
        yield mock


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("edge_service.encoders.hub.PATIENCE_SECONDS", 2)


@pytest.fixture
def publish(hub, tmp_path):
    def publish(kind="image", seed=0, **config):
        folder = write_model(tmp_path / f"source-{seed}", kind, seed)
        edit(folder / "config.json", **config)
        return hub.publish(NAME, folder)

    return publish


def fetch(*arguments):
    result = CliRunner().invoke(app, ["encoder", "fetch", *map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


@both_kinds
@pytest.mark.parametrize("fault", [None, "failing", "silent"])
def test_a_cached_encoder_is_used_without_a_call_whatever_becomes_of_the_hub(hub, publish, kind, fault):
    publish(kind)
    first = build(kind)
    publish(kind, seed=1)
    hub.fault, hub.requests = fault, []
    assert build(kind).frozen_sha256 == first.frozen_sha256
    assert hub.requests == []


@both_kinds
def test_an_empty_cache_gets_the_recorded_commit_and_then_needs_no_hub(hub, publish, kind, monkeypatch, tmp_path):
    commit, first = publish(kind), build(kind)
    assert seam.encoder_commit(first) == commit
    publish(kind, seed=1)
    hub.use(monkeypatch, tmp_path / "later")
    assert build(kind).frozen_sha256 != first.frozen_sha256
    for _ in range(2):
        hub.requests = []
        later = build(kind, None, first.frozen_sha256, commit)
        assert (later.frozen_sha256, seam.encoder_commit(later)) == (first.frozen_sha256, commit)
        assert (output(later) == output(first)).all()
    assert hub.requests == []


def test_getting_a_stored_jobs_older_commit_does_not_change_what_a_new_job_gets(hub, publish, monkeypatch, tmp_path):
    older, first = publish(), build("image")
    newer = publish(seed=1)
    hub.use(monkeypatch, tmp_path / "later")
    build("image")
    build("image", None, first.frozen_sha256, older)
    assert seam.encoder_commit(build("image")) == newer
    assert newer in huggingface_hub.hf_hub_download(NAME, "config.json", local_files_only=True)


@both_kinds
def test_a_job_without_a_commit_finds_the_snapshot_that_fits(hub, publish, kind, tmp_path):
    commit, first = publish(kind), build(kind)
    for seed in (1, 2):
        publish(kind, seed)
        huggingface_hub.snapshot_download(NAME)
    hub.requests = []
    for stored in (first.frozen_sha256, first_format_fingerprint(tmp_path / "source-0/tiny-vision", kind)):
        learner = build(kind, None, stored)
        assert (learner.frozen_sha256, seam.encoder_commit(learner)) == (stored, commit)
    assert hub.requests == []
    hub.fault = "failing"
    assert build(kind, None, "0" * 64).frozen_sha256 != "0" * 64


@pytest.mark.parametrize("lost", ["model.safetensors", "tokenizer_config.json"])
def test_a_half_downloaded_snapshot_does_not_hide_a_whole_one(hub, publish, lost):
    commit = publish("text")
    build("text")
    publish("text", seed=1)
    huggingface_hub.snapshot_download(NAME, ignore_patterns=lost)
    hub.requests = []
    assert seam.encoder_commit(build("text")) == commit
    assert hub.requests == []


@pytest.mark.parametrize(
    ("fault", "cause"), [("silent", "no progress"), ("stalling", "no progress"), ("failing", "500")]
)
def test_every_wait_is_bounded_and_the_next_try_works(hub, publish, impatient, fault, cause):
    commit, hub.fault = publish(), fault
    began = time.monotonic()
    with pytest.raises(
        BadInput, match=f"cannot get the model {NAME} .*{cause}.*encoder fetch {NAME} --commit {commit}"
    ):
        build("image", None, "", commit)
    assert time.monotonic() - began < 20
    hub.fault = None
    wait_for(lambda: not any(thread.name.startswith("download of") for thread in threading.enumerate()), 30)
    assert seam.encoder_commit(build("image")) == commit


def test_a_slow_download_may_take_longer_and_holds_up_no_other_job(hub, publish, impatient, tmp_path):
    publish()
    hub.fault, hub.pause, built = "slow", 0.4, []
    thread = threading.Thread(target=lambda: built.append(build("image")))
    thread.start()
    wait_for(lambda: any(path.endswith(".safetensors") for path in hub.requests))
    assert seam.SEEDED.acquire(timeout=1)
    seam.SEEDED.release()
    thread.join()
    assert built


@pytest.mark.parametrize("trouble", ["gated", "rewritten"])
def test_another_commit_with_the_same_fingerprint_stands_in(hub, publish, monkeypatch, tmp_path, trouble):
    commit, first = publish(), build("image")
    hub.use(monkeypatch, tmp_path / "later")
    harmless = publish(transformers_version="9")
    if trouble == "gated":
        build("image")
        hub.gated.add(NAME)
    else:
        del hub.commits[NAME][commit]
    assert seam.encoder_commit(build("image", None, first.frozen_sha256, commit)) == harmless
    with pytest.raises(BadInput, match=f"at commit {commit}"):
        build("image", None, "0" * 64, commit)


def test_a_models_folder_wins_over_the_hub(hub, publish, tmp_path):
    commit = publish()
    write_model(tmp_path / "models", "image", seed=1)
    assert seam.encoder_commit(build("image", tmp_path / "models", "", commit)) == ""
    assert hub.requests == []


def test_a_plant_without_internet_gets_the_commit_of_a_running_job(hub, publish, monkeypatch, tmp_path):
    commit, first, models = publish(), build("image"), tmp_path / "models"
    latest = publish(seed=1)
    hub.use(monkeypatch, tmp_path / "office")
    assert fetch(NAME, "--models", tmp_path / "other")[0]["commit"] == latest
    assert fetch(NAME, "--models", models, "--commit", commit)[0]["downloaded"]
    hub.fault = "silent"
    plant = build("image", models)
    assert (plant.frozen_sha256, seam.encoder_commit(plant)) == (first.frozen_sha256, commit)
    assert not fetch(NAME, "--models", models, "--commit", commit)[0]["downloaded"]
    with pytest.raises(BadInput, match=f"at commit {commit}, and jobs may depend on it"):
        fetch(NAME, "--models", models, "--commit", latest)
    with pytest.raises(BadInput, match="40 hexadecimal digits"):
        fetch(NAME, "--models", models, "--commit", commit[:7])


@pytest.mark.parametrize("family", ["clip", "siglip", "vit_mae", "segformer", "t5"])
def test_another_family_is_refused_before_its_weights_are_downloaded(hub, publish, tmp_path, family):
    publish(model_type=family)
    for attempt in (
        lambda: fetch(NAME, "--models", tmp_path / "models"),
        lambda: build("image"),
        lambda: build("text"),
    ):
        with pytest.raises(BadInput, match=f"{NAME} is not .* its family is {family}"):
            attempt()
    assert not any("safetensors" in path for path in hub.requests)


def test_a_gated_a_missing_and_a_pickled_model_each_get_their_own_cause(hub, publish):
    with pytest.raises(BadInput, match="no such model"):
        build("image")
    commit = publish()
    files = hub.commits[NAME][commit]
    hub.gated.add(NAME)
    with pytest.raises(BadInput, match=r"it is gated.*HF_TOKEN"):
        build("image")
    hub.gated.clear()
    files["pytorch_model.bin"] = files.pop("model.safetensors")
    with pytest.raises(BadInput, match="no safetensors weights"):
        build("image")


def test_a_cache_that_cannot_be_written_is_named(hub, publish, monkeypatch, tmp_path):
    publish()
    (tmp_path / "file").touch()  # permissions would not stop root
    hub.use(monkeypatch, tmp_path / "file")
    with pytest.raises(BadInput, match=f"cache {tmp_path}/file/hub cannot be written .*HF_HOME"):
        build("image")


def test_the_documented_unit_needs_no_home_folder(hub, publish, monkeypatch, tmp_path):
    publish()
    unit = (ROOT / "docs/deploying.md").read_text().replace("/var/lib/protofed", str(tmp_path / "state"))
    given = dict(pair.split("=") for line in re.findall("^Environment=(.*)", unit, re.M) for pair in shlex.split(line))
    for inherited in ("HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(inherited, raising=False)
    (tmp_path / "no-home").touch()
    variables = {"HOME": tmp_path / "no-home", "HF_ENDPOINT": hub.endpoint, **given}
    protofed("encoder", "fetch", NAME, "--models", tmp_path / "models", **variables)
    assert list((tmp_path / "state").rglob("model.safetensors"))
