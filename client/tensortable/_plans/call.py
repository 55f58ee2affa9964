"""A plan is a generator that yields Calls, and is sent each one's result or thrown its error."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from tensortable_core.wire.codec import M, Packet
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.methods import Method, Request, Response

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Reader(Protocol[T_co]):
    """Turns a call's responses into its result."""

    def add(self, response: Packet[Any]) -> None: ...

    def result(self) -> T_co: ...


@dataclass(slots=True)
class Call(Generic[T]):
    method: Method[Any, Any]
    # Both are called afresh for each attempt.
    requests: Callable[[], Iterable[Packet[Any]]]
    # With None, the result is an iterator of the responses, given once the first has come.
    reader: Callable[[], Reader[T]] | None
    # Whether the timeout bounds each message instead of the whole.
    stepwise: bool = False
    # Whether it is a write that must not reach another resource than its first attempt did.
    is_bound: bool = False
    # Whether to give up as soon as the server cannot be reached.
    is_optional: bool = False
    # Its one request as it would be encoded, if that is at hand. It has no write id.
    encoded: Pieces | None = None


Plan: TypeAlias = Generator[Call[Any], Any, T]


class OnlyResponse(Generic[M]):
    def add(self, response: Packet[M]) -> None:
        self._response = response

    def result(self) -> Packet[M]:
        return self._response


def result_of(call: Call[Any], responses: Iterable[Packet[Any]]) -> Any:
    if call.reader is None:
        return iter(responses)
    reader = call.reader()
    for response in responses:
        reader.add(response)
    return reader.result()


def perform(call: Call[T]) -> Plan[T]:
    result: T = yield call
    return result


def ask(
    method: Method[Request, Response],
    request: Request | Packet[Request],
    *,
    stepwise: bool = False,
    is_bound: bool = False,
    is_optional: bool = False,
) -> Plan[Packet[Response]]:
    """A call with one message each way."""
    requests = [request if isinstance(request, Packet) else Packet(request)]
    return perform(Call(method, lambda: requests, OnlyResponse, stepwise, is_bound, is_optional))


def then(plan: Plan[Any], finish: Callable[[Any], T]) -> Plan[T]:
    return finish((yield from plan))
