"""One process's links to a server, or to each node: as many as it lately had calls at once."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable

from tensortable._transport.endpoint import Endpoint
from tensortable._transport.forks import gate
from tensortable._transport.link import Link
from tensortable._transport.retries import Deadline
from tensortable_core.addresses import split_addresses
from tensortable_core.errors import FailedPreconditionError, Reason

# How soon a pause between attempts notices a cancellation.
_LONGEST_NAP_SECONDS = 0.05
# Under the minute after which proxies commonly break a silent stream.
IDLE_SECONDS = 30.0


def closed_error(address: str, doubt: str = "") -> FailedPreconditionError:
    return FailedPreconditionError(
        f"the client of {address} was closed{doubt}", Reason.CLIENT_CLOSED
    )


class LinkPool:
    def __init__(
        self,
        endpoint: Endpoint,
        discard_later: Callable[[Link], None],
        on_new_link: Callable[[], None],
    ) -> None:
        gate.warn_if_forked_unprepared()
        self._endpoint = endpoint
        self.address = endpoint.address
        self.seeds = split_addresses(endpoint.address)
        # Safe to call from a finalizer.
        self.discard_later = discard_later
        self._on_new_link = on_new_link
        self.closed = threading.Event()
        self._pid = os.getpid()
        self._all: set[Link] = set()
        # By a node's address, or None for the lone server.
        self._idle: dict[str | None, list[Link]] = {}

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child, which must not touch its parent's links."""
        return os.getpid() != self._pid

    def check_open(self, doubt: str = "") -> None:
        """`doubt` ends the message."""
        if self.closed.is_set():
            raise closed_error(self.address, doubt) from None

    def rest(self, seconds: float, deadline: Deadline) -> None:
        """Sleeps, unless the client is closed or the call cancelled."""
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0 and not deadline.has_passed:
            if self.closed.wait(min(left, _LONGEST_NAP_SECONDS)):
                return

    def take(self, node: str | None) -> Link:
        self.check_open()
        while link := self.pop_idle(node):
            if link.seems_alive:
                return link
            self.discard(link)
        link = Link(self._endpoint, node)
        self._all.add(link)
        self._on_new_link()
        # `close` may have run just now, and missed it.
        if self.closed.is_set():
            link.interrupt()
        return link

    def give_back(self, link: Link) -> None:
        if link.is_between_calls and not self.closed.is_set():
            link.idle_since = time.monotonic()
            self._idle.setdefault(link.node, []).append(link)
        else:
            self.discard(link)

    def discard(self, link: Link) -> None:
        self._all.discard(link)
        link.close()

    def close_idle(self) -> float:
        """Closes the links that have long been unused, and returns when to do so again."""
        now = time.monotonic()
        again_at = now + IDLE_SECONDS if self._all else math.inf
        for idle in list(self._idle.values()):
            for link in idle.copy():
                if link.idle_since + IDLE_SECONDS > now:
                    again_at = min(again_at, link.idle_since + IDLE_SECONDS)
                    continue
                # A call may have taken it just now.
                with gate, contextlib.suppress(ValueError):
                    idle.remove(link)
                    self.discard(link)
        return again_at

    def before_fork(self) -> None:
        for node in list(self._idle):
            while link := self.pop_idle(node):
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

    def pop_idle(self, node: str | None) -> Link | None:
        try:
            return self._idle[node].pop()
        except LookupError:
            return None
