"""A service's own certificate authority, so that TLS needs no setting up."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from shared import disk
from shared.errors import BadInput

CA_NAME = "protofed CA"
_CA_LIFE = timedelta(days=20 * 365)
_SERVER_LIFE = timedelta(days=825)  # the longest that Apple's systems accept
_CLOCK_SKEW = timedelta(days=1)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Authority:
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
            disk.write_bytes(key_path, key_pem(key), secret=True)
            disk.write_bytes(certificate_path, certificate.public_bytes(_PEM))
        try:
            stored_key = serialization.load_pem_private_key(key_path.read_bytes(), None)
            assert isinstance(stored_key, ec.EllipticCurvePrivateKey)
            return cls(stored_key, x509.load_pem_x509_certificate(certificate_path.read_bytes()))
        except ValueError:
            raise BadInput(f"{key_path} or {certificate_path} is damaged: restore both from a backup") from None

    @property
    def certificate_pem(self) -> str:
        return self.certificate.public_bytes(_PEM).decode()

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
        return key_pem(key), certificate.public_bytes(_PEM)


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
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
