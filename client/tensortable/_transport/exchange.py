"""One attempt at one call. Sending and receiving are apart, so that several can overlap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tensortable._plans.call import Call
from tensortable._transport import cancellation
from tensortable._transport.forks import gate
from tensortable._transport.interrupts import DeferredInterrupt
from tensortable._transport.link import Link
from tensortable._transport.pool import LinkPool
from tensortable._transport.retries import Attempts, Deadline, LinkError
from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.wire.codec import Packet, decode, encode
from tensortable_core.wire.frames import to_frames


class Exchange:
    """Use it inside the fork gate, and close it."""

    __slots__ = ("_call", "_links", "link")

    def __init__(self, links: LinkPool, node: str | None, call: Call[Any]) -> None:
        """`node` is a node's address, or None for the lone server."""
        self._links, self._call = links, call
        self.link: Link | None = links.take(node)

    def send(self, write_id: WriteId | None, deadline: Deadline, attempts: Attempts) -> None:
        assert self.link
        call = self._call
        if call.encoded:
            frames = iter(to_frames(call.encoded, last=True, method=call.method.path))
        else:
            frames = frames_of(call.requests(), call.method.path, write_id)
        if call.method.is_write:
            attempts.check_remembered()
            frames = _frames_of_write(frames, attempts)
        self.link.send(frames, deadline, stepwise=call.stepwise)

    def receive(self, deadline: Deadline, attempts: Attempts, *, renews: bool = False) -> Any:
        """The call's result. With `renews`, the deadline bounds each message of any call."""
        link, call = self.link, self._call
        assert link
        reader, stepwise = call.reader() if call.reader else None, call.stepwise or renews
        while True:
            message, is_last = link.receive(deadline, stepwise=stepwise)
            response = decode(call.method.response, message)
            if reader is None:
                if is_last:
                    return _responses(response, None)
                self.link = None
                return _responses(response, _OpenCall(self._links, link, call, attempts))
            reader.add(response)
            if is_last:
                return reader.result()
            if stepwise:
                deadline.renew()

    def close(self) -> None:
        link, self.link = self.link, None
        if link:
            self._links.give_back(link)


class _OpenCall:
    """A call whose remaining responses the user draws, at any pace, or abandons."""

    def __init__(self, links: LinkPool, link: Link, call: Call[Any], attempts: Attempts) -> None:
        self._links, self._link, self._call, self._attempts = links, link, call, attempts
        self.is_over = False

    def next_response(self) -> Packet[Any]:
        if self._links.is_inherited:
            raise FailedPreconditionError(
                "a scan cannot go on in a forked child; start one there", Reason.CLIENT_CLOSED
            )
        deadline = self._attempts.deadline
        deadline.renew()
        cancellation.watch(deadline)
        with gate.unless_inside(), DeferredInterrupt(deadline):
            try:
                message, self.is_over = self._link.receive(deadline, stepwise=True)
            except LinkError as error:
                self._links.check_open()
                raise self._attempts.failure_for(error).about(
                    "the download was cut short"
                ) from None
            if self.is_over:
                self._links.give_back(self._link)
        return decode(self._call.method.response, message)

    def __del__(self) -> None:
        if not self.is_over:
            self._links.discard_later(self._link)


def _responses(first: Packet[Any], rest: _OpenCall | None) -> Iterator[Packet[Any]]:
    yield first
    del first
    while rest and not rest.is_over:
        yield rest.next_response()


def _frames_of_write(
    frames: Iterator[tuple[bytes, bool]], attempts: Attempts
) -> Iterator[tuple[bytes, bool]]:
    for number, (frame, is_last) in enumerate(frames):
        if number == 0:
            # Again, as connecting and reading a file can each take any time.
            attempts.check_remembered()
        if is_last:
            attempts.note_sent()
        yield frame, is_last


def frames_of(
    requests: Iterable[Packet[Any]], method: str, write_id: WriteId | None
) -> Iterator[tuple[bytes, bool]]:
    remaining = iter(requests)
    request: Packet[Any] | None = next(remaining)
    while request:
        if write_id and method:
            request.head.write_id.CopyFrom(write_id)
        following = next(remaining, None)
        yield from to_frames(encode(request), last=following is None, method=method)
        request, method = following, ""
