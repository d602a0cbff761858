"""What a server certificate says, and why a client refuses one."""

import enum
import ssl
from datetime import datetime

from cryptography import x509


class Flaw(enum.Enum):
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
