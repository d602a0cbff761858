"""A service's certificate: issued by its own authority, so that TLS needs no setting up, or the operator's."""

import enum
import ipaddress
import logging
import ssl
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from protofed import storage
from protofed.errors import BadInput
from protofed.wire import credentials

CA_NAME = "protofed CA"
_CA_LIFE = timedelta(days=20 * 365)
_SERVER_LIFE = timedelta(days=825)  # the longest that Apple's systems accept
_CLOCK_SKEW = timedelta(days=1)
# Parts of a server certificate's life.
_RENEW_AFTER = 2 / 3  # which leaves room for a caller whose clock is ahead
_WARN_IN_LAST = 1 / 6  # tools such as certbot renew when a third is left


class Flaw(enum.Enum):
    """Why a client refuses a server's certificate."""

    NOT_YET_VALID = enum.auto()
    EXPIRED = enum.auto()
    WRONG_NAME = enum.auto()
    OTHER_CA = enum.auto()
    OTHER = enum.auto()


# OpenSSL's X509_V_ERR numbers, for which Python has no names.
_FLAWS = {9: Flaw.NOT_YET_VALID, 10: Flaw.EXPIRED, 62: Flaw.WRONG_NAME, 64: Flaw.WRONG_NAME}
_FLAWS |= dict.fromkeys((2, 7, 18, 19, 20, 21), Flaw.OTHER_CA)


def flaw_in(refusal: ssl.SSLCertVerificationError) -> Flaw:
    return _FLAWS.get(refusal.verify_code, Flaw.OTHER)


def names_in(certificate: x509.Certificate) -> str:
    lists = (found.value for found in certificate.extensions if isinstance(found.value, x509.SubjectAlternativeName))
    return ", ".join(str(name.value) for names in lists for name in names) or certificate.subject.rfc4514_string()


def validity_of(certificate: x509.Certificate) -> str:
    return f"from {moment(certificate.not_valid_before_utc)} to {moment(certificate.not_valid_after_utc)}"


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


@dataclass(frozen=True)
class Authority:
    """A service's own certificate authority."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def open(cls, folder: Path) -> "Authority":
        """The folder's CA, made now if there is none."""
        key_path, certificate_path = folder / "ca.key", folder / "ca.pem"
        if not certificate_path.exists():  # it is written last, so it stands for both
            key = ec.generate_private_key(ec.SECP256R1())
            name = _common_name(f"{CA_NAME} {x509.random_serial_number() % 16**8:08x}")
            signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
            certificate = (
                _draft(name, name, key, _CA_LIFE)
                .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
                .add_extension(signs_certificates, critical=True)
                .sign(key, hashes.SHA256())
            )
            storage.write_bytes(key_path, key_pem(key), secret=True)
            storage.write_bytes(certificate_path, certificate.public_bytes(Encoding.PEM))
        try:
            stored_key = load_pem_private_key(key_path.read_bytes(), None)
            assert isinstance(stored_key, ec.EllipticCurvePrivateKey)
            return cls(stored_key, x509.load_pem_x509_certificate(certificate_path.read_bytes()))
        except ValueError:
            raise BadInput(f"{key_path} or {certificate_path} is damaged: restore both from a backup") from None

    @property
    def certificate_pem(self) -> str:
        return self.certificate.public_bytes(Encoding.PEM).decode()

    def issue(self, hosts: Iterable[str]) -> tuple[bytes, bytes]:
        """A new server key, and one certificate for all these host names and IP addresses."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            _draft(_common_name("protofed"), self.certificate.subject, key, _SERVER_LIFE)
            .add_extension(x509.SubjectAlternativeName([_subject(host) for host in sorted(set(hosts))]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False)
            .sign(self.key, hashes.SHA256())
        )
        return key_pem(key), certificate.public_bytes(Encoding.PEM)


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now - _CLOCK_SKEW + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _common_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _subject(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def key_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


class IssuedCertificate:
    """The server certificate that a service issues to itself, and renews. `pair` is its key and chain, as PEM."""

    def __init__(self, authority: Authority, hosts: Collection[str], log: logging.Logger) -> None:
        self._authority = authority
        self._hosts = hosts
        self._log = log
        self.pair = authority.issue(hosts)

    def refresh(self) -> bool:
        """Renew the certificate if it is old, or if the clock was put back to before its start. True if it did."""
        start, end = self._certificate.not_valid_before_utc, self._certificate.not_valid_after_utc
        if start <= datetime.now(UTC) < start + (end - start) * _RENEW_AFTER:
            return False
        self.pair = self._authority.issue(self._hosts)
        self._log.info("renewed the server certificate, which is now valid %s", validity_of(self._certificate))
        return True

    @property
    def _certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.pair[1])


@dataclass(frozen=True)
class CertificateFiles:
    chain: Path
    key: Path


def read_authorities(path: Path) -> str:
    """The file's certificates as PEM, without whatever else it holds: this goes into every invite."""
    return _chain_pem(_certificates(path, _read(path))).decode()


class SuppliedCertificate:
    """The operator's server certificate: checked as a caller would check it, and reloaded when its files change."""

    def __init__(self, files: CertificateFiles, trusted: str, hosts: Collection[str], log: logging.Logger) -> None:
        self._files = files
        self._verifier = credentials.verifier(trusted)
        self._hosts = hosts
        self._log = log
        self._complaint = self._reminder = ""
        self._adopt(self._contents())
        self._warn_of_expiry()

    def refresh(self) -> bool:
        """Reload the files, unless they have become unfit. True if `pair` has changed."""
        before = self.pair
        try:
            if (contents := self._contents()) != self._adopted:
                self._adopt(contents)
            self._complaint = ""
        except BadInput as error:
            if str(error) != self._complaint:
                self._log.warning("keeping the certificate in use: %s", error)
            self._complaint = str(error)
        self._warn_of_expiry()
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

    def _warn_of_expiry(self) -> None:
        """At most once a day."""
        now = datetime.now(UTC)
        start, end = self._certificate.not_valid_before_utc, self._certificate.not_valid_after_utc
        if end - now < (end - start) * _WARN_IN_LAST and self._reminder != (reminder := f"{now.date()} {end}"):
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
    """Run a TLS handshake in memory. cryptography's verifier would refuse many a private CA that gRPC accepts."""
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
