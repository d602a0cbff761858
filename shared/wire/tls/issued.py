"""The server certificate that a service issues to itself, and renews."""

import logging
from collections.abc import Collection
from datetime import UTC, datetime

from cryptography import x509

from shared.wire.tls.authority import Authority
from shared.wire.tls.certificates import validity_of

_USED_PART = 2 / 3  # of its life, which leaves room for a caller whose clock is ahead


class IssuedCertificate:
    def __init__(self, authority: Authority, hosts: Collection[str], log: logging.Logger) -> None:
        self._authority = authority
        self._hosts = hosts
        self._log = log
        self.pair = authority.issue(hosts)

    def refresh(self) -> bool:
        """Whether `pair` has changed. It also does when the clock is put back to before the certificate's start."""
        start, end = self._certificate.not_valid_before_utc, self._certificate.not_valid_after_utc
        if start <= datetime.now(UTC) < start + (end - start) * _USED_PART:
            return False
        self.pair = self._authority.issue(self._hosts)
        self._log.info("renewed the server certificate, which is now valid %s", validity_of(self._certificate))
        return True

    @property
    def _certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.pair[1])
