from contextlib import closing
from dataclasses import replace

import grpc
import pytest

from edge_service.agent.link import Link
from shared.errors import Forbidden, Unauthenticated
from shared.wire.channel import open_channel
from shared.wire.credentials import Profile, new_token
from shared.wire.v1 import federation_pb2, ops_pb2
from tests.harness.cloud import LiveCloud
from tests.harness.command import protofed, wait_for
from tests.harness.scripted import begin, filled, revoke

METHODS = [
    method
    for module in (federation_pb2, ops_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
    if method.name != "Enrol"
]
FEDERATION = {method.name for method in METHODS if method.containing_service.name == "FederationService"}


def admitted(profile):
    """The methods that get past the gate with this credential."""
    names = set()
    with open_channel(profile) as channel:
        for method in METHODS:
            request = (
                b"\x08\xff\xff\xff\x7f" if method.name == "NextAssignment" else b""
            )  # a wrong session, so that it answers now
            call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")(iter([request]))
            try:
                list(call)
            except grpc.RpcError as error:
                if error.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
                    continue
            names.add(method.name)
    return names


def enrol(invite, name=""):
    invite = Profile.from_invite(invite)
    with closing(Link(replace(invite, token=new_token()))) as link:
        link.enrol(invite.token, name)
        return link.open_session("cpu")


def test_each_role_may_call_its_own_methods_and_no_others(cloud, tmp_path):
    admin = Profile.read(cloud.profile)
    cloud.command("operator", "add", "wall", "--out", tmp_path / "wall.profile")
    viewer = Profile.read(tmp_path / "wall.profile")
    assert admitted(admin) == {method.name for method in METHODS} - FEDERATION
    assert admitted(cloud.enrol("plant")) == FEDERATION
    assert admitted(viewer) == {"ListEdges", "ListJobs", "GetJob", "GetRound", "ListVersions"}
    cloud.command("operator", "revoke", "wall")
    for stranger in (viewer, replace(admin, token="wrong"), Profile.from_invite(cloud.invite("other"))):
        assert admitted(stranger) == set()


def test_the_port_speaks_only_tls(cloud):
    with grpc.insecure_channel(cloud.address) as channel, pytest.raises(grpc.RpcError) as failure:
        channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30)
    assert failure.value.code() is grpc.StatusCode.UNAVAILABLE


def test_another_cloud_is_not_trusted(cloud, tmp_path):
    with LiveCloud(tmp_path / "other") as other:
        assert "not from the CA" in cloud.command("job", "list", "--cloud", other.address, status=1).stderr


def test_an_invite_works_once_and_names_the_edge(cloud):
    invite = cloud.invite("plant")
    assert enrol(invite, "another-name") == "plant"
    with pytest.raises(Forbidden, match="has been used"):
        enrol(invite)


def test_a_reusable_invite_lets_edges_propose_names_until_it_expires(cloud):
    invite = cloud.invite("site", reusable=True)
    assert [enrol(invite, name) for name in ("berlin", "", "")] == ["berlin", "site-1", "site-2"]
    brief = cloud.invite("brief", reusable=True, valid_seconds=1)
    with pytest.raises(Forbidden, match="expired"):
        wait_for(lambda: not enrol(brief))


def test_revocation_takes_effect_at_once(cloud):
    (edge,) = begin(cloud, "a")
    revoke(cloud, edge)
    with pytest.raises(Unauthenticated, match="revoked"):
        edge.upload(filled(1))


def test_the_cloud_stores_and_logs_no_secret_of_an_edge(cloud):
    secrets = [cloud.enrol("plant").token, Profile.from_invite(cloud.invite("other")).token]
    stored = b"".join(path.read_bytes() for path in [cloud.log, *cloud.state.rglob("*")] if path.is_file())
    assert not any(secret.encode() in stored for secret in secrets)
    assert {(cloud.state / name).stat().st_mode & 0o077 for name in (".", "ca.key", "admin.profile")} == {0}


def test_a_lost_admin_profile_is_replaced_on_restart(cloud, tmp_path):
    cloud.profile.rename(lost := tmp_path / "lost.profile")
    cloud.kill()
    cloud.start()
    assert cloud.json("job", "list") == []
    assert "revoked" in protofed("job", "list", "--profile", lost, status=1).stderr
