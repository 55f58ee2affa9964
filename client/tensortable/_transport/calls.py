"""A call: one gRPC method with its requests, and what to make of its responses."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tensortable_core.kernels.reads import Read
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.wire.codec import M, Packet
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.methods import Method, Request, Response

T = TypeVar("T")


@dataclass(slots=True)
class Call(Generic[T]):
    """What to send and how to read the answer. It can be attempted any number of times."""

    method: Method[Any, Any]
    # Both are called afresh for each attempt.
    requests: Callable[[], Iterable[Packet[Any]]]
    # Takes all the responses, and gives the result. With None, the result is an iterator of the
    # responses, given once the first has come.
    reader: Callable[[Iterable[Any]], T] | None
    # Whether the timeout bounds each message instead of the whole.
    stepwise: bool = False
    # Whether it is a write that must not reach another resource than its first attempt did.
    is_bound: bool = False
    # Whether to give up as soon as the server cannot be reached.
    is_optional: bool = False
    # For reads: the one request, already encoded, and the prepared read of each step. A call with
    # `reads` gets a server's responses as bytes, which its reader takes apart faster than `decode`.
    encoded: Pieces | None = None
    reads: Sequence[Read | None] = ()

    @property
    def first_request(self) -> Packet[Any]:
        return next(iter(self.requests()))

    def result_of(self, responses: Iterable[Packet[Any]]) -> Any:
        return self.reader(responses) if self.reader else iter(responses)


def only_response(responses: Iterable[Packet[M]]) -> Packet[M]:
    """The reader of a call that has one response."""
    *_, response = responses
    return response


def unary(
    method: Method[Request, Response],
    request: Request | Packet[Request],
    *,
    stepwise: bool = False,
    is_bound: bool = False,
    is_optional: bool = False,
) -> Call[Packet[Response]]:
    """A call with one message each way."""
    requests = [request if isinstance(request, Packet) else Packet(request)]
    return Call(method, requests.copy, only_response, stepwise, is_bound, is_optional)


def streamed(
    method: Method[Request, Response],
    request: Request,
    reader: Callable[[Iterable[Packet[Response]]], T] | None,
) -> Call[T]:
    """A call with one request and many responses, each of which gets the whole timeout."""
    return Call(method, [Packet(request)].copy, reader, stepwise=True)


class WriteIds:
    """The ids by which a server tells a retry from a new write.

    A write borrows one for all its attempts, so a writer never has two writes under way.
    """

    def __init__(self) -> None:
        # Each is the id of its writer's latest write.
        self._idle: list[WriteId] = []
        self.give_back = self._idle.append

    def borrow(self) -> WriteId:
        try:
            latest = self._idle.pop()
        except IndexError:
            return WriteId(writer=secrets.token_bytes(16), sequence=1)
        return WriteId(writer=latest.writer, sequence=latest.sequence + 1)
