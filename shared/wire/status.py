"""Errors cross the wire as gRPC status codes, and are the same errors again on the other side."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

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
_CODES: dict[type, grpc.StatusCode] = {error: code for code, error in _ERRORS.items()}
# What a client sees when the link breaks or the server stops, depending on the moment.
_NO_ANSWER = {_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED, _Code.CANCELLED, _Code.INTERNAL}

# gRPC gives the cause of a failed connection only as text.
NO_LISTENER = "connection refused"
WRONG_NAME = "hostname verification"
WRONG_CA = "certificate_verify_failed"
TOO_SLOW = "deadline exceeded"
_ANY_CAUSES = {"resolv": "that host name is unknown", TOO_SLOW: "it does not answer"}
_CLOUD_CAUSES = {
    NO_LISTENER: "nothing is listening there; is `protofed cloud serve` running?",
    WRONG_NAME: "its certificate does not cover that name; start the cloud with --advertise or --host",
    WRONG_CA: "its certificate is not from the CA in this profile or invite; "
    "if the cloud's state was replaced, get a new one",
}


def status_code(error: errors.ProtofedError) -> grpc.StatusCode:
    """That of the nearest class that has one."""
    return next((_CODES[kind] for kind in type(error).__mro__ if kind in _CODES), _Code.UNKNOWN)


def cause_in(details: str, causes: Mapping[str, str]) -> str:
    """Why no answer came, in our words. `causes` has those that depend on who was called."""
    known = (*causes.items(), *_ANY_CAUSES.items())
    return next((cause for sign, cause in known if sign in details.lower()), details)


def calling(address: str) -> AbstractContextManager[None]:
    """For calls to the cloud at `address`."""
    return translating(lambda details: f"cannot reach the cloud at {address}: {cause_in(details, _CLOUD_CAUSES)}")


@contextmanager
def translating(no_answer: Callable[[str], str]) -> Iterator[None]:
    """Turns a failed call into the error that it stands for. `no_answer` makes a message of gRPC's details."""
    try:
        yield
    except grpc.RpcError as failure:
        code, details = failure.code(), failure.details() or ""
        if code in _NO_ANSWER:
            raise errors.Unreachable(no_answer(details)) from None
        raise _ERRORS.get(code, errors.ProtofedError)(details) from None
