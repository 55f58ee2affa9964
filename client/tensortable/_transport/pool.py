"""One process's links to one server: as many as it has had calls at once."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

from tensortable._transport.endpoint import Endpoint
from tensortable._transport.forks import gate
from tensortable._transport.link import Link
from tensortable_core.errors import FailedPreconditionError, Reason


def closed_error(address: str) -> FailedPreconditionError:
    return FailedPreconditionError(f"the client of {address} was closed", Reason.CLIENT_CLOSED)


class LinkPool:
    def __init__(self, endpoint: Endpoint, discard_later: Callable[[Link], None]) -> None:
        gate.warn_if_forked_unprepared()
        self._endpoint = endpoint
        self.address = endpoint.address
        # Safe to call from a finalizer.
        self.discard_later = discard_later
        self.closed = threading.Event()
        self._pid = os.getpid()
        self._all: set[Link] = set()
        self._idle: list[Link] = []

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child, which must not touch its parent's links."""
        return os.getpid() != self._pid

    def check_open(self) -> None:
        if self.closed.is_set():
            raise closed_error(self.address) from None

    def take(self) -> Link:
        self.check_open()
        while link := self._pop_idle():
            if link.seems_alive:
                return link
            self.discard(link)
        link = Link(self._endpoint)
        self._all.add(link)
        # `close` may have run just now, and missed it.
        if self.closed.is_set():
            link.interrupt()
        return link

    def give_back(self, link: Link) -> None:
        if link.is_between_calls and not self.closed.is_set():
            self._idle.append(link)
        else:
            self.discard(link)

    def discard(self, link: Link) -> None:
        self._all.discard(link)
        link.close()

    def before_fork(self) -> None:
        while link := self._pop_idle():
            self.discard(link)
        # What is left carries a scan, which must go on in the parent.
        for link in self._all.copy():
            link.pause()

    def after_fork_in_parent(self) -> None:
        for link in self._all.copy():
            link.resume()

    def close(self) -> None:
        self.closed.set()
        with gate:
            for link in self._all.copy():
                self.discard(link)

    def _pop_idle(self) -> Link | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None
