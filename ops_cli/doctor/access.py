"""What the cloud says of the secret, and of the time."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import grpc

from ops_cli.doctor import findings
from ops_cli.doctor.findings import Check, Finding, Obstacle, Verdict
from ops_cli.doctor.subject import Holder, Subject
from shared.errors import Forbidden, ProtofedError, Unauthenticated, Unreachable
from shared.wire.channel import open_channel
from shared.wire.credentials import Profile
from shared.wire.status import calling
from shared.wire.tls.certificates import moment
from shared.wire.v1 import access_pb2 as pb
from shared.wire.v1.access_pb2_grpc import AccessServiceStub

_TOLERANCE = timedelta(minutes=5)
_UNKNOWN = "does not know"  # one status code stands for both unknown and revoked
_ADVICE = {
    Holder.EDGE: "get a new invite, delete the edge's edge.profile, and start the edge with the invite",
    Holder.INVITE: "get a new invite; to check an edge that has enrolled, pass its --state",
    Holder.OPERATOR: "get a new profile: an admin makes one with `protofed operator add`",
}


def check_access(subject: Subject) -> Iterator[Finding]:
    try:
        answer = _ask(subject.profile)
    except (Unauthenticated, Forbidden) as refusal:
        if subject.invite_secret and _UNKNOWN in str(refusal):
            yield from check_access(Subject(replace(subject.profile, token=subject.invite_secret), Holder.INVITE))
            return
        detail = str(refusal).removesuffix(": ask for a new one")
        if subject.holder is Holder.INVITE:
            detail = detail.replace("this credential", "this invite")
        raise Obstacle(Check.CREDENTIAL, detail, _ADVICE[subject.holder]) from None
    except Unreachable as error:
        advice = "TLS works and gRPC does not: anything in front of the cloud must pass TCP through"
        raise Obstacle(Check.PORT, str(error), advice) from None
    except ProtofedError as error:
        raise Obstacle(Check.CREDENTIAL, str(error), "try again, and see the cloud's log") from None
    if answer is None:
        yield Finding(Check.CLOCK, Verdict.SKIPPED, "this cloud is too old to tell its time")
        yield Finding(Check.CREDENTIAL, Verdict.WARNING, "this cloud is too old to check it", "upgrade the cloud")
        return
    yield _compare_clocks(answer.now.ToDatetime(UTC))
    who = f"the invite for {answer.name}" if answer.role == "invite" else f"{answer.name}, with the role {answer.role}"
    yield Finding(Check.CREDENTIAL, Verdict.OK, f"the cloud (protofed {answer.software_version}) accepts {who}")


def _ask(profile: Profile) -> pb.CheckAccessResponse | None:
    """None from a cloud that lacks the call."""
    with open_channel(profile) as channel, calling(profile.address):
        try:
            return AccessServiceStub(channel).CheckAccess(pb.CheckAccessRequest(), timeout=findings.PATIENCE_SECONDS)
        except grpc.RpcError as failure:
            if failure.code() is grpc.StatusCode.UNIMPLEMENTED:
                return None
            raise


def _compare_clocks(clouds: datetime) -> Finding:
    """Only a warning: the certificate has been accepted, and nothing else on the link depends on this clock."""
    lead = datetime.now(UTC) - clouds
    if abs(lead) <= _TOLERANCE:
        return Finding(Check.CLOCK, Verdict.OK, f"{abs(lead.total_seconds()):.0f} s from the cloud's")
    minutes, side = round(abs(lead) / timedelta(minutes=1)), "ahead of" if lead > timedelta() else "behind"
    detail = f"{minutes:,} minutes {side} the cloud, which says it is {moment(clouds)}"
    return Finding(
        Check.CLOCK, Verdict.WARNING, detail, "turn on NTP where it is wrong, or certificates may be refused"
    )
