"""Logs, metrics and the audit log, of a cloud and an edge that run as they would at a plant."""

import json
import re
import resource
from http.client import HTTPConnection

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.cloud import LiveCloud, closed_port
from tests.harness.command import ROOT, protofed, start, wait_for
from tests.harness.plants import drop

SMALL = {"episodes": 2, "encoder": {"image_size": 16, "channels": 1}}


def scrape(port):
    """Each sample's value, by its name and the values of its labels."""
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/metrics")
    families = list(text_string_to_metric_families(connection.getresponse().read().decode()))
    documented = re.findall(r"protofed_\w+", (ROOT / "docs/monitoring.md").read_text())
    own = {family.name for family in families if family.name.startswith("protofed_")}
    assert own <= {name.removesuffix("_total") for name in documented}
    return {(s.name.removeprefix("protofed_"), *s.labels.values()): s.value for f in families for s in f.samples}


def lines(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """After a job during which the edge's disk was full for a while."""
    folder, ports = tmp_path_factory.mktemp("monitoring"), (closed_port(), closed_port())
    state, log = folder / "edge", folder / "edge.log"
    with LiveCloud(folder / "cloud", PROTOFED_LOG_FORMAT="json", PROTOFED_METRICS=f"127.0.0.1:{ports[0]}") as cloud:
        options = ("--state", state, "--log-format", "json", "--metrics", f"127.0.0.1:{ports[1]}", "--threads", 1)
        with start("edge", "serve", *options, log=log, PROTOFED_INVITE=cloud.invite("berlin")) as edge:
            try:
                wait_for(lambda: "connected" in log.read_text())
                psutil.Process(edge.pid).rlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
                cloud.submit(learner=SMALL)
                wait_for(lambda: "waits for the disk" in log.read_text())
                psutil.Process(edge.pid).rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
                cloud.command("job", "watch", "job")
                wait_for(lambda: "serving version 2" in log.read_text())
                yield cloud, state, log, ports
            finally:
                edge.kill()


def test_an_edge_with_a_full_disk_says_so_and_goes_on_when_there_is_room(site):
    cloud, _, log, _ = site
    assert any(line["level"] == "warning" and "File too large" in line["message"] for line in lines(log))
    assert [len(done.edges) for done in cloud.rounds()] == [1, 1]


def test_json_logs_say_which_job_round_and_phase_a_line_is_about(site):
    cloud, _, log, _ = site
    for found in (lines(cloud.log), lines(log)):
        assert all({"time", "level", "logger", "message"} <= line.keys() for line in found)
        assert ("job", 2) in {(line.get("job"), line.get("round")) for line in found if "phase" in line}


def test_both_ends_give_metrics_that_agree(site):
    cloud, state, _, ports = site
    protofed("predict", "--state", state, *drop(state.parent / "asked", "dots", 2))
    at_cloud, at_edge = map(scrape, ports)
    assert at_cloud["edge_online", "berlin"] == at_cloud["job_state", "job", "finished"] == 1
    assert at_cloud["job_score", "job", "accuracy"] == cloud.job().metrics["accuracy"]
    assert at_cloud["job_promoted_version", "job"] == at_edge["served_version", "job"] == 2
    assert at_cloud["transferred_bytes_total", "in"] == at_edge["transferred_bytes_total", "out"] > 0
    assert at_edge["steps_total", "done", "training"] == 2
    assert sum(value for key, value in at_edge.items() if key[:2] == ("predictions_total", "job")) == 2
    assert at_edge["last_contact_timestamp_seconds",] > 0


def test_a_second_edge_on_the_same_state_is_refused(site):
    assert "another protofed process is using" in protofed("edge", "serve", "--state", site[1], status=1).stderr


def test_a_metrics_port_that_is_taken_is_named(site, tmp_path):
    options = ("--state", tmp_path, "--listen=127.0.0.1:0", f"--metrics=127.0.0.1:{site[3][0]}")
    assert "cannot serve metrics on 127.0.0.1" in protofed("cloud", "serve", *options, status=1).stderr


def test_the_cli_reads_who_did_what(site):
    cloud = site[0]
    cloud.command("invite", "suzhou")
    assert cloud.json("invite", "suzhou", "--revoke") == {"name": "suzhou", "revoked": 1}
    cloud.command("job", "pause", "missing", status=2)
    entries = cloud.json("audit", "--last", 3)
    assert [(entry["actor"], entry["action"], entry["subject"], entry["outcome"][:7]) for entry in entries] == [
        ("admin", "CreateInvite", "name=suzhou valid_seconds=604800", "done"),
        ("admin", "RevokeInvites", "name=suzhou", "done"),
        ("admin", "PauseJob", "name=missing", "refused"),
    ]
    assert "SubmitJob" in cloud.command("audit", "--last", 0).stdout
