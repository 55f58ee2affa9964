"""Runs plans, blocking the calling thread."""

from __future__ import annotations

import secrets
import time
import traceback
from collections.abc import Iterator
from typing import Any

from tensortable._plans.call import Call, Plan, T
from tensortable._transport import cancellation
from tensortable._transport.forks import gate
from tensortable._transport.link import Link
from tensortable._transport.pool import LinkPool
from tensortable._transport.retries import Attempts, Deadline, LinkError
from tensortable_core.errors import FailedPreconditionError, Reason, TensorTableError
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.wire.codec import Packet, decode, encode
from tensortable_core.wire.frames import to_frames

# Tidying up, such as ending a pin, never holds a caller for longer than this.
_OPTIONAL_CALL_SECONDS = 2.0
# How soon a pause between attempts notices a cancellation.
_LONGEST_NAP_SECONDS = 0.05


class Driver:
    def __init__(self, links: LinkPool, *, wait: bool) -> None:
        self._links = links
        self._wait = wait
        # Each is the id of its writer's latest write. A write borrows one for all its attempts.
        self._idle_writers: list[WriteId] = []

    def run(self, plan: Plan[T], timeout: float) -> T:
        deadline = Deadline(timeout)
        cancellation.watch(deadline)
        try:
            call = next(plan)
            while True:
                try:
                    result = self._perform(call, deadline)
                except TensorTableError as error:
                    # Or it and its frames keep each other, and so the caller's arrays and
                    # pins, alive until the next garbage collection.
                    traceback.clear_frames(error.__traceback__)
                    call = plan.throw(error)
                else:
                    call = plan.send(result)
        except StopIteration as finished:
            value: T = finished.value
            return value
        finally:
            plan.close()

    def _perform(self, call: Call[Any], deadline: Deadline) -> Any:
        if call.is_optional:
            deadline = Deadline(_OPTIONAL_CALL_SECONDS)
        elif call.stepwise:
            deadline.renew()
        attempts = Attempts(call, deadline, self._links.address, wait=self._wait)
        write_id = self._next_write_id() if call.method.is_write else None
        try:
            while True:
                attempts.check_time()
                try:
                    with gate:
                        return self._attempt(call, write_id, deadline, attempts)
                except (LinkError, TensorTableError) as error:
                    self._links.check_open()
                    pause = attempts.pause_after(error)
                self._rest(pause, deadline)
        finally:
            if write_id:
                self._idle_writers.append(write_id)

    def _rest(self, seconds: float, deadline: Deadline) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0 and not deadline.is_cancelled:
            if self._links.closed.wait(min(left, _LONGEST_NAP_SECONDS)):
                return

    def _next_write_id(self) -> WriteId:
        try:
            latest = self._idle_writers.pop()
        except IndexError:
            return WriteId(writer=secrets.token_bytes(16), sequence=1)
        return WriteId(writer=latest.writer, sequence=latest.sequence + 1)

    def _attempt(
        self, call: Call[Any], write_id: WriteId | None, deadline: Deadline, attempts: Attempts
    ) -> Any:
        link, rest = self._links.take(), None
        try:
            link.send(_frames(call, write_id), deadline, stepwise=call.stepwise)
            reader = call.reader() if call.reader else None
            while True:
                message, is_last = link.receive(deadline, stepwise=call.stepwise)
                response = decode(call.method.response, message)
                if reader is None:
                    if not is_last:
                        rest = _OpenCall(self._links, link, call, deadline, attempts)
                    return _responses(response, rest)
                reader.add(response)
                if is_last:
                    return reader.result()
                if call.stepwise:
                    deadline.renew()
        finally:
            if rest is None:
                self._links.give_back(link)


class _OpenCall:
    """A call whose remaining responses the user draws, at any pace, or abandons."""

    def __init__(
        self, links: LinkPool, link: Link, call: Call[Any], deadline: Deadline, attempts: Attempts
    ) -> None:
        self._links, self._link, self._call = links, link, call
        self._deadline, self._attempts = deadline, attempts
        self.is_over = False

    def next_response(self) -> Packet[Any]:
        if self._links.is_inherited:
            raise FailedPreconditionError(
                "a scan cannot go on in a forked child; start one there", Reason.CLIENT_CLOSED
            )
        self._deadline.renew()
        cancellation.watch(self._deadline)
        with gate:
            try:
                message, self.is_over = self._link.receive(self._deadline, stepwise=True)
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
    while rest and not rest.is_over:
        yield rest.next_response()


def _frames(call: Call[Any], write_id: WriteId | None) -> Iterator[tuple[bytes, bool]]:
    requests = iter(call.requests())
    request: Packet[Any] | None = next(requests)
    method = call.method.path
    while request:
        if write_id and method:
            request.head.write_id.CopyFrom(write_id)
        following = next(requests, None)
        yield from to_frames(encode(request), last=following is None, method=method)
        request, method = following, ""
