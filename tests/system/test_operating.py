"""Services started one by one and driven with the CLI, as in a deployment."""

import json
import subprocess

from protofed.wire.credentials import Profile
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.command import need_program, protofed, sets, start, wait_for
from tests.harness.scripted import begin, filled, finish_round

QUICK = sets("scenario.shares=1", "rounds=6", "learner.episodes=20", "learner.encoder.width=16")


def test_a_job_gives_the_same_model_when_its_edge_and_its_cloud_are_killed(cloud, tmp_path):
    invite = cloud.command("invite", "plant").stdout
    assert invite.count("\n") == 1

    def start_edge(**variables):
        return start("edge", "serve", "--state", tmp_path / "edge", log=tmp_path / "edge.log", **variables)

    edge = start_edge(PROTOFED_INVITE=invite, PROTOFED_THREADS=1)
    try:
        cloud.command("job", "submit", "digits", *QUICK)
        undisturbed = cloud.json("job", "watch", "digits")
        assert undisturbed == cloud.json("job", "show", "digits")
        (listed,) = cloud.json("edge", "list")
        assert (listed["name"], listed["state"]) == ("plant", "standing by")

        cloud.command("job", "submit", "digits", *QUICK, *sets("name=again"))
        wait_for(lambda: cloud.job("again").round >= 2)
        edge.kill()
        edge.wait()
        assert cloud.job("again").state == pb.JOB_STATE_RUNNING
        edge = start_edge()
        wait_for(lambda: cloud.job("again").round >= 4)
        cloud.restart()
        assert cloud.json("job", "watch", "again")["model_sha256"] == undisturbed["model_sha256"]
    finally:
        edge.terminate()
    assert edge.wait() == 0


def test_pause_resume_and_cancel_outlive_the_cloud(cloud):
    (edge,) = begin(cloud, "a")
    assert cloud.json("job", "pause", "job")["state"] == "paused"
    edge.upload(filled(1))
    cloud.restart()
    assert (cloud.json("job", "list")[0]["state"], cloud.json("job", "show", "job")["phase"]) == ("paused", "training")
    cloud.command("job", "resume", "job")
    finish_round(cloud, [edge])
    cloud.command("job", "cancel", "job")
    cloud.restart()
    assert "cancelled" in cloud.command("job", "watch", "job", status=1).stderr
    assert "has ended" in cloud.command("job", "resume", "job", status=1).stderr
    assert len(cloud.json("model", "list", "job")) == 1


def test_submitting_again_is_harmless_and_a_name_is_not_reused(cloud):
    assert [cloud.json("job", "submit", "digits")["created"] for _ in range(2)] == [True, False]
    assert "already named" in cloud.command("job", "submit", "digits", *sets("seed=1"), status=2).stderr
    assert "waiting for edges to connect (0 of 3 are here)" in cloud.command("job", "list").stdout
    assert "did you mean 'digits'" in cloud.command("job", "show", "digit", status=2).stderr


def test_an_edges_text_stays_text_in_the_terminal(cloud):
    (edge,) = begin(cloud, "a")
    edge.link.report_failure(edge.step, "[red]\x1b[2J")
    assert r"a: [red]\x1b[2J" in cloud.command("job", "list").stdout


def test_a_second_cloud_on_one_state_folder_is_refused(cloud):
    result = protofed("cloud", "serve", "--state", cloud.state, "--listen", "127.0.0.1:0", status=1)
    assert "another protofed process is using" in result.stderr


def test_the_cloud_is_healthy_until_it_stops_cleanly(cloud):
    assert cloud.json("cloud", "health")["state"] == "serving"
    cloud.process.terminate()
    assert cloud.process.wait() == 0
    cloud.command("cloud", "health", status=1)


def test_grpcurl_lists_the_services_and_the_jobs(cloud):
    def grpcurl(target):
        credential = ["-H", f"authorization: Bearer {Profile.read(cloud.profile).token}"]
        command = [need_program("grpcurl"), "-cacert", cloud.state / "ca.pem", *credential, cloud.address, target]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    cloud.submit()
    assert {"protofed.v1.OpsService", "protofed.v1.FederationService"} < set(grpcurl("list").split())
    assert json.loads(grpcurl("protofed.v1.OpsService/ListJobs"))["jobs"][0]["name"] == "job"
    assert "SERVING" in grpcurl("grpc.health.v1.Health/Check")
