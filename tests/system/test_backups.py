"""Backups of running services, and what happens when one side has gone back in time."""

import shutil
import subprocess
import zipfile

import pytest
import torch

from edge_service.agent.agent import Agent, CannotCarryOn
from edge_service.hardware import Host
from edge_service.state import EdgeStore
from protofed import storage
from protofed.rounds import Phase
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.command import PROTOFED, protofed, wait_for
from tests.harness.plants import INBOX, STATISTICS, settled
from tests.harness.pumps import back_up, restore_cloud, restore_edge
from tests.harness.scripted import begin, filled, finish_round


def test_a_cloud_backed_up_in_mid_round_keeps_its_versions_and_asks_for_the_updates_again(cloud):
    a, b = both = begin(cloud, "ab", aggregator="mean")
    for edge in both:
        edge.upload(filled(1))
    finish_round(cloud, both)
    first = cloud.job().model_sha256
    a.next(Phase.TRAINING).upload(filled(2))
    backup = back_up("cloud", cloud.state)
    assert backup.stat().st_mode & 0o077 == 0

    restore_cloud(cloud, backup)
    assert cloud.job().model_sha256 == first
    assert not any((cloud.state / name).stat().st_mode & 0o077 for name in ("ca.key", "admin.profile", "cloud.db"))
    b.next(Phase.TRAINING).upload(filled(3))
    a.next(Phase.TRAINING).upload(filled(2))
    assert finish_round(cloud, both)["w"].tolist() == [2.5] * 4


def test_an_edge_that_is_ahead_of_a_restored_cloud_teaches_it_everything_once(cloud, plants):
    (berlin,) = plants("berlin")
    berlin.drop("rows", 8)
    settled(cloud, [berlin])
    backup = back_up("cloud", cloud.state)
    for name in ("dots", "columns"):
        berlin.drop(name, 8)
        before = settled(cloud, [berlin]).model_sha256
    shutil.rmtree(berlin.inbox)

    restore_cloud(cloud, backup)
    wait_for(lambda: cloud.job().model_sha256 == before)
    berlin.drop("rows", 6)
    wait_for(lambda: cloud.rounds()[-1].edges[0].samples == 30)


def test_a_job_that_a_restored_cloud_has_forgotten_goes_on_when_it_is_submitted_again(cloud, plants, caplog):
    (berlin,) = plants("berlin", name="other")
    backup = back_up("cloud", cloud.state)
    berlin.drop("rows", 8)
    cloud.submit(rounds=1, scenario=INBOX, learner=STATISTICS)
    berlin.serves("rows")
    settled(cloud, [berlin])

    restore_cloud(cloud, backup)
    wait_for(lambda: berlin.served.ended)
    assert "the cloud no longer has the job" in caplog.text
    shutil.rmtree(berlin.inbox)
    berlin.drop("dots", 8)
    cloud.submit(rounds=1, scenario=INBOX, learner=STATISTICS)
    assert not berlin.serves("dots", "rows").ended


def test_an_edge_restored_from_an_older_backup_serves_at_once_and_counts_each_sample_once(cloud, plants):
    (berlin,) = plants("berlin")
    berlin.drop("rows", 8)
    settled(cloud, [berlin])
    backup = back_up("edge", berlin.state)
    assert not any(name.startswith("data/") for name in zipfile.ZipFile(backup).namelist())
    berlin.drop("dots", 8)
    before = settled(cloud, [berlin])

    berlin.stop()
    restore_edge(berlin.state, backup)
    assert berlin.served.classes == ("rows",)
    berlin.start()
    wait_for(lambda: cloud.job().promoted_version > before.promoted_version)
    assert settled(cloud, [berlin]).model_sha256 == before.model_sha256


@pytest.mark.parametrize("loss", ["restored", "replaced", "emptied"])
def test_a_scenario_of_totals_ends_the_same_after_its_edge_has_lost_its_state(cloud, tmp_path, vision_models, loss):
    state = storage.make_folder(tmp_path / "edge")
    credential = cloud.enrol("a")

    def agent(credential, state):
        host = Host(torch.device("cpu"), vision_models)
        return Agent(cloud.link(credential), EdgeStore(state), host, state, lambda: 1)

    def run(edge, name, rounds):
        while len(cloud.rounds(name)) < rounds:
            edge.poll()
            wait_for(lambda: (job := cloud.job(name)).state != pb.JOB_STATE_RUNNING or job.shares[0].progress < 1)
        return cloud.job(name)

    edge = agent(credential, state)
    cloud.submit(name="calm", rounds=4, learner=STATISTICS)
    calm = run(edge, "calm", 4)
    cloud.submit(rounds=4, learner=STATISTICS)
    run(edge, "job", 1)
    backup = back_up("edge", state)
    run(edge, "job", 3)

    next(state.glob("jobs/*/round-3/state.safetensors")).write_bytes(b"")
    with pytest.raises(CannotCarryOn, match="restore a recent backup"):
        agent(credential, state).poll()
    shutil.rmtree(state / "jobs")
    if loss == "restored":
        restore_edge(state, backup)
    elif loss == "replaced":
        cloud.command("edge", "revoke", "a")
        credential = cloud.enrol("b")
    job = run(agent(credential, state), "job", 4)
    assert cloud.rounds()[-1].edges[0].samples == cloud.rounds("calm")[-1].edges[0].samples
    assert (job.classes, job.metrics["accuracy"]) == (calm.classes, calm.metrics["accuracy"])


def test_a_backup_passes_through_a_pipe(cloud, tmp_path):
    script = '"$0" cloud backup --state "$1" --out - | "$0" cloud restore - --state "$2"'
    subprocess.run(["sh", "-c", script, PROTOFED, cloud.state, tmp_path / "new"], check=True)
    assert (tmp_path / "new/ca.key").read_bytes() == (cloud.state / "ca.key").read_bytes()


def test_a_restore_overwrites_nothing_and_no_cloud_starts_on_half_of_one(cloud, tmp_path):
    backup, new = back_up("cloud", cloud.state), tmp_path / "new"
    assert "is using" in protofed("cloud", "restore", backup, "--state", cloud.state, status=1).stderr
    assert "protofed cloud restore" in protofed("edge", "restore", backup, "--state", new, status=2).stderr
    assert "name a new file" in protofed("cloud", "backup", "--state", cloud.state, "--out", backup, status=2).stderr
    protofed("cloud", "restore", backup, "--state", new)
    assert "move this one aside" in protofed("cloud", "restore", backup, "--state", new, status=2).stderr

    (new / storage.UNFINISHED_RESTORE).touch()
    (new / "cloud.db").unlink()
    assert "did not finish" in protofed("cloud", "serve", "--state", new, "--listen=127.0.0.1:0", status=1).stderr
    protofed("cloud", "restore", backup, "--state", new)
    assert (new / "cloud.db").exists()
    assert not (new / storage.UNFINISHED_RESTORE).exists()
