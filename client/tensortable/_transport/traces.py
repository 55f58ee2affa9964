"""What the calls of a traced operation share: its context for the server, and its count of keys."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from tensortable._transport.calls import Call, T
from tensortable_core.proto.tunnel_pb2 import Frame
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import Pieces


class Trace:
    """The transport's side of an operation's span."""

    def __init__(self, traceparent: str) -> None:
        self._field = Frame(traceparent=traceparent).SerializeToString()
        # The keys of the calls that succeeded and of the latest call. None if no call had any.
        self.key_count: int | None = None
        self._keys_done = 0

    def with_context(self, frames: Iterable[tuple[Pieces, bool]]) -> Iterator[tuple[Pieces, bool]]:
        """Passes a call's frames on, with the context in front of the first."""
        for number, (frame, is_last) in enumerate(frames):
            yield frame if number else [self._field, *frame], is_last

    def counting(self, call: Call[T], make: Callable[[Call[T]], T]) -> T:
        """Makes the call, and counts its keys once however often it is sent."""
        count = 0

        def requests() -> Iterator[Packet[Any]]:
            nonlocal count
            seen = 0
            for request in call.requests():
                if sizes := _key_counts(request):
                    count = max(count, seen := seen + sum(sizes))
                    self.key_count = self._keys_done + count
                yield request

        # An upload's requests may be read from a file, so they are counted as they go.
        if not call.stepwise:
            list(requests())
        result = make(replace(call, requests=requests) if call.stepwise else call)
        self._keys_done += count
        return result

    def count_read(self, call: Call[Any]) -> None:
        """Counts the keys of a read that is made without `counting`."""
        self.key_count = sum(_key_counts(call.first_request))


def _key_counts(request: Packet[Any]) -> list[int]:
    """How many keys each array of keys in the request has."""
    # A map's one key is a whole tensor.
    counts = [1 for _ in request.repeated("key")]
    counts += [keys.size for name in ("keys", "ids") for keys in request.repeated(name)]
    for children in request.children.values():
        for child in children:
            counts += _key_counts(child)
    return counts


current_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)
