"""Runs plans, blocking the calling thread."""

from __future__ import annotations

import os
import secrets
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tensortable._plans.call import Call, Plan, T
from tensortable._transport.forks import gate
from tensortable._transport.link import Link
from tensortable._transport.retries import Attempts, Deadline, LinkError
from tensortable_core.errors import FailedPreconditionError, Reason, TensorTableError
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.wire.codec import Packet, decode, encode
from tensortable_core.wire.frames import to_frames

# Tidying up, such as ending a pin, never holds a caller for longer than this.
_OPTIONAL_CALL_SECONDS = 2.0


class Driver:
    def __init__(self, address: str, close_later: Callable[[Link], None], *, wait: bool) -> None:
        self._address = address
        self._wait = wait
        self._close_later = close_later
        self._pid = os.getpid()
        self._links: set[Link] = set()
        self._idle_links: list[Link] = []
        # Each is the id of its writer's latest write. A write borrows one for all its attempts.
        self._idle_writers: list[WriteId] = []
        self.closed = threading.Event()

    def run(self, plan: Plan[T], timeout: float) -> T:
        deadline = Deadline(timeout)
        try:
            call = next(plan)
            while True:
                try:
                    result = self._perform(call, deadline)
                except TensorTableError as error:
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
        attempts = Attempts(call, deadline, self._address, wait=self._wait)
        write_id = self._next_write_id() if call.method.is_write else None
        try:
            while True:
                attempts.check_time()
                try:
                    with gate:
                        return self._attempt(call, write_id, deadline, attempts)
                except (LinkError, TensorTableError) as error:
                    self._check_open()
                    pause = attempts.pause_after(error)
                self.closed.wait(pause)
        finally:
            if write_id:
                self._idle_writers.append(write_id)

    def _next_write_id(self) -> WriteId:
        try:
            latest = self._idle_writers.pop()
        except IndexError:
            return WriteId(writer=secrets.token_bytes(16), sequence=1)
        return WriteId(writer=latest.writer, sequence=latest.sequence + 1)

    def _attempt(
        self, call: Call[Any], write_id: WriteId | None, deadline: Deadline, attempts: Attempts
    ) -> Any:
        link: Link | None = self._take_link()
        assert link is not None
        try:
            link.open(deadline)
            link.send(_frames(call, write_id), deadline if call.stepwise else None)
            reader = call.reader() if call.reader else None
            while True:
                message, is_last = link.receive(deadline, stepwise=call.stepwise)
                response = decode(call.method.response, message)
                if reader is None:
                    rest = None if is_last else _OpenCall(self, link, call, deadline, attempts)
                    link = link if is_last else None
                    return _responses(response, rest)
                reader.add(response)
                if is_last:
                    return reader.result()
                if call.stepwise:
                    deadline.renew()
        finally:
            if link:
                self._give_back(link)

    def _check_open(self) -> None:
        if self.closed.is_set():
            raise FailedPreconditionError(
                f"the client of {self._address} was closed", Reason.CLIENT_CLOSED
            ) from None

    def _take_link(self) -> Link:
        self._check_open()
        while link := self._pop_idle_link():
            if link.is_reusable:
                return link
            self.discard(link)
        link = Link(self._address)
        self._links.add(link)
        if self.closed.is_set():
            link.interrupt()
        return link

    def _pop_idle_link(self) -> Link | None:
        try:
            return self._idle_links.pop()
        except IndexError:
            return None

    def _give_back(self, link: Link) -> None:
        if link.is_reusable and not self.closed.is_set():
            self._idle_links.append(link)
        else:
            self.discard(link)

    def discard(self, link: Link) -> None:
        self._links.discard(link)
        link.close()

    def close_idle_links(self) -> None:
        while link := self._pop_idle_link():
            self.discard(link)

    def close(self) -> None:
        self.closed.set()
        with gate:
            for link in self._links.copy():
                self.discard(link)


class _OpenCall:
    """A call whose remaining responses the user draws, at any pace, or abandons."""

    def __init__(
        self, driver: Driver, link: Link, call: Call[Any], deadline: Deadline, attempts: Attempts
    ) -> None:
        self._driver, self._link, self._call = driver, link, call
        self._deadline, self._attempts = deadline, attempts
        self.is_over = False

    def next_response(self) -> Packet[Any]:
        if os.getpid() != self._driver._pid:
            raise FailedPreconditionError(
                "a scan cannot go on in a forked child; start one there", Reason.CLIENT_CLOSED
            )
        self._deadline.renew()
        with gate:
            try:
                message, self.is_over = self._link.receive(self._deadline, stepwise=True)
            except LinkError as error:
                self._driver._check_open()
                raise self._attempts.failure_for(error).about("the scan was cut short") from None
            if self.is_over:
                self._driver._give_back(self._link)
        return decode(self._call.method.response, message)

    def __del__(self) -> None:
        if not self.is_over:
            self._driver._close_later(self._link)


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
