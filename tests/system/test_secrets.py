"""Invites, credentials and keys: how long they work, and where they may lie."""

from contextlib import closing
from dataclasses import replace

import grpc
import pytest

from edge_service.agent.cloud_client import CloudClient
from protofed.errors import AlreadyExists, Forbidden
from protofed.wire.credentials import Profile, new_token
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.cloud import closed_port
from tests.harness.command import protofed, start, wait_for


def enrol(invite, name=""):
    invite = Profile.from_invite(invite)
    with closing(CloudClient(replace(invite, token=new_token()))) as link:
        link.enrol(invite.token, name)
        return link.open_session("cpu")


def test_an_invite_works_once_and_names_the_edge(cloud):
    invite = cloud.command("invite", "plant").stdout
    assert enrol(invite, "another-name") == "plant"
    cloud.rpc.RevokeEdge(pb.RevokeEdgeRequest(name="plant"))  # so that it is not the name that stands in the way
    with pytest.raises(Forbidden, match="has been used"):
        enrol(invite)
    assert "valid_seconds=604800" in audit_log(cloud)


def test_a_reusable_invite_lets_edges_propose_names_until_it_expires(cloud):
    invite = cloud.invite("site", reusable=True)
    assert [enrol(invite, name) for name in ("berlin", "", "")] == ["berlin", "site-1", "site-2"]
    brief = cloud.invite("brief", reusable=True, valid_seconds=1)
    with pytest.raises(Forbidden, match="expired"):
        wait_for(lambda: not enrol(brief))


def test_an_invite_takes_nobodys_name_and_can_be_revoked(cloud):
    invite = cloud.invite("site", reusable=True)
    for name in (enrol(invite), "admin"):
        with pytest.raises(AlreadyExists, match="is taken"):
            enrol(invite, name)
    cloud.rpc.RevokeInvites(pb.RevokeInvitesRequest(name="site"))
    with pytest.raises(Forbidden, match="does not know this invite"):
        enrol(invite)


def audit_log(cloud):
    return str(cloud.rpc.ListAuditEntries(pb.ListAuditEntriesRequest()))


def test_secrets_lie_only_in_their_owners_files_and_in_no_log(cloud, tmp_path):
    invite, state, log = cloud.invite("plant"), tmp_path / "edge", tmp_path / "edge.log"
    cloud.command("operator", "add", "wall", "--out", tmp_path / "wall.profile")
    options = ("--state", state, "--listen", f"127.0.0.1:{closed_port()}")
    edge = start("edge", "serve", *options, log=log, PROTOFED_INVITE=invite)
    try:
        wait_for(lambda: "connected to" in log.read_text() or edge.poll() is not None)
        with pytest.raises(Forbidden):
            enrol(invite)
        with pytest.raises(grpc.RpcError):  # pasted where its name belongs
            cloud.rpc.RevokeInvites(pb.RevokeInvitesRequest(name=invite))
        cloud.rpc.RevokeEdge(pb.RevokeEdgeRequest(name="plant"))
        assert edge.wait(60) == 1
    finally:
        edge.kill()
    assert "revoked" in log.read_text()

    profiles = {cloud.profile, tmp_path / "wall.profile", state / "edge.profile", state / "site.profile"}
    tokens = [profile.token for profile in (*map(Profile.read, profiles), Profile.from_invite(invite))]
    secrets = [*tokens, invite[-60:-20], "PRIVATE KEY"]
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    holders = {path for path, content in files.items() if any(secret.encode() in content for secret in secrets)}
    assert holders == profiles | {cloud.state / "ca.key", state / "tls/ca.key"}
    assert {path.stat().st_mode & 0o077 for path in (*holders, cloud.state, state)} == {0}
    assert "RevokeEdge" in (audit := audit_log(cloud))
    assert not any(secret in audit for secret in (*secrets, invite[100:140]))


def test_a_lost_admin_profile_is_replaced_on_restart(cloud, tmp_path):
    cloud.profile.rename(lost := tmp_path / "lost.profile")
    cloud.kill()
    cloud.start()
    assert cloud.json("job", "list") == []
    assert "revoked" in protofed("job", "list", "--profile", lost, status=1).stderr
