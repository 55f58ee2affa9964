"""The connection settings of both ends, side by side because they must agree."""

import socket

from tensortable_core import limits

# Each end pings the other this often, to notice a peer that has vanished.
_KEEPALIVE_MS = 20_000

_BOTH_ENDS = (
    ("grpc.max_send_message_length", limits.MAX_GRPC_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", limits.MAX_GRPC_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", _KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
)

CLIENT_OPTIONS = (
    *_BOTH_ENDS,
    # Otherwise http_proxy captures even 127.0.0.1.
    ("grpc.enable_http_proxy", 0),
    # Otherwise a new channel shares an old one's socket and backoff, even across a fork.
    ("grpc.use_local_subchannel_pool", 1),
    # The client retries by itself, with write ids, and gRPC would buffer requests to do the same.
    ("grpc.enable_retries", 0),
)


def server_options(max_connections: int) -> tuple[tuple[str, int], ...]:
    return (
        *_BOTH_ENDS,
        # Otherwise two servers silently share a port.
        ("grpc.so_reuseport", 0),
        # Otherwise the clients' pings end their calls with "Too many pings".
        ("grpc.http2.min_ping_interval_without_data_ms", _KEEPALIVE_MS // 2),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.max_allowed_incoming_connections", max_connections),
        # A connection that never speaks, or that has no stream, gives up its place.
        ("grpc.server_handshake_timeout_ms", _KEEPALIVE_MS),
        ("grpc.max_connection_idle_ms", round(1000 * limits.IDLE_SECONDS)),
    )


def set_tcp_options(connection: socket.socket) -> None:
    """Makes a direct connection send at once, and notice a vanished peer as soon as gRPC would."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    seconds = _KEEPALIVE_MS // 1000
    keepalive = {"TCP_KEEPIDLE": seconds, "TCP_KEEPINTVL": seconds // 4, "TCP_KEEPCNT": 4}
    for name, value in keepalive.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
