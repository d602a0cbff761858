"""Runs the checks, each only if the way to it is clear."""

import ssl
from itertools import chain

from ops_cli.doctor.access import check_access
from ops_cli.doctor.findings import Check, Finding, Obstacle, Verdict
from ops_cli.doctor.network import check_network
from ops_cli.doctor.subject import Subject
from ops_cli.doctor.tls import check_certificate
from shared.errors import BadInput
from shared.wire.credentials import Address
from shared.wire.proxy import cloud_route
from shared.wire.tls import trust


def examine(subject: Subject) -> list[Finding]:
    """One finding for each check."""
    cloud, route = Address.parse(subject.profile.address), cloud_route(subject.profile.address)
    try:
        verifier = trust.verifier(subject.profile.ca_certificate)
    except (ssl.SSLError, ValueError):
        raise BadInput("the CA certificate in this profile or invite is damaged: copy it again") from None
    checks = chain(check_network(cloud, route), check_certificate(cloud, route.proxy, verifier), check_access(subject))
    found: dict[Check, Finding] = {}
    try:
        for finding in checks:
            found[finding.check] = finding
    except Obstacle as obstacle:
        found[obstacle.finding.check] = obstacle.finding
    return [found.get(check, Finding(check, Verdict.SKIPPED, "not checked")) for check in Check]
