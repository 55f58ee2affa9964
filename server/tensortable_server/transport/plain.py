"""Serves routes as ordinary gRPC methods, for stock stubs in any language."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextlib import aclosing
from time import perf_counter
from typing import Any

import grpc

from tensortable_core.errors import (
    DeadlineExceededError,
    Reason,
    ResourceExhaustedError,
    TensorTableError,
)
from tensortable_core.limits import MAX_GRPC_MESSAGE_BYTES, format_bytes
from tensortable_core.wire.codec import Packet, encode, size_of
from tensortable_core.wire.status import REASON_METADATA_KEY, capped_message
from tensortable_server.access.callers import Caller, current_caller
from tensortable_server.calls.routes import Requests, Route, as_reply
from tensortable_server.transport.door import Door
from tensortable_server.transport.peer import Context, Peer, PeerGoneError


def plain_handlers(routes: Iterable[Route], door: Door) -> list[grpc.GenericRpcHandler]:
    services: dict[str, dict[str, Any]] = {}
    for route in routes:
        services.setdefault(route.method.service, {})[route.method.name] = _handler(route, door)
    return [grpc.method_handlers_generic_handler(*service) for service in services.items()]


def _serialized(response: Packet[Any]) -> bytes:
    pieces = encode(response)
    # gRPC would refuse it too, but only after the copy, and with no reason.
    if (size := size_of(pieces)) > MAX_GRPC_MESSAGE_BYTES:
        raise ResourceExhaustedError(
            f"the answer needs a message of {size:,} bytes, and a plain call's limit is "
            f"{format_bytes(MAX_GRPC_MESSAGE_BYTES)}; make the call through Tunnel.Exchange",
            Reason.ANSWER_TOO_LARGE,
        )
    return b"".join(pieces)


def _handler(route: Route, door: Door) -> Any:
    admission, budget, counts = door.admission, door.budget, door.counts

    async def serve(request: Any, context: Context[bytes, bytes]) -> bytes | None:
        started = perf_counter() if counts else 0
        reply: TensorTableError | PeerGoneError | None = None
        peer = Peer(context, admission.stall_seconds)

        async def requests() -> Requests[Any]:
            if not route.streams_requests:
                yield await route.decode(request)
                return
            while (message := await peer.read()) is not None:
                yield await route.decode(message)

        try:
            if route.needs_caller:
                current_caller.set(caller := Caller(context, door.keyring))
                if door.keyring is not None:
                    caller.token()
            with (
                admission.admit(is_exempt=route.is_never_shed, may_pause=route.may_pause),
                budget.transit(0 if route.streams_requests else len(request)),
            ):
                async with aclosing(route.serve(requests())) as responses:
                    async for response in responses:
                        if not route.streams_responses:
                            return _serialized(response)
                        await peer.write(_serialized(response), is_patient=route.may_pause)
                    return None
        except PeerGoneError:
            reply = DeadlineExceededError(
                f"the client was silent for {admission.stall_seconds:g} s", Reason.TIMED_OUT
            )
        except asyncio.CancelledError:
            reply = PeerGoneError()
            raise
        except Exception as error:
            if context.done():
                reply = PeerGoneError()
                return None
            reply = as_reply(error, route)
        finally:
            peer.close()
            if counts:
                counts.record(route.method.path, started, reply)
        context.set_code(reply.code)
        context.set_details(capped_message(reply))
        context.set_trailing_metadata(((REASON_METADATA_KEY, reply.reason),))
        return None

    if route.streams_requests:
        return grpc.stream_unary_rpc_method_handler(serve)
    if route.streams_responses:
        return grpc.unary_stream_rpc_method_handler(serve)
    return grpc.unary_unary_rpc_method_handler(serve)
