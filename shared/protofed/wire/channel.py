"""A gRPC connection: its settings, and how errors cross it.

Both ends take their settings and timings from here, because they only work as a pair. An error crosses as a gRPC
status code, and is the same error again on the other side.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

import grpc

from protofed import errors, limits
from protofed.wire.credentials import Profile, trusted_roots
from protofed.wire.proxy import Proxy, cloud_route
from protofed.wire.transfer import CHUNK_BYTES, STALL_SECONDS

POLL_SECONDS = 20.0
"""A long poll ends with an empty reply after this long: a cancelled call would leak on the server."""
CALL_SECONDS = POLL_SECONDS + 20
LARGE_CALL_SECONDS = 4 * STALL_SECONDS
"""For a call that carries prototypes, and so may be as large as four chunks of a transfer."""
HEARTBEAT_SECONDS = 1.0
LONGEST_HEARTBEAT_SECONDS = 4.0
OFFLINE_SECONDS = 10.0
KEEPALIVE_SECONDS = 10
WINDOW_BYTES = 4 * CHUNK_BYTES
"""About how far a sender may run ahead of its reader: what gRPC buffers for a call, and sends in a round trip."""

# Left to itself, gRPC widens the window whenever a ping is slow to return, on a busy machine as on a long link, and
# never narrows it. A reader that then falls behind has hundreds of megabytes in memory.
_FIXED_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", WINDOW_BYTES)]
_KEEPALIVE = [
    ("grpc.keepalive_time_ms", KEEPALIVE_SECONDS * 1000),
    ("grpc.keepalive_timeout_ms", 2 * KEEPALIVE_SECONDS * 1000),
    # This one ends a link whose TCP peer still answers, as a proxy does. On a narrow link pings queue behind chunks.
    ("grpc.http2.ping_timeout_ms", 6 * KEEPALIVE_SECONDS * 1000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS = [
    *_FIXED_WINDOW,
    *_KEEPALIVE,
    # Below the clients' interval, or the server would hang up on their pings.
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_SECONDS * 1000 // 2),
    # By default a second server may bind the same port, and silently takes half of the connections.
    ("grpc.so_reuseport", 0),
]
# Room beside the input for its name, so that one just past the limit is refused in our words.
SITE_OPTIONS = [*SERVER_OPTIONS, ("grpc.max_receive_message_length", limits.INPUT_BYTES + 1024**2)]
_CLIENT_OPTIONS = [
    *_FIXED_WINDOW,
    *_KEEPALIVE,
    ("grpc.initial_reconnect_backoff_ms", 250),
    ("grpc.max_reconnect_backoff_ms", 3000),
    # By default a name is looked up again only after 30 s, and a restarted container may have a new address.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # A round's description holds the prototypes of all its edges.
    ("grpc.max_receive_message_length", 64 * 1024**2),
]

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


def open_channel(profile: Profile) -> grpc.Channel:
    """A channel to the cloud, through the proxy if one is set."""
    return open_channel_via(profile, cloud_route(profile.address).proxy)


def open_channel_via(profile: Profile, proxy: Proxy | None) -> grpc.Channel:
    """A TLS channel that trusts only what the profile does, and sends the profile's token with every call."""
    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials(trusted_roots(profile.ca_certificate).encode()),
        grpc.access_token_call_credentials(profile.token),
    )
    route = ("grpc.http_proxy", proxy.secret_url) if proxy else ("grpc.enable_http_proxy", 0)
    return grpc.secure_channel(f"dns:///{profile.address}", credentials, [*_CLIENT_OPTIONS, route])


def open_local_channel(target: str) -> grpc.Channel:
    """A channel to a Unix socket, which its file's permissions guard."""
    # Channels to one target share a connection by default, and /proc/self/fd/N means another folder each time.
    options = [*_CLIENT_OPTIONS, ("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(target, options)


def status_code(error: errors.ProtofedError) -> grpc.StatusCode:
    """The gRPC status of the error's class, or of its nearest base class that has one."""
    return next((_CODES[kind] for kind in type(error).__mro__ if kind in _CODES), _Code.UNKNOWN)


def status_details(message: str) -> str:
    """As much of a message as fits a status. gRPC sends a byte outside ASCII as three, and drops calls past 8 KiB."""
    kept = message[: limits.REASON_LENGTH].encode(errors="backslashreplace")[:_DETAILS_BYTES]
    return kept.decode(errors="ignore")


def cannot_reach(service: str, proxy: Proxy | None, details: str, causes: Mapping[str, str]) -> str:
    """The message for a call that got no answer. `causes` puts gRPC's `details` into words that fit this service."""
    if proxy is None:
        return f"cannot reach {service}: {_cause_in(details, causes)}"
    return f"cannot reach {service} through {proxy}: {_cause_in(details, {**causes, **_PROXY_CAUSES})}"


def _cause_in(details: str, causes: Mapping[str, str]) -> str:
    known = (*_CLOCK_CAUSES.items(), *causes.items(), *_ANY_CAUSES.items())
    return next((cause for sign, cause in known if sign in details.lower()), details)


def calling(address: str) -> AbstractContextManager[None]:
    """Turn failed calls to the cloud at `address` into protofed's errors."""
    return translating(
        lambda details: cannot_reach(f"the cloud at {address}", cloud_route(address).proxy, details, _CLOUD_CAUSES)
    )


@contextmanager
def translating(no_answer: Callable[[str], str]) -> Iterator[None]:
    """Turn a failed call into the error that it stands for. `no_answer` makes a message of gRPC's details."""
    try:
        yield
    except grpc.RpcError as failure:
        code, details = failure.code(), failure.details() or ""
        if code in _NO_ANSWER:
            raise errors.Unreachable(no_answer(details)) from None
        if code is _Code.UNIMPLEMENTED:
            raise errors.ProtofedError("the service does not know this call: upgrade its protofed") from None
        raise _ERRORS.get(code, errors.ProtofedError)(details) from None
