"""The certificate that answers at the cloud's address. No secret is sent here."""

import ssl
from collections.abc import Iterator
from datetime import UTC, datetime

from cryptography import x509

from ops_cli.doctor.findings import Check, Finding, Obstacle, Verdict
from ops_cli.doctor.network import connect
from shared.wire.credentials import Address
from shared.wire.proxy import Proxy
from shared.wire.tls.authority import CA_NAME
from shared.wire.tls.certificates import Flaw, flaw_in, moment, names_in, validity_of


def check_certificate(cloud: Address, proxy: Proxy | None, verifier: ssl.SSLContext) -> Iterator[Finding]:
    try:
        certificate = _fetch(cloud, proxy, verifier)
    except ssl.SSLCertVerificationError as refusal:
        credulous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        credulous.check_hostname, credulous.verify_mode = False, ssl.CERT_NONE
        certificate = _fetch(cloud, proxy, credulous)
        if flaw_in(refusal) in (Flaw.EXPIRED, Flaw.NOT_YET_VALID):
            detail = f"this machine says it is {moment(datetime.now(UTC))}"
            yield Finding(Check.CLOCK, Verdict.WARNING, detail, "if that is wrong, set the clock and turn on NTP")
        raise Obstacle(Check.CERTIFICATE, *_explain(refusal, certificate, cloud.host)) from None
    detail = f"from {certificate.issuer.rfc4514_string()}, valid until {moment(certificate.not_valid_after_utc)}"
    yield Finding(Check.CERTIFICATE, Verdict.OK, detail)


def _fetch(cloud: Address, proxy: Proxy | None, context: ssl.SSLContext) -> x509.Certificate:
    context.set_alpn_protocols(["h2"])
    try:
        with connect(cloud, proxy) as plain, context.wrap_socket(plain, server_hostname=cloud.host) as secure:
            return x509.load_der_x509_certificate(secure.getpeercert(binary_form=True) or b"")
    except ssl.SSLCertVerificationError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "reason", None) or getattr(error, "strerror", None) or "no answer"
        advice = "check that this is the cloud's port, and that no firewall cuts TLS to it"
        raise Obstacle(Check.CERTIFICATE, f"{cloud} does not complete a TLS handshake ({cause})", advice) from None


def _explain(refusal: ssl.SSLCertVerificationError, certificate: x509.Certificate, host: str) -> tuple[str, str]:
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
