"""Trouble at an edge or at the cloud stops nothing else, is listed everywhere, and clears by itself."""

import shutil
import sqlite3
import subprocess
import threading
import time
from contextlib import closing
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
import torch

from edge_service.agent import agent as loop
from edge_service.agent import cloud_client, job_runner
from edge_service.agent.steps import Steps
from edge_service.client import SiteClient
from edge_service.hardware import DeviceLost, Host
from edge_service.serving.model_cache import ModelCache
from edge_service.serving.status import served_models
from edge_service.state import EdgeStore
from protofed.errors import Busy, NotFound
from protofed.wire.channel import OFFLINE_SECONDS, calling
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness import pumps
from tests.harness.cloud import closed_port
from tests.harness.command import PROTOFED, environment, protofed_json, wait_for
from tests.harness.plants import INBOX, settled
from tests.harness.pumps import recall, record, teach


def alerts(cloud, name=None):
    return [(alert.kind, alert.edge) for alert in cloud.job(name).alerts]


def serves(state, *classes):
    wait_for(lambda: any(model.job == "job" and set(model.classes) == set(classes) for model in served_models(state)))


@pytest.fixture
def edges(cloud):
    """Starts edges in processes of their own. They log to a pipe, which no full disk stops."""
    started = []

    def start(state, *arguments, wrapper=()):
        command = [*wrapper, PROTOFED, "edge", "serve", "--state", state, *map(str, arguments)]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment())
        process.log = []
        threading.Thread(target=process.log.extend, args=[process.stderr], daemon=True).start()
        started.append(process)
        return process

    cloud.submit(rounds=1, scenario=INBOX, learner=pumps.LEARNER)
    yield start
    for process in started:
        process.kill()
        process.wait()


def test_an_edge_starts_and_serves_on_a_full_disk_and_both_sides_say_why_it_cannot_learn(cloud, edges, tmp_path):
    state, invite, port = tmp_path / "a", tmp_path / "invite", closed_port()
    invite.write_text(cloud.invite("a"))
    arguments = ("--invite-file", invite, "--listen", f"127.0.0.1:{closed_port()}", "--metrics", f"127.0.0.1:{port}")
    edge = edges(state, *arguments)
    for kind in ("ok", "leak"):
        record(state / "data/job" / kind, kind)
    serves(state, "ok", "leak")
    edge.kill()
    edge.wait()

    edge = edges(state, *arguments, wrapper=("sh", "-c", 'ulimit -S -f 0 && exec "$@"', "sh"))
    record(state / "data/job/wear", "wear")
    wait_for(lambda: ("disk_full", "a") in alerts(cloud) or edge.poll() is not None)
    assert "a cannot learn, as the disk" in cloud.command("job", "list").stdout, edge.log
    assert "cannot learn, as the disk" in cloud.command("edge", "status", "--state", state).stdout
    scraped = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read().decode()
    assert 'kind="disk_full"} 1.0' in scraped
    with SiteClient.local(state) as client:
        assert [model.classes for model in client.models()] == [("leak", "ok")]

    psutil.Process(edge.pid).rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
    serves(state, "ok", "leak", "wear")
    wait_for(lambda: not alerts(cloud) and not protofed_json("edge", "status", "--state", state)["alerts"])


