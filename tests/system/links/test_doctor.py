import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from unittest import mock

import grpc
import pytest
from typer.testing import CliRunner

from edge_service.agent.cloud_client import CloudClient
from ops_cli.main import app
from protofed.wire.credentials import Profile, new_token
from protofed.wire.tls import Authority
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.cloud import closed_port
from tests.harness.command import protofed
from tests.harness.links import in_session
from tests.harness.proxy import FAR_HOST, LoopbackProxy


def doctor(*arguments):
    """The findings that are not ok, as {check: text}. In this process, where the resolver can be replaced."""
    result = CliRunner().invoke(app, ["doctor", "--json", *map(str, arguments)], catch_exceptions=False)
    report = json.loads(result.stdout)
    assert report["ok"] is (result.exit_code == 0) is all(c["verdict"] != "failed" for c in report["checks"])
    notable = [check for check in report["checks"] if check["verdict"] in ("failed", "warning")]
    return {check["check"]: "{verdict}: {detail}; {advice}".format(**check) for check in notable}


def obstacle(*arguments):
    ((check, text),) = doctor(*arguments).items()
    assert text.startswith("failed")
    return f"{check} {text}"


@contextmanager
def showing(key, chain):
    """The address of a gRPC server that has this certificate, and no methods."""
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, chain)]))
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()


@pytest.fixture
def admin(far_cloud):
    return "--profile", far_cloud.profile


def test_a_clear_way_passes_every_check_and_leaves_the_invite_unused(far_cloud, tmp_path):
    (tmp_path / "invite").write_text(text := far_cloud.invite("unused"))
    lines = protofed("doctor", "--invite-file", tmp_path / "invite").stdout.splitlines()
    checks = ("dns", "proxy", "port", "certificate", "clock", "credential")
    assert [line.split()[:2] for line in lines] == [["ok", check] for check in checks]
    invite = Profile.from_invite(text)
    with closing(CloudClient(replace(invite, token=new_token()))) as link:
        link.enrol(invite.token, "")
        assert link.open_session("cpu") == "unused"
    assert "credential failed: the invite has been used" in obstacle("--invite", text)


def test_a_running_edge_keeps_its_session(far_cloud, tmp_path):
    credential = far_cloud.enrol("running")
    credential.write(tmp_path / "edge.profile")
    link = far_cloud.link(credential)
    assert doctor("--state", tmp_path) == {}
    assert in_session(link)
    assert [path.name for path in tmp_path.iterdir()] == ["edge.profile"]


def test_an_unknown_name_is_put_down_to_dns(far_cloud, admin):
    with mock.patch("socket.getaddrinfo", side_effect=socket.gaierror(socket.EAI_NONAME, "Name not known")):
        found = obstacle(*admin, "--cloud", far_cloud.far_address)
    assert f"dns failed: cannot look up {FAR_HOST} (Name not known)" in found


def test_a_closed_port_is_named_directly_and_behind_a_proxy(admin):
    closed = f"127.0.0.1:{closed_port()}"
    assert f"port failed: nothing is listening at {closed}" in obstacle(*admin, "--cloud", closed)
    with LoopbackProxy() as proxy:
        assert "port failed: the proxy cannot reach" in obstacle(*admin, "--cloud", closed, "--proxy", proxy.url)


def test_a_port_that_drops_packets_is_put_down_to_a_firewall(admin):
    with mock.patch("socket.create_connection", side_effect=TimeoutError("timed out")):
        found = obstacle(*admin)
    assert found.startswith("port failed")
    assert "have the firewalls allow" in found


def test_a_working_proxy_carries_every_check(far_cloud, admin):
    with LoopbackProxy("plant:pass") as proxy:
        assert doctor(*admin, "--cloud", far_cloud.far_address, "--proxy", proxy.url) == {}
    assert set(proxy.targets) == {far_cloud.far_address}


@pytest.mark.parametrize(
    ("login", "cause"),
    [("", "wants a user and password"), ("a:mistyped@", "refuses the user"), ("a:right@", "refuses a tunnel")],
)
def test_a_proxy_that_refuses_is_named_without_its_password(admin, login, cause):
    with LoopbackProxy("a:right", refusal="403 Forbidden") as proxy:
        found = obstacle(*admin, "--proxy", f"http://{login}{proxy.address}")
    assert f"proxy failed: the proxy {proxy.address} (from --proxy or PROTOFED_PROXY) {cause}" in found
    assert "mistyped" not in found


def test_a_proxy_that_is_down_is_named(admin):
    assert obstacle(*admin, "--proxy", f"127.0.0.1:{closed_port()}").startswith("proxy failed")


def test_a_name_that_the_certificate_lacks_is_shown_beside_those_it_has(far_cloud, admin):
    with LoopbackProxy() as proxy:
        found = obstacle(*admin, "--cloud", f"other.{far_cloud.far_address}", "--proxy", proxy.url)
    assert found.startswith("certificate failed: it covers 127.0.0.1")
    assert f"--host other.{FAR_HOST}" in found


def test_a_wiped_cloud_is_told_from_a_firewall_that_inspects_tls(admin, company, tmp_path):
    with showing(*Authority.open(tmp_path).issue(["127.0.0.1"])) as address:
        assert "the cloud's state was wiped" in obstacle(*admin, "--cloud", address)
    company.issue()
    with showing(company.files.key.read_bytes(), company.files.chain.read_bytes()) as address:
        assert "CN=Acme issuing: a firewall inspects TLS" in obstacle(*admin, "--cloud", address)


@pytest.mark.parametrize(("days", "side"), [((-9, -2), "ahead"), ((2, 9), "behind")])
def test_a_certificate_outside_its_dates_points_to_the_clock(company, days, side):
    company.issue(days=days)
    with showing(company.files.key.read_bytes(), company.files.chain.read_bytes()) as address:
        found = doctor("--invite", Profile(address, company.root.read_text(), "secret").as_invite())
    assert f"this machine's clock is probably {side}" in found["certificate"]
    assert "this machine says it is" in found["clock"]


def test_a_clock_that_is_an_hour_off_is_a_warning(admin):
    with mock.patch("ops_cli.doctor.datetime") as clock:
        clock.now = lambda zone: datetime.now(zone) - timedelta(hours=1)
        assert doctor(*admin)["clock"].startswith("warning: 60 minutes behind the cloud")


def test_a_revoked_or_unknown_credential_is_named(far_cloud, tmp_path):
    credential = far_cloud.enrol("former")
    credential.write(tmp_path / "edge.profile")
    far_cloud.rpc.RevokeEdge(pb.RevokeEdgeRequest(name="former"))
    assert "credential failed: the credential of former has been revoked" in obstacle("--state", tmp_path)
    replace(credential, token=new_token()).write(tmp_path / "edge.profile")
    assert "credential failed: the cloud does not know this credential" in obstacle("--state", tmp_path)
    assert doctor("--state", tmp_path, "--invite", far_cloud.invite("next")) == {}  # it has yet to enrol


def test_a_folder_without_an_edge_is_bad_input(tmp_path):
    assert "no edge has enrolled in" in protofed("doctor", "--state", tmp_path, status=2).stderr
