"""The checks of `protofed doctor`: what stands between this machine and the cloud.

Each `check_` function yields its findings, and raises `CheckFailed` where nothing further can be checked. Nothing is
locked or written, as an edge may be running.
"""

import base64
import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from itertools import chain
from pathlib import Path
from typing import Self

from cryptography import x509

from protofed.errors import BadInput, Forbidden, ProtofedError, Unauthenticated, Unreachable
from protofed.wire import credentials
from protofed.wire.channel import calling, open_channel
from protofed.wire.credentials import Address, Profile
from protofed.wire.proxy import Proxy, Route, cloud_route
from protofed.wire.tls import CA_NAME, Flaw, flaw_in, moment, names_in, validity_of
from protofed.wire.v1 import access_pb2 as pb
from protofed.wire.v1.access_pb2_grpc import AccessServiceStub

_TIMEOUT_SECONDS = 10.0  # for each step that waits on the network
_CLOCK_TOLERANCE = timedelta(minutes=5)
_UNKNOWN = "does not know"  # the cloud gives one status code for both an unknown and a revoked credential

_CHECK_CLOUD = "check the address, and that `protofed cloud serve` runs with --listen 0.0.0.0:PORT"
_CHECK_PROXY = "check the proxy's address and port, and that it is running"
_MAY_NEED_PROXY = "if this network reaches out only through a proxy, pass --proxy"


class Check(StrEnum):
    DNS = "dns"
    PROXY = "proxy"
    PORT = "port"
    CERTIFICATE = "certificate"
    CLOCK = "clock"
    CREDENTIAL = "credential"


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    check: Check
    verdict: Verdict
    detail: str
    advice: str = ""


class CheckFailed(Exception):
    """A failure past which nothing can be checked."""

    def __init__(self, check: Check, detail: str, advice: str) -> None:
        self.finding = Finding(check, Verdict.FAILED, detail, advice)


class Holder(StrEnum):
    """Whose secret is checked."""

    EDGE = "edge"
    INVITE = "invite"
    OPERATOR = "operator"


_ADVICE = {
    Holder.EDGE: "get a new invite, delete the edge's edge.profile, and start the edge with the invite",
    Holder.INVITE: "get a new invite; to check an edge that has enrolled, pass its --state",
    Holder.OPERATOR: "get a new profile: an admin makes one with `protofed operator add`",
}


@dataclass(frozen=True)
class Subject:
    """Which cloud to examine, and with which secrets."""

    profile: Profile
    holder: Holder
    invite_secret: str = field(default="", repr=False)
    """What the edge would enrol with, if the cloud does not know its credential."""

    @classmethod
    def of_edge(cls, state: Path | None, invite: Profile | None) -> Self:
        """What `edge serve` would use, given the same."""
        path = state / "edge.profile" if state else None
        if path is None or not path.exists():
            if invite is None:
                raise BadInput(_nothing_in(state))
            return cls(invite, Holder.INVITE)
        stored = Profile.read(path)
        if invite is None:
            return cls(stored, Holder.EDGE)
        if not credentials.same_service(stored.ca_certificate, invite.ca_certificate):
            raise BadInput(f"the invite is from another cloud than this edge's: to join it, delete {path}")
        return cls(replace(invite, token=stored.token), Holder.EDGE, invite.token)

    def at(self, address: Address) -> Self:
        return replace(self, profile=replace(self.profile, address=str(address)))


def _nothing_in(state: Path | None) -> str:
    if state is None:
        return "no cloud is named: pass an edge's --state DIR, an --invite-file FILE or a --profile FILE"
    if replica := min(state.glob("site-*/edge.profile"), default=None):
        return f"no edge has enrolled in {state} itself: did you mean {replica.parent}?"
    return f"no edge has enrolled in {state}: check the folder, or pass its invite with --invite-file"


def examine(subject: Subject) -> list[Finding]:
    """Run the checks up to the first that fails, and return a finding for each, the skipped ones included."""
    cloud, route = Address.parse(subject.profile.address), cloud_route(subject.profile.address)
    try:
        verifier = credentials.verifier(subject.profile.ca_certificate)
    except (ssl.SSLError, ValueError):
        raise BadInput("the CA certificate in this profile or invite is damaged: copy it again") from None
    checks = chain(check_network(cloud, route), check_certificate(cloud, route.proxy, verifier), check_access(subject))
    found: dict[Check, Finding] = {}
    try:
        for finding in checks:
            found[finding.check] = finding
    except CheckFailed as failed:
        found[failed.finding.check] = failed.finding
    return [found.get(check, Finding(check, Verdict.SKIPPED, "not checked")) for check in Check]


