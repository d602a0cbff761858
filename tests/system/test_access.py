"""Who may call what at the cloud."""

import pkgutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module

import grpc
import pytest
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from protofed import limits
from protofed.errors import Unauthenticated
from protofed.rounds import Phase
from protofed.wire import codec, v1
from protofed.wire.channel import POLL_SECONDS, open_channel
from protofed.wire.credentials import Profile, token_hash
from protofed.wire.v1 import federation_pb2, ops_pb2
from protofed.wire.v1.ops_pb2_grpc import OpsServiceStub
from tests.harness.cloud import LiveCloud
from tests.harness.command import wait_for
from tests.harness.scripted import ScriptedEdge, begin, filled, revoke
from tests.harness.streams import Code, digest, path_of, send

MODULES = [
    import_module(f"{v1.__name__}.{found.name}")
    for found in pkgutil.iter_modules(v1.__path__)
    if found.name.endswith("_pb2")
]
SERVICES = {
    service.name: service
    for module in (*MODULES, reflection_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    if service.name != "SiteService"  # the edge's
}
METHODS = [method for service in SERVICES.values() for method in service.methods]
FEDERATION, OPS = (set(SERVICES[name].methods_by_name) for name in ("FederationService", "OpsService"))
TURNED_AWAY = (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED)


def channel_with(cloud, token):
    profile = Profile.read(cloud.profile)
    if token is None:
        return grpc.secure_channel(profile.address, grpc.ssl_channel_credentials(profile.ca_certificate.encode()))
    return open_channel(replace(profile, token=token))


def viewer(cloud, name):
    operator, token = {"name": name, "role": ops_pb2.OPERATOR_ROLE_VIEWER}, f"token-of-{name}"
    cloud.rpc.AddOperator(ops_pb2.AddOperatorRequest(operator=operator, token_sha256=token_hash(token)))
    return token


def admitted(cloud, token):
    """The methods that get past the gate."""
    with channel_with(cloud, token) as channel:
        answers = {method.name: send(channel, path_of(method), [b""]) for method in METHODS}
    for code, details in answers.values():
        assert code not in (Code.UNKNOWN, Code.UNIMPLEMENTED, Code.UNAVAILABLE), details
        assert "failed sign-ins" not in details  # that refusal would hide a method that is open
    return {name for name, (code, _) in answers.items() if code not in TURNED_AWAY}


def test_every_method_admits_its_own_roles_and_nobody_else(cloud):
    admin = Profile.read(cloud.profile).token
    with channel_with(cloud, admin) as channel:
        served = set(ProtoReflectionDescriptorDatabase(channel).get_services())
    assert served == {service.full_name for service in SERVICES.values()} | {"grpc.health.v1.Health"}

    edge, wall = ScriptedEdge(cloud, "plant"), viewer(cloud, "wall")
    members = {"CheckAccess", "Enrol"}  # to a credential that is known, Enrol only repeats its name
    operators = members | {"ServerReflectionInfo"}
    assert admitted(cloud, admin) == operators | OPS
    views = {"ListEdges", "ListJobs", "GetJob", "GetRound", "GetClasses", "ListVersions", "CreateDashboardLink"}
    assert admitted(cloud, wall) == operators | views
    assert admitted(cloud, edge.credential.token) == members | FEDERATION

    revoke(cloud, edge)
    cloud.rpc.RevokeOperator(ops_pb2.RevokeOperatorRequest(name="wall"))
    assert admitted(cloud, edge.credential.token) == admitted(cloud, wall) == set()

    assert admitted(cloud, Profile.from_invite(cloud.invite("other")).token) == {"CheckAccess"}
    for wrong in (None, token_hash(admin)):  # the second is what a stolen database holds
        cloud.restart()  # it forgets the failed sign-ins
        assert admitted(cloud, wrong) == set()


def test_a_request_that_is_no_message_is_refused_without_a_traceback(cloud):
    for token in (None, Profile.read(cloud.profile).token, cloud.enrol("plant").token):
        with channel_with(cloud, token) as channel:
            codes = {send(channel, path_of(method), [b"\xff"])[0] for method in METHODS}
            assert codes <= {*TURNED_AWAY, Code.INVALID_ARGUMENT}
            assert send(channel, "/grpc.health.v1.Health/Check", [b"\xff"])[0] is Code.OK
    assert "Traceback" not in cloud.log.read_text()


def test_the_port_speaks_only_tls(cloud):
    with grpc.insecure_channel(cloud.address) as channel, pytest.raises(grpc.RpcError) as failure:
        channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30)
    assert failure.value.code() is grpc.StatusCode.UNAVAILABLE


