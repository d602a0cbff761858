"""The operator's own server certificate: checked as a caller would check it, and followed as its files change."""

import logging
import ssl
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from shared.errors import BadInput
from shared.wire.tls import trust
from shared.wire.tls.authority import key_pem
from shared.wire.tls.certificates import Flaw, flaw_in, moment, names_in, validity_of

_LAST_PART = 1 / 6  # of its life. Tools such as certbot renew when a third is left


@dataclass(frozen=True)
class CertificateFiles:
    chain: Path
    key: Path


def read_authorities(path: Path) -> str:
    """The file's certificates as PEM, without whatever else it holds: this goes into every invite."""
    return _chain_pem(_certificates(path, _read(path))).decode()


class SuppliedCertificate:
    def __init__(self, files: CertificateFiles, trusted: str, hosts: Collection[str], log: logging.Logger) -> None:
        self._files = files
        self._verifier = trust.verifier(trusted)
        self._hosts = hosts
        self._log = log
        self._complaint = self._reminder = ""
        self._adopt(self._contents())
        self._remind()

    def refresh(self) -> bool:
        """Whether `pair` has changed."""
        before = self.pair
        try:
            if (contents := self._contents()) != self._adopted:
                self._adopt(contents)
            self._complaint = ""
        except BadInput as error:
            if str(error) != self._complaint:
                self._log.warning("keeping the certificate in use: %s", error)
            self._complaint = str(error)
        self._remind()
        return self.pair != before

    def _contents(self) -> tuple[bytes, bytes]:
        return _read(self._files.chain), _read(self._files.key)

    def _adopt(self, contents: tuple[bytes, bytes]) -> None:
        files = self._files
        chain, key = _certificates(files.chain, contents[0]), _key(files.key, contents[1])
        if key.public_key() != chain[0].public_key():
            raise BadInput(
                f"{files.key} is not the key of the first certificate in {files.chain}: "
                "give a matching pair, with the server's certificate before any intermediates"
            )
        for host in self._hosts:
            self._check(chain[0], host)
        self._adopted, self._certificate, self.pair = contents, chain[0], (key_pem(key), _chain_pem(chain))
        self._log.info("using the certificate %s, valid %s", files.chain, validity_of(chain[0]))

    def _check(self, certificate: x509.Certificate, host: str) -> None:
        try:
            _shake_hands(self._files, self._verifier, host)
        except ssl.SSLCertVerificationError as refusal:
            raise BadInput(f"the certificate {self._files.chain} {_explain(refusal, certificate, host)}") from None
        except (OSError, ValueError) as error:
            raise BadInput(f"the certificate {self._files.chain} cannot serve {host}: {error}") from None

    def _remind(self) -> None:
        """Once a day."""
        now, start, end = (
            datetime.now(UTC),
            self._certificate.not_valid_before_utc,
            self._certificate.not_valid_after_utc,
        )
        if end - now < (end - start) * _LAST_PART and self._reminder != (reminder := f"{now.date()} {end}"):
            self._reminder = reminder
            verb = "expires" if now < end else "expired"
            self._log.warning("the certificate %s %s at %s: replace its files", self._files.chain, verb, moment(end))


def _explain(refusal: ssl.SSLCertVerificationError, certificate: x509.Certificate, host: str) -> str:
    match flaw_in(refusal):
        case Flaw.WRONG_NAME:
            return f"covers {names_in(certificate)}, and not {host}: give --advertise and --host only names it covers"
        case Flaw.OTHER_CA:
            return (
                f"is from {certificate.issuer.rfc4514_string()}, which callers would not trust: "
                "put any intermediates after it in the file, and name a private root CA with --tls-ca"
            )
        case Flaw.EXPIRED:
            return f"or its CA has expired (it is valid {validity_of(certificate)}): renew it, or set the clock"
        case Flaw.NOT_YET_VALID:
            return f"or its CA is not valid yet (it is valid {validity_of(certificate)}): wait, or set the clock"
        case Flaw.OTHER:
            return f"would be refused ({refusal.verify_message}): ask for a TLS server certificate"


def _shake_hands(files: CertificateFiles, verifier: ssl.SSLContext, host: str) -> None:
    """In memory. cryptography's verifier would refuse many a private CA that gRPC accepts."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files.chain, files.key, password="")  # without one, OpenSSL may ask at the terminal
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = verifier.wrap_bio(down, up, server_hostname=host), context.wrap_bio(up, down, server_side=True)
    for side in (client, server, client, server):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def _certificates(path: Path, content: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(content)
    except (ValueError, x509.InvalidVersion):
        raise BadInput(f"{path} holds no readable certificate: expected PEM, with BEGIN CERTIFICATE") from None


def _key(path: Path, content: bytes) -> ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey:
    try:
        key = load_pem_private_key(content, None)
    except TypeError:
        raise BadInput(f"the key {path} has a passphrase: `openssl pkey` writes a copy without") from None
    except (ValueError, UnsupportedAlgorithm):
        raise BadInput(f"{path} holds no readable key: expected PEM, with BEGIN PRIVATE KEY") from None
    if isinstance(key, rsa.RSAPrivateKey):
        return key
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1):
        return key
    raise BadInput(f"gRPC cannot use the kind of key in {path}: use RSA, or ECDSA on P-256 or P-384")


def _chain_pem(chain: list[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in chain)
