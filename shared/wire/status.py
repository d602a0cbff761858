"""Errors cross the wire as gRPC status codes, and are the same errors again on the other side."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

import grpc

from shared import errors, limits
from shared.wire.proxy import Proxy, cloud_route

_Code = grpc.StatusCode
_ERRORS: dict[grpc.StatusCode, type[errors.ProtofedError]] = {
    _Code.INVALID_ARGUMENT: errors.BadInput,
    _Code.NOT_FOUND: errors.NotFound,
    _Code.ALREADY_EXISTS: errors.AlreadyExists,
    _Code.FAILED_PRECONDITION: errors.WrongState,
    _Code.UNAUTHENTICATED: errors.Unauthenticated,
    _Code.PERMISSION_DENIED: errors.Forbidden,
    _Code.ABORTED: errors.Fenced,
    _Code.RESOURCE_EXHAUSTED: errors.Busy,
    _Code.DATA_LOSS: errors.Damaged,
}
_CODES: dict[type, grpc.StatusCode] = {error: code for code, error in _ERRORS.items()}
_DETAILS_BYTES = 2_000
# What a client sees when the link breaks or the server stops, depending on the moment.
_NO_ANSWER = {_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED, _Code.CANCELLED, _Code.INTERNAL}

# gRPC gives the cause of a failed connection only as text.
NO_LISTENER = "connection refused"
WRONG_NAME = "hostname verification"
WRONG_CA = "certificate_verify_failed"
TOO_SLOW = "deadline exceeded"
_NO_NAME = "resolv"
_ANY_CAUSES = {_NO_NAME: "that host name is unknown", TOO_SLOW: "it does not answer"}
# These come with WRONG_CA's sign too.
_CLOCK_CAUSES = {
    "certificate has expired": "its certificate has expired; check this machine's clock, then the certificate",
    "certificate is not yet valid": "its certificate is not valid yet; check the clocks of both machines",
}
_PROXY_CAUSES = {
    "response code 407": "the proxy wants a user and password, or others; give them as http://USER:PASSWORD@HOST:PORT",
    "response code 5": "the proxy gets no answer from there; check the address, and that the service is running",
    "proxy returned response code": "the proxy refuses; have it allow CONNECT to that host and port",
    NO_LISTENER: "nothing is listening at the proxy's address; check that setting",
    _NO_NAME: "the proxy's host name is unknown; check that setting",
}
_CLOUD_CAUSES = {
    NO_LISTENER: "nothing is listening there; is `protofed cloud serve` running?",
    WRONG_NAME: "its certificate does not cover that name; start the cloud with --advertise or --host, "
    "or pass --cloud with a name that `protofed doctor` lists",
    WRONG_CA: "its certificate is not from the CA in this profile or invite; if the cloud's state or certificate "
    "was replaced, get a new invite or profile; `protofed doctor` says who issued it",
}


def status_code(error: errors.ProtofedError) -> grpc.StatusCode:
    """That of the nearest class that has one."""
    return next((_CODES[kind] for kind in type(error).__mro__ if kind in _CODES), _Code.UNKNOWN)


def status_details(message: str) -> str:
    """As much of a message as fits a status. gRPC sends a byte outside ASCII as three, and drops calls past 8 KiB."""
    kept = message[: limits.REASON_LENGTH].encode(errors="backslashreplace")[:_DETAILS_BYTES]
    return kept.decode(errors="ignore")


def cause_in(details: str, causes: Mapping[str, str]) -> str:
    """Why no answer came, in our words. `causes` has those that depend on who was called."""
    known = (*_CLOCK_CAUSES.items(), *causes.items(), *_ANY_CAUSES.items())
    return next((cause for sign, cause in known if sign in details.lower()), details)


def cannot_reach(service: str, proxy: Proxy | None, details: str, causes: Mapping[str, str]) -> str:
    if proxy is None:
        return f"cannot reach {service}: {cause_in(details, causes)}"
    return f"cannot reach {service} through {proxy}: {cause_in(details, {**causes, **_PROXY_CAUSES})}"


def calling(address: str) -> AbstractContextManager[None]:
    """For calls to the cloud at `address`."""
    return translating(
        lambda details: cannot_reach(f"the cloud at {address}", cloud_route(address).proxy, details, _CLOUD_CAUSES)
    )


@contextmanager
def translating(no_answer: Callable[[str], str]) -> Iterator[None]:
    """Turns a failed call into the error that it stands for. `no_answer` makes a message of gRPC's details."""
    try:
        yield
    except grpc.RpcError as failure:
        code, details = failure.code(), failure.details() or ""
        if code in _NO_ANSWER:
            raise errors.Unreachable(no_answer(details)) from None
        if code is _Code.UNIMPLEMENTED:
            raise errors.ProtofedError("the service does not know this call: upgrade its protofed") from None
        raise _ERRORS.get(code, errors.ProtofedError)(details) from None