def check_network(cloud: Address, route: Route) -> Iterator[Finding]:
    """Check the way to the cloud's port: DNS, the proxy and TCP."""
    if proxy := route.proxy:
        found = _look_up(proxy.address, f"correct the name of {proxy}")
        yield Finding(Check.DNS, Verdict.OK, f"{found}; {cloud.host} is left to the proxy")
        try:
            _connect(cloud, proxy).close()
        except CheckFailed as failed:
            if failed.finding.check is Check.PORT:
                yield Finding(Check.PROXY, Verdict.OK, f"{proxy} answers")
            raise
        yield Finding(Check.PROXY, Verdict.OK, f"{proxy} opens a tunnel")
    else:
        yield Finding(Check.PROXY, Verdict.OK, f"not used: {route.why_direct}")
        advice = f"check the name and this machine's DNS, or pass another with --cloud; {_MAY_NEED_PROXY}"
        yield Finding(Check.DNS, Verdict.OK, _look_up(cloud, advice))
        _connect(cloud, None).close()
    yield Finding(Check.PORT, Verdict.OK, f"{cloud} takes connections")


def _connect(cloud: Address, proxy: Proxy | None) -> socket.socket:
    if proxy:
        return _tunnel(cloud, proxy)
    try:
        return socket.create_connection((cloud.host, cloud.port), _TIMEOUT_SECONDS)
    except ConnectionRefusedError:
        raise CheckFailed(Check.PORT, f"nothing is listening at {cloud}", _CHECK_CLOUD) from None
    except OSError as error:
        advice = f"have the firewalls allow TCP to port {cloud.port}; {_MAY_NEED_PROXY}"
        raise CheckFailed(Check.PORT, f"{cloud} does not answer ({error.strerror or error})", advice) from None


def _look_up(address: Address, advice: str) -> str:
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a valid name"
        raise CheckFailed(Check.DNS, f"cannot look up {address.host} ({cause})", advice) from None
    numbers = ", ".join(dict.fromkeys(str(target[0]) for *_, target in found))
    return f"{address.host} needs no look-up" if numbers == address.host else f"{address.host} is {numbers}"


def _tunnel(cloud: Address, proxy: Proxy) -> socket.socket:
    try:
        connection = socket.create_connection((proxy.address.host, proxy.address.port), _TIMEOUT_SECONDS)
    except OSError as error:
        raise CheckFailed(Check.PROXY, f"{proxy} is down ({error.strerror or error})", _CHECK_PROXY) from None
    try:
        status = _ask_for_tunnel(connection, cloud, proxy)
        if status // 100 != 2:
            raise _refusal(status, cloud, proxy)
    except CheckFailed:
        connection.close()
        raise
    return connection


def _ask_for_tunnel(connection: socket.socket, cloud: Address, proxy: Proxy) -> int:
    """Send CONNECT, and return the HTTP status. http.client's `set_tunnel` gives it only inside an error's text."""
    login = f"Proxy-Authorization: Basic {base64.b64encode(proxy.login).decode()}\r\n" if proxy.login else ""
    try:
        connection.sendall(f"CONNECT {cloud} HTTP/1.1\r\nHost: {cloud}\r\n{login}\r\n".encode())
        with HTTPResponse(connection, method="CONNECT") as response:
            response.begin()
            return response.status
    except TimeoutError:
        advice = f"ask whether the proxy may reach port {cloud.port}; {_CHECK_CLOUD}"
        raise CheckFailed(Check.PROXY, f"{proxy} opens no tunnel to {cloud} in time", advice) from None
    except (OSError, HTTPException):
        raise CheckFailed(Check.PROXY, f"{proxy} does not answer as an HTTP proxy does", _CHECK_PROXY) from None


def _refusal(status: int, cloud: Address, proxy: Proxy) -> CheckFailed:
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        if proxy.login:
            advice = "correct them; the proxy must accept Basic authentication"
            return CheckFailed(Check.PROXY, f"{proxy} refuses the user and password", advice)
        advice = "give them as http://USER:PASSWORD@HOST:PORT"
        return CheckFailed(Check.PROXY, f"{proxy} wants a user and password", advice)
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return CheckFailed(Check.PORT, f"the proxy cannot reach {cloud} (HTTP {status})", _CHECK_CLOUD)
    advice = "have it allow CONNECT to that host and port, or put the cloud on port 443"
    return CheckFailed(Check.PROXY, f"{proxy} refuses a tunnel to {cloud} (HTTP {status})", advice)


def check_certificate(cloud: Address, proxy: Proxy | None, verifier: ssl.SSLContext) -> Iterator[Finding]:
    """Check the certificate that answers at the cloud's address. No secret is sent here."""
    try:
        certificate = _fetch_certificate(cloud, proxy, verifier)
    except ssl.SSLCertVerificationError as refusal:
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        certificate = _fetch_certificate(cloud, proxy, unverified)
        if flaw_in(refusal) in (Flaw.EXPIRED, Flaw.NOT_YET_VALID):
            detail = f"this machine says it is {moment(datetime.now(UTC))}"
            yield Finding(Check.CLOCK, Verdict.WARNING, detail, "if that is wrong, set the clock and turn on NTP")
        raise CheckFailed(Check.CERTIFICATE, *_explain(refusal, certificate, cloud.host)) from None
    detail = f"from {certificate.issuer.rfc4514_string()}, valid until {moment(certificate.not_valid_after_utc)}"
    yield Finding(Check.CERTIFICATE, Verdict.OK, detail)


