"""Errors cross the wire as gRPC status codes, and are the same errors again on the other side."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from shared import errors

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
_CODES = {error: code for code, error in _ERRORS.items()}
# What a client sees when the link breaks or the server stops, depending on the moment.
_NO_ANSWER = {_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED, _Code.CANCELLED, _Code.INTERNAL}

# gRPC gives the cause of a failed connection only as text.
_CAUSES = {
    "connection refused": "nothing is listening there; is `protofed cloud serve` running?",
    "hostname verification": "its certificate does not cover that name; start the cloud with --advertise or --host",
    "certificate_verify_failed": "its certificate is not from the CA in this profile or invite; "
    "if the cloud's state was replaced, get a new one",
    "resolv": "that host name is unknown",
    "deadline exceeded": "it does not answer",
}


def status_code(error: errors.ProtofedError) -> grpc.StatusCode:
    return _CODES.get(type(error), _Code.UNKNOWN)


@contextmanager
def calling(address: str) -> Iterator[None]:
    """Turns a failed call to the cloud at `address` into the error that it stands for."""
    try:
        yield
    except grpc.RpcError as failure:
        code, details = failure.code(), failure.details() or ""
        if code in _NO_ANSWER:
            cause = next((cause for sign, cause in _CAUSES.items() if sign in details.lower()), details)
            raise errors.Unreachable(f"cannot reach the cloud at {address}: {cause}") from None
        raise _ERRORS.get(code, errors.ProtofedError)(details) from None
