import logging
import shutil
import socket
from dataclasses import replace

import pytest

from ops_cli.client import connect
from protofed.errors import BadInput, Unreachable
from protofed.wire.credentials import Profile
from protofed.wire.tls import SuppliedCertificate
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.certificates import shown_at
from tests.harness.cloud import LiveCloud
from tests.harness.command import protofed, start, wait_for
from tests.harness.links import in_session
from tests.harness.proxy import FAR_HOST, LoopbackProxy, own_settings
from tests.harness.startup import at_startup

# A certificate starts a day before it is issued, so two thirds of this life are over a second later.
SHORT_LIFE = """
from datetime import timedelta
from protofed.wire import tls
tls._SERVER_LIFE = timedelta(days=1, seconds=1) * 1.5
"""


def answers(profile_file, address=None):
    """On a new connection."""
    with connect(profile_file, address) as client:
        return client.rpc.ListJobs(pb.ListJobsRequest(), timeout=60) == pb.ListJobsResponse()


def test_a_running_cloud_renews_its_certificate_and_keeps_its_callers(tmp_path):
    with LiveCloud(tmp_path / "cloud", **at_startup(tmp_path, SHORT_LIFE)) as cloud:
        link, first = cloud.link(cloud.enrol("plant")), shown_at(cloud.address)
        wait_for(lambda: shown_at(cloud.address).not_valid_after_utc > first.not_valid_after_utc)
        assert "renewed the server certificate" in cloud.log.read_text()
        assert answers(cloud.profile)
        assert in_session(link)


def test_one_certificate_serves_localhost_the_machine_and_the_given_names(far_cloud):
    port = far_cloud.address.rpartition(":")[2]
    with LoopbackProxy() as proxy, own_settings(PROTOFED_PROXY=proxy.url):
        for host in ("localhost", "127.0.0.1", "[::1]", socket.gethostname(), FAR_HOST):
            assert answers(far_cloud.profile, f"{host}:{port}")
        with pytest.raises(Unreachable, match="does not cover that name; start the cloud with --advertise or --host"):
            answers(far_cloud.profile, f"other.{FAR_HOST}:{port}")


def test_whoever_knew_a_wiped_cloud_is_told_to_get_a_new_invite(cloud, tmp_path):
    cloud.enrol("plant").write(tmp_path / "edge.profile")
    cloud.kill()
    shutil.rmtree(cloud.state)
    cloud.start()
    with pytest.raises(Unreachable, match=r"if the cloud's state or certificate was replaced, get a new invite"):
        answers(tmp_path / "edge.profile")


def test_the_operators_certificate_is_shown_and_followed_as_its_files_change(company, tmp_path):
    first = company.issue()
    with LiveCloud(tmp_path / "cloud", PROTOFED_TLS_CA=company.root, **company.variables) as cloud:
        assert shown_at(cloud.address) == first
        assert cloud.link(cloud.enrol("plant")).open_session("cpu") == "plant"
        second = company.issue()
        assert shown_at(cloud.address) == second
        company.files.key.write_text("half written")
        assert shown_at(cloud.address) == second
        assert "keeping the certificate in use" in cloud.log.read_text()
        assert answers(cloud.profile)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_without_a_root_callers_trust_their_machines_cas(company, tmp_path, variable):
    company.issue()
    shutil.copy(company.root, tmp_path / "0a1b2c3d.0")
    with LiveCloud(tmp_path / "cloud", SSL_CERT_FILE=company.root, **company.variables) as cloud:
        with own_settings(**{variable: str(company.root if variable == "SSL_CERT_FILE" else tmp_path)}):
            assert answers(cloud.profile)
        with pytest.raises(Unreachable, match="not from the CA"):
            answers(cloud.profile)


def test_an_enrolled_edge_takes_the_operators_ca_from_a_new_invite(company, tmp_path):
    company.issue()
    with LiveCloud(tmp_path / "cloud", PROTOFED_TLS_CA=company.root, **company.variables) as cloud:
        (state := tmp_path / "edge").mkdir()
        before = replace(cloud.enrol("plant"), ca_certificate=(cloud.state / "ca.pem").read_text())
        before.write(state / "edge.profile")
        log = tmp_path / "edge.log"
        edge = start("edge", "serve", "--state", state, log=log, PROTOFED_INVITE=cloud.invite("spare"))
        try:
            wait_for(lambda: "connected to" in log.read_text() or edge.poll() is not None)
        finally:
            edge.kill()
            edge.wait()
    assert f"connected to {cloud.address} as plant" in log.read_text()
    assert company.root.read_text() in Profile.read(state / "edge.profile").ca_certificate


def spoil_key(company):
    key = company.files.key.read_bytes()
    company.issue()
    company.files.key.write_bytes(key)


def drop_intermediate(company):
    end = "-----END CERTIFICATE-----\n"
    company.files.chain.write_text(company.files.chain.read_text().partition(end)[0] + end)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda company: company.issue("127.0.0.2"), "covers 127.0.0.2, and not 127.0.0.1"),
        (lambda company: company.issue(days=(-9, -2)), "has expired"),
        (lambda company: company.issue(days=(2, 9)), "is not valid yet"),
        (lambda company: company.files.chain.write_text("hello"), "holds no readable certificate"),
        (lambda company: company.files.key.unlink(), "cannot read"),
        (spoil_key, "is not the key of the first certificate"),
        (drop_intermediate, "put any intermediates after it"),
    ],
)
def test_a_certificate_that_callers_would_refuse_is_refused_first(company, spoil, message):
    company.issue()
    spoil(company)
    with pytest.raises(BadInput, match=message):
        SuppliedCertificate(company.files, company.root.read_text(), ["127.0.0.1"], logging.getLogger())


def test_a_certificate_near_its_end_is_warned_of_once_a_day(company, caplog):
    company.issue(days=(-88, 2))
    certificate = SuppliedCertificate(company.files, company.root.read_text(), ["127.0.0.1"], logging.getLogger())
    assert not certificate.refresh()
    assert caplog.text.count("replace its files") == 1


def test_a_certificate_without_its_key_is_bad_usage(tmp_path):
    result = protofed("cloud", "serve", "--state", tmp_path, "--tls-cert", "chain.pem", status=2)
    assert "--tls-cert and --tls-key belong together" in result.stderr