def test_a_cloned_edge_is_named_and_neither_copy_loses_the_others_classes(cloud, edges, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    running = edges(first, f"--invite={cloud.invite('a')}")
    record(first / "data/job/ok", "ok")
    serves(first, "ok")
    running.kill()
    running.wait()
    shutil.copytree(first, second, ignore=shutil.ignore_patterns("*.sock"))
    running = edges(first)
    record(first / "data/job/leak", "leak")
    serves(first, "ok", "leak")
    assert alerts(cloud) == []  # a restart is no clone

    record(second / "data/job/wear", "wear")
    for state in (second, first):
        running, replaced = edges(state), running
        assert replaced.wait(120) == 1
        serves(state, "ok", "leak", "wear")
    record(first / "data/job/surge", "surge")
    serves(first, "ok", "leak", "wear", "surge")
    assert alerts(cloud) == [("cloned", "a")]
    assert [alert["kind"] for alert in protofed_json("edge", "status", "--state", first)["alerts"]] == ["cloned"]


def test_a_scenario_whose_data_has_changed_waits_and_stops_no_other_job(cloud, pump_plants):
    (a,) = pump_plants("a")
    for kind in ("ok", "leak"):
        record(a.state / "data/other" / kind, kind)
    cloud.submit(name="other", rounds=100_000, scenario={"source": "own-folder", "shares": 1}, learner=pumps.LEARNER)
    wait_for(lambda: cloud.job("other").round > 1)
    a.stop()
    (added,) = record(a.state / "data/other/ok", "ok", 1)

    a.start()
    wait_for(lambda: alerts(cloud, "other") == [("sits_out", "a")])
    assert "are not those that the job began with" in cloud.job("other").alerts[0].message
    teach(a, "wear")
    wait_for(lambda: any("wear" in model.classes for model in served_models(a.state)))
    assert (alerts(cloud), recall(a, "wear"), cloud.job("other").state) == ([], 20, pb.JOB_STATE_RUNNING)

    stuck = cloud.job("other").round
    added.unlink()
    wait_for(lambda: cloud.job("other").round > stuck and not alerts(cloud, "other"))


def test_an_edge_that_cannot_open_an_idle_job_is_listed_until_it_can(cloud, pump_plants, monkeypatch):
    (a,) = pump_plants("a")
    a.stop()
    monkeypatch.setattr(job_runner, "_REOPEN_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(job_runner, "build_learner", lambda *_: 1 / 0)
        a.start()
        wait_for(lambda: alerts(cloud) == [("sits_out", "a")])
        assert recall(a, "leak") == 20
        cloud.restart()
        wait_for(lambda: alerts(cloud) == [("sits_out", "a")])
    wait_for(lambda: not alerts(cloud))


def test_an_edge_that_the_cloud_turns_away_goes_on_serving_and_lists_the_reason(pump_plants, monkeypatch, caplog):
    (a,) = pump_plants("a")
    a.stop()
    attempt, too_old = cloud_client.CloudClient._attempt, threading.Event()

    def refused(client, call):
        if too_old.is_set():
            raise Busy("a is too old for this cloud: upgrade it")
        return attempt(client, call)

    monkeypatch.setattr(cloud_client.CloudClient, "_attempt", refused)
    too_old.set()
    a.start()
    try:
        (alert,) = wait_for(lambda: a.status["alerts"])
        assert (alert["kind"], "upgrade it" in alert["message"], recall(a, "leak")) == ("sits_out", True, 20)
        assert caplog.text.count("upgrade it") == 1
    finally:
        too_old.clear()
    wait_for(lambda: not a.status["alerts"])


def test_a_scoring_that_has_failed_is_tried_again(cloud, pump_plants, monkeypatch):
    (a,) = pump_plants("a")
    monkeypatch.setattr(job_runner, "_REST_SECONDS", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Steps, "_score", lambda *_: 1 / 0)
        teach(a, "wear")
        wait_for(lambda: {*alerts(cloud)} == {("held_back", ""), ("sits_out", "a")})
    a.serves("leak", "ok", "wear")
    wait_for(lambda: not alerts(cloud))


def test_an_edge_that_takes_long_to_load_an_encoder_stays_online(cloud, plants, monkeypatch):
    build, loading, go_on = job_runner.build_learner, threading.Event(), threading.Event()
    monkeypatch.setattr(job_runner, "build_learner", lambda *given: (loading.set(), go_on.wait(), build(*given))[-1])
    plants("a", learner=pumps.LEARNER)
    try:
        loading.wait(60)
        time.sleep(OFFLINE_SECONDS + 2)
        assert [share.online for share in cloud.job().shares] == [True]
    finally:
        go_on.set()


def test_an_edge_whose_gpu_has_died_ends(cloud, tmp_path, monkeypatch):
    def dead(_):
        raise DeviceLost("the GPU has stopped working")

    cloud.submit(rounds=1, scenario=INBOX, learner=pumps.LEARNER)
    host, store = Host(torch.device("cpu")), EdgeStore(tmp_path)
    with closing(
        loop.Agent(cloud.link(cloud.enrol("a")), store, host, tmp_path, lambda: 1, ModelCache(tmp_path, host))
    ) as agent:
        monkeypatch.setattr(loop, "require_alive", dead)
        with pytest.raises(DeviceLost):
            agent.run()


def test_a_time_in_the_future_counts_as_now(cloud, pump_plants):
    (a,) = pump_plants("a", scenario=INBOX | {"interval_seconds": 1})
    cloud.kill()
    with closing(sqlite3.connect(cloud.state / "cloud.db")) as database, database:
        database.execute("UPDATE jobs SET burst_started_at = ?1, round_started_at = ?1", [time.time() + 20 * 3600])
    cloud.restart()
    teach(a, "wear")
    settled(cloud, [a])
    assert 0 <= cloud.rounds()[-1].seconds < 600


def test_a_mistake_in_a_statement_is_a_bug_and_no_full_disk(cloud):
    with closing(sqlite3.connect(cloud.state / "cloud.db")) as database, database:
        database.execute("ALTER TABLE invites RENAME TO elsewhere")
    assert "met a bug" in cloud.command("invite", "a", status=1).stderr
    assert "no such table: invites" in cloud.log.read_text()


def test_a_long_error_in_chinese_arrives_as_itself(cloud):
    for number in range(15):
        cloud.submit(name=chr(0x4E00 + number) * 64)
    for _ in range(30):  # gRPC drops a status of between 8 and 16 KiB at random
        with pytest.raises(NotFound, match="expected one of"), calling("the cloud"):
            cloud.job("x")


def test_drift_at_an_edge_reaches_the_cloud_and_clears(cloud, edges, tmp_path):
    state, invite = tmp_path / "a", tmp_path / "invite"
    invite.write_text(cloud.invite("a"))
    edges(state, "--invite-file", invite)
    for kind in ("ok", "leak"):
        record(state / "data/job" / kind, kind, 12)
    serves(state, "ok", "leak")
    with SiteClient.local(state) as client:
        for path in record(tmp_path / "asked", "slip", 16):
            client.classify(path)
        wait_for(lambda: alerts(cloud) == [("drift", "a")])
        assert cloud.job().alerts[0].message.startswith("a has flagged 16 of 16 recent inputs as unknown")
        for path in record(tmp_path / "asked", "ok", 150):
            client.classify(path)
        wait_for(lambda: not alerts(cloud))
