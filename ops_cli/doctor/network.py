"""The way to the cloud's port: DNS, the proxy, TCP."""

import base64
import socket
from collections.abc import Iterator
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse

from ops_cli.doctor import findings
from ops_cli.doctor.findings import Check, Finding, Obstacle, Verdict
from shared.wire.credentials import Address
from shared.wire.proxy import Proxy, Route

_CHECK_CLOUD = "check the address, and that `protofed cloud serve` runs with --listen 0.0.0.0:PORT"
_CHECK_PROXY = "check the proxy's address and port, and that it is running"
_MAY_NEED_PROXY = "if this network reaches out only through a proxy, pass --proxy"


def check_network(cloud: Address, route: Route) -> Iterator[Finding]:
    if proxy := route.proxy:
        found = _look_up(proxy.address, f"correct the name of {proxy}")
        yield Finding(Check.DNS, Verdict.OK, f"{found}; {cloud.host} is left to the proxy")
        try:
            connect(cloud, proxy).close()
        except Obstacle as obstacle:
            if obstacle.finding.check is Check.PORT:
                yield Finding(Check.PROXY, Verdict.OK, f"{proxy} answers")
            raise
        yield Finding(Check.PROXY, Verdict.OK, f"{proxy} opens a tunnel")
    else:
        yield Finding(Check.PROXY, Verdict.OK, f"not used: {route.why_direct}")
        advice = f"check the name and this machine's DNS, or pass another with --cloud; {_MAY_NEED_PROXY}"
        yield Finding(Check.DNS, Verdict.OK, _look_up(cloud, advice))
        connect(cloud, None).close()
    yield Finding(Check.PORT, Verdict.OK, f"{cloud} takes connections")


def connect(cloud: Address, proxy: Proxy | None) -> socket.socket:
    if proxy:
        return _tunnel(cloud, proxy)
    try:
        return socket.create_connection((cloud.host, cloud.port), findings.PATIENCE_SECONDS)
    except ConnectionRefusedError:
        raise Obstacle(Check.PORT, f"nothing is listening at {cloud}", _CHECK_CLOUD) from None
    except OSError as error:
        advice = f"have the firewalls allow TCP to port {cloud.port}; {_MAY_NEED_PROXY}"
        raise Obstacle(Check.PORT, f"{cloud} does not answer ({error.strerror or error})", advice) from None


def _look_up(address: Address, advice: str) -> str:
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a valid name"
        raise Obstacle(Check.DNS, f"cannot look up {address.host} ({cause})", advice) from None
    numbers = ", ".join(dict.fromkeys(str(target[0]) for *_, target in found))
    return f"{address.host} needs no look-up" if numbers == address.host else f"{address.host} is {numbers}"


def _tunnel(cloud: Address, proxy: Proxy) -> socket.socket:
    try:
        connection = socket.create_connection((proxy.address.host, proxy.address.port), findings.PATIENCE_SECONDS)
    except OSError as error:
        raise Obstacle(Check.PROXY, f"{proxy} is down ({error.strerror or error})", _CHECK_PROXY) from None
    try:
        status = _ask_for_tunnel(connection, cloud, proxy)
        if status // 100 != 2:
            raise _refusal(status, cloud, proxy)
    except Obstacle:
        connection.close()
        raise
    return connection


def _ask_for_tunnel(connection: socket.socket, cloud: Address, proxy: Proxy) -> int:
    """Not `set_tunnel`, which gives the status only inside an error's text."""
    login = f"Proxy-Authorization: Basic {base64.b64encode(proxy.login).decode()}\r\n" if proxy.login else ""
    try:
        connection.sendall(f"CONNECT {cloud} HTTP/1.1\r\nHost: {cloud}\r\n{login}\r\n".encode())
        with HTTPResponse(connection, method="CONNECT") as response:
            response.begin()
            return response.status
    except TimeoutError:
        advice = f"ask whether the proxy may reach port {cloud.port}; {_CHECK_CLOUD}"
        raise Obstacle(Check.PROXY, f"{proxy} opens no tunnel to {cloud} in time", advice) from None
    except (OSError, HTTPException):
        raise Obstacle(Check.PROXY, f"{proxy} does not answer as an HTTP proxy does", _CHECK_PROXY) from None


def _refusal(status: int, cloud: Address, proxy: Proxy) -> Obstacle:
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        if proxy.login:
            advice = "correct them; the proxy must accept Basic authentication"
            return Obstacle(Check.PROXY, f"{proxy} refuses the user and password", advice)
        advice = "give them as http://USER:PASSWORD@HOST:PORT"
        return Obstacle(Check.PROXY, f"{proxy} wants a user and password", advice)
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return Obstacle(Check.PORT, f"the proxy cannot reach {cloud} (HTTP {status})", _CHECK_CLOUD)
    advice = "have it allow CONNECT to that host and port, or put the cloud on port 443"
    return Obstacle(Check.PROXY, f"{proxy} refuses a tunnel to {cloud} (HTTP {status})", advice)
