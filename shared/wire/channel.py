"""Connection settings and timings. Both ends take them from here, because they only work as a pair."""

import grpc

from shared import limits
from shared.wire.credentials import Profile
from shared.wire.proxy import Proxy, cloud_route
from shared.wire.tls import trust
from shared.wire.transfer import CHUNK_BYTES, STALL_SECONDS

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


def open_channel(profile: Profile) -> grpc.Channel:
    """A channel to the cloud, through the proxy if one is set."""
    return open_channel_via(profile, cloud_route(profile.address).proxy)


def open_channel_via(profile: Profile, proxy: Proxy | None) -> grpc.Channel:
    """A TLS channel that trusts only what the profile does, and sends the profile's token with every call."""
    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials(trust.roots(profile.ca_certificate).encode()),
        grpc.access_token_call_credentials(profile.token),
    )
    route = ("grpc.http_proxy", proxy.secret_url) if proxy else ("grpc.enable_http_proxy", 0)
    return grpc.secure_channel(f"dns:///{profile.address}", credentials, [*_CLIENT_OPTIONS, route])


def open_local_channel(target: str) -> grpc.Channel:
    """A channel to a Unix socket, which its file's permissions guard."""
    # Channels to one target share a connection by default, and /proc/self/fd/N means another folder each time.
    options = [*_CLIENT_OPTIONS, ("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(target, options)
