"""A company's own certificates, and a look at the one that a port shows."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from protofed.wire.credentials import Address
from protofed.wire.tls import CertificateFiles, key_pem


def _certify(name, extension, issuer=None, days=(-1, 90)):
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    signer, issuer_name = (issuer[0], issuer[1].subject) if issuer else (key, subject)
    start, end = (datetime.now(UTC) + timedelta(days=count) for count in days)
    draft = x509.CertificateBuilder(issuer_name, subject, key.public_key(), x509.random_serial_number(), start, end)
    return key, draft.add_extension(extension, critical=False).sign(signer, hashes.SHA256())


class Company:
    """It has a root CA, and an intermediate that issues."""

    def __init__(self, folder):
        authority = x509.BasicConstraints(ca=True, path_length=None)
        root = _certify("Acme root", authority)
        self._issuer = _certify("Acme issuing", authority, root)
        self.root = folder / "root.pem"
        self.root.write_bytes(root[1].public_bytes(Encoding.PEM))
        self.files = CertificateFiles(folder / "chain.pem", folder / "key.pem")
        self.variables = {"PROTOFED_TLS_CERT": self.files.chain, "PROTOFED_TLS_KEY": self.files.key}

    def issue(self, address="127.0.0.1", days=(-1, 90)):
        """Write the files anew, and return the certificate."""
        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
        key, certificate = _certify("cloud", names, self._issuer, days)
        self.files.chain.write_bytes(b"".join(c.public_bytes(Encoding.PEM) for c in (certificate, self._issuer[1])))
        self.files.key.write_bytes(key_pem(key))
        return certificate


def shown_at(address):
    target = Address.parse(address)
    return x509.load_pem_x509_certificate(ssl.get_server_certificate((target.host, target.port)).encode())
