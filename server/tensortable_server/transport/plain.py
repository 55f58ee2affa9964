"""Serves calls as ordinary gRPC methods, for stock stubs in any language."""

from __future__ import annotations

from typing import Any

import grpc

from tensortable_core.errors import (
    Reason,
    ResourceExhaustedError,
    TensorTableError,
    UnauthenticatedError,
    UnavailableError,
)
from tensortable_core.limits import MAX_GRPC_MESSAGE_BYTES, format_bytes
from tensortable_core.wire.codec import size_of
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.status import REASON_METADATA_KEY, capped_message
from tensortable_server.access.keyring import Keyring
from tensortable_server.calls.routes import Route
from tensortable_server.memory import UNCOUNTED_TRANSIT_BYTES
from tensortable_server.transport.dispatcher import ClientGoneError, Dispatcher, ServerCall
from tensortable_server.transport.streams import Context, GrpcStream


def plain_handlers(dispatcher: Dispatcher, keyring: Keyring | None) -> list[grpc.GenericRpcHandler]:
    """Returns a gRPC handler for each service that the dispatcher has routes for."""
    services: dict[str, dict[str, Any]] = {}
    for route in dispatcher.routes.values():
        handler = _handler(route, dispatcher, keyring)
        services.setdefault(route.method.service, {})[route.method.name] = handler
    return [grpc.method_handlers_generic_handler(*service) for service in services.items()]


def _handler(route: Route, dispatcher: Dispatcher, keyring: Keyring | None) -> Any:
    """Makes the gRPC handler of one route."""

    async def serve(request: Any, context: Context[bytes, bytes]) -> bytes | None:
        stream = GrpcStream(context, dispatcher.stall_seconds)
        call = _PlainCall(stream, None if route.streams_requests else request)
        try:
            stream.authenticate(keyring)
            if failure := await dispatcher.dispatch(route.method.path, call):
                _set_status(context, failure)
        except (UnauthenticatedError, UnavailableError) as error:
            _set_status(context, dispatcher.report(route.method.path, error))
        except ClientGoneError as error:
            gone = UnavailableError("the stream to the client broke", Reason.UNREACHABLE)
            _set_status(context, error.timeout or gone)
        finally:
            stream.close()
        return call.response

    if route.streams_requests:
        return grpc.stream_unary_rpc_method_handler(serve)
    if route.streams_responses:
        return grpc.unary_stream_rpc_method_handler(serve)
    return grpc.unary_unary_rpc_method_handler(serve)


def _set_status(context: Context[bytes, bytes], error: TensorTableError) -> None:
    if not context.done():
        context.set_code(error.code)
        context.set_details(capped_message(error))
        context.set_trailing_metadata(((REASON_METADATA_KEY, error.reason),))


class _PlainCall(ServerCall):
    """A call that has a gRPC stream of its own."""

    # The response of a method that has only one, which gRPC takes as a return value.
    response: bytes | None = None

    def __init__(self, stream: GrpcStream, request: bytes | None) -> None:
        self._stream, self._request = stream, request

    @property
    def traceparent(self) -> str:
        return next(iter(self._stream.metadata("traceparent")), "")

    async def read_message(self) -> memoryview | None:
        if self.route.streams_requests:
            return await self._stream.read(self._stream.stall_seconds)
        message, self._request = self._request, None
        if message and len(message) > UNCOUNTED_TRANSIT_BYTES:
            self.reserve(len(message))
        return None if message is None else memoryview(message)

    async def write_message(self, message: Pieces, last: bool) -> None:
        # gRPC would refuse it too, but only after the copy, and with no reason.
        if (size := size_of(message)) > MAX_GRPC_MESSAGE_BYTES:
            raise ResourceExhaustedError(
                f"the answer needs a message of {size:,} bytes, and a plain call's limit is "
                f"{format_bytes(MAX_GRPC_MESSAGE_BYTES)}; make the call through Tunnel.Exchange",
                Reason.ANSWER_TOO_LARGE,
            )
        if self.route.streams_responses:
            await self._stream.write(message, last, self.route.may_pause)
        else:
            self.response = b"".join(message)