def test_another_cloud_is_not_trusted(cloud, tmp_path):
    with LiveCloud(tmp_path / "other") as other:
        assert "not from the CA" in cloud.command("job", "list", "--cloud", other.address, status=1).stderr


def test_an_edge_without_a_share_gets_nothing_from_a_job_and_changes_nothing(cloud):
    (holder,) = begin(cloud, "a")
    outsider, step = ScriptedEdge(cloud, "b"), codec.encode_step(holder.step)
    fields = {"session": holder.session, "step": step, "job_id": step.job_id, "tensors": digest(b"")}
    assert outsider.session == holder.session
    with open_channel(outsider.credential) as channel:
        for method in SERVICES["FederationService"].methods:
            request = getattr(federation_pb2, method.input_type.name)
            known = {name: value for name, value in fields.items() if name in request.DESCRIPTOR.fields_by_name}
            if method.client_streaming:
                known = {"start": {"session": holder.session, "step": step}}
            if method.name == "Heartbeat":
                assert not outsider.link.heartbeat(holder.step, 0.5)
            elif known.keys() - {"session"}:
                code, _ = send(channel, path_of(method), [request(**known)])
                assert code in (Code.FAILED_PRECONDITION, Code.INVALID_ARGUMENT), method.name
    assert cloud.job().waiting_for == "updates from a"
    holder.upload(filled(1))
    holder.next(Phase.SEALING)


def test_an_edge_can_neither_answer_for_another_nor_fence_it_off(cloud):
    a, b = (edge.next(Phase.TRAINING) for edge in begin(cloud, "ab"))
    for _ in range(2):
        b.upload(filled(1))
    b.link.open_session("cpu")
    b.link.enrol(Profile.from_invite(cloud.invite("any", reusable=True)).token, "a")
    assert b.link.open_session("cpu") == "b"
    assert cloud.job().waiting_for == "updates from a"
    a.upload(filled(1))
    a.next(Phase.SEALING)


def test_revocation_takes_effect_at_once(cloud):
    (edge,) = begin(cloud, "a")
    revoke(cloud, edge)
    with pytest.raises(Unauthenticated, match="revoked"):
        edge.upload(filled(1))


def test_revocation_ends_an_edges_waiting_poll_at_once(cloud):
    edge = ScriptedEdge(cloud, "a")
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(edge.link.next_assignment, [])
        wait_for(lambda: cloud.rpc.ListEdges(ops_pb2.ListEdgesRequest()).edges[0].online)
        revoke(cloud, edge)
        with pytest.raises(Unauthenticated, match="revoked"):
            poll.result(POLL_SECONDS / 2)


def test_a_revoked_viewers_waiting_poll_tells_no_more_news(cloud):
    cloud.submit()
    with channel_with(cloud, viewer(cloud, "wall")) as channel:
        get_job, request = OpsServiceStub(channel).GetJob, ops_pb2.GetJobRequest(name="job")
        poll = get_job.future(ops_pb2.GetJobRequest(name="job", known_revision=get_job(request).revision))
        get_job(request)  # sent after the poll, which is therefore waiting
        cloud.rpc.RevokeOperator(ops_pb2.RevokeOperatorRequest(name="wall"))
        assert poll.exception(POLL_SECONDS / 2).code() is Code.UNAUTHENTICATED


def test_past_the_limit_of_failed_sign_ins_guesses_are_refused_unread_and_members_still_get_in(cloud):
    edge, invite = cloud.enrol("plant"), Profile.from_invite(cloud.invite("other"))
    check = "/protofed.v1.AccessService/CheckAccess"
    with channel_with(cloud, "wrong") as channel:
        for _ in range(limits.FAILED_SIGN_INS_A_MINUTE):
            assert send(channel, check, [b""]) == (Code.UNAUTHENTICATED, "the cloud does not know this credential")
        assert "limit of 60 failed sign-ins" in send(channel, "/protofed.v1.OpsService/ListJobs", [b""])[1]
        wrong = send(channel, check, [b""])
    with channel_with(cloud, invite.token) as channel:  # told to come back, like any guess
        assert send(channel, check, [b""]) == wrong == (Code.RESOURCE_EXHAUSTED, wrong[1])
    assert cloud.link(edge).open_session("cpu") == "plant"
    assert not cloud.rpc.ListJobs(ops_pb2.ListJobsRequest()).jobs
    assert cloud.log.read_text().count("sign-in") == 2