def _fetch_certificate(cloud: Address, proxy: Proxy | None, context: ssl.SSLContext) -> x509.Certificate:
    context.set_alpn_protocols(["h2"])
    try:
        with _connect(cloud, proxy) as plain, context.wrap_socket(plain, server_hostname=cloud.host) as secure:
            return x509.load_der_x509_certificate(secure.getpeercert(binary_form=True) or b"")
    except ssl.SSLCertVerificationError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "reason", None) or getattr(error, "strerror", None) or "no answer"
        advice = "check that this is the cloud's port, and that no firewall cuts TLS to it"
        raise CheckFailed(Check.CERTIFICATE, f"{cloud} does not complete a TLS handshake ({cause})", advice) from None


def _explain(refusal: ssl.SSLCertVerificationError, certificate: x509.Certificate, host: str) -> tuple[str, str]:
    """Why the certificate is refused, and what to do about it."""
    issuer = certificate.issuer.rfc4514_string()
    match flaw_in(refusal):
        case Flaw.WRONG_NAME:
            return (
                f"it covers {names_in(certificate)}, and not {host}",
                f"pass one of those with --cloud, or start the cloud with --host {host}",
            )
        case Flaw.OTHER_CA if issuer.startswith(f"CN={CA_NAME} "):
            return (
                f"it is from another CA, {issuer}: the cloud's state was wiped, or this is another cloud",
                "check the address; have the cloud restored, or get a new profile or invite (an edge takes the invite "
                "once its edge.profile is deleted)",
            )
        case Flaw.OTHER_CA:
            return (
                f"it is from another CA, {issuer}: a firewall inspects TLS, or the cloud has a new certificate",
                f"have {host} exempted from inspection; if that CA is the cloud's, get a new invite or profile",
            )
        case Flaw.EXPIRED:
            return (
                f"it or its CA has expired (it is valid {validity_of(certificate)})",
                "this machine's clock is probably ahead; if not, have the cloud's clock set or its certificate renewed",
            )
        case Flaw.NOT_YET_VALID:
            return (
                f"it or its CA is not valid yet (it is valid {validity_of(certificate)})",
                "this machine's clock is probably behind; if not, have the cloud's clock set",
            )
        case Flaw.OTHER:
            return f"it is from {issuer}, and is refused ({refusal.verify_message})", "tell the cloud's operator"


def check_access(subject: Subject) -> Iterator[Finding]:
    """Ask the cloud whether it accepts the secret, and what time it is."""
    try:
        with open_channel(subject.profile) as channel, calling(subject.profile.address):
            answer = AccessServiceStub(channel).CheckAccess(pb.CheckAccessRequest(), timeout=_TIMEOUT_SECONDS)
    except (Unauthenticated, Forbidden) as refusal:
        if subject.invite_secret and _UNKNOWN in str(refusal):
            yield from check_access(Subject(replace(subject.profile, token=subject.invite_secret), Holder.INVITE))
            return
        detail = str(refusal).removesuffix(": ask for a new one")
        if subject.holder is Holder.INVITE:
            detail = detail.replace("this credential", "this invite")
        raise CheckFailed(Check.CREDENTIAL, detail, _ADVICE[subject.holder]) from None
    except Unreachable as error:
        advice = "TLS works and gRPC does not: anything in front of the cloud must pass TCP through"
        raise CheckFailed(Check.PORT, str(error), advice) from None
    except ProtofedError as error:
        raise CheckFailed(Check.CREDENTIAL, str(error), "try again, and see the cloud's log") from None
    yield _compare_clocks(answer.now.ToDatetime(UTC))
    who = f"the invite for {answer.name}" if answer.role == "invite" else f"{answer.name}, with the role {answer.role}"
    yield Finding(Check.CREDENTIAL, Verdict.OK, f"the cloud (protofed {answer.software_version}) accepts {who}")


def _compare_clocks(cloud_time: datetime) -> Finding:
    """A difference is only a warning: the certificate has passed, and nothing else depends on this clock."""
    lead = datetime.now(UTC) - cloud_time
    if abs(lead) <= _CLOCK_TOLERANCE:
        return Finding(Check.CLOCK, Verdict.OK, f"{abs(lead.total_seconds()):.0f} s from the cloud's")
    minutes, side = round(abs(lead) / timedelta(minutes=1)), "ahead of" if lead > timedelta() else "behind"
    detail = f"{minutes:,} minutes {side} the cloud, which says it is {moment(cloud_time)}"
    return Finding(
        Check.CLOCK, Verdict.WARNING, detail, "turn on NTP where it is wrong, or certificates may be refused"
    )
