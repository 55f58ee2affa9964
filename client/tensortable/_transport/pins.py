"""The pins that one process owns on one server, and the lease that they share."""

from __future__ import annotations

import contextlib
import itertools
import os
import socket
import threading
import weakref
from collections.abc import Callable
from typing import Any

from tensortable._transport.calls import Call, T, unary
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import NotFoundError, Reason, TensorTableError
from tensortable_core.proto.leases_pb2 import GrantRequest, Lease, LeaseRequest, RemovePinsRequest
from tensortable_core.proto.resource_pb2 import Pin
from tensortable_core.wire import methods

# Ending a pin or a lease never holds a caller for longer than this.
_CLEAN_UP_SECONDS = 2.0


class OwnedPin:
    """Ends its pin when it is dropped."""

    def __init__(self, owner: Pins, pin: Pin) -> None:
        self.owner = owner
        self.pin = pin
        self.is_ended = False
        self.loans: weakref.WeakSet[object] = weakref.WeakSet()

    def __del__(self) -> None:
        if not self.is_ended:
            self.owner.end_later(self.pin)


class Pins:
    """Numbers new pins, and gets a lease for them when there is none."""

    def __init__(
        self,
        call: Callable[[Call[Any], Deadline], Any],
        end_later: Callable[[Pin], None],
        on_new_lease: Callable[[], None],
    ) -> None:
        self._call = call
        # Safe to call from a finalizer.
        self.end_later = end_later
        self._on_new_lease = on_new_lease
        self.lease: Lease | None = None
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def with_new(
        self, count: int, use: Callable[[list[Pin]], T], deadline: Deadline
    ) -> tuple[T, list[OwnedPin]]:
        """Runs a call that makes `count` pins. If it fails, any that it did make are ended."""
        while True:
            lease = self.lease or self._grant(deadline)
            owned = [
                OwnedPin(self, Pin(lease=lease.id, number=next(self._numbers)))
                for _ in range(count)
            ]
            try:
                return use([each.pin for each in owned]), owned
            except BaseException as error:
                owned.clear()
                if getattr(error, "reason", None) != Reason.UNKNOWN_LEASE:
                    raise
                self._forget(lease)

    def _grant(self, deadline: Deadline) -> Lease:
        host = socket.gethostname().encode(errors="replace").decode()
        request = GrantRequest(client=f"{host}, process {os.getpid()}")
        granted: Lease = self._call(unary(methods.GRANT, request), deadline).head
        with self._lock:
            # If another thread was first, this lease has no pins and just runs out.
            lease = self.lease = self.lease or granted
        self._on_new_lease()
        return lease

    def _forget(self, lease: Lease) -> None:
        with self._lock:
            if self.lease is lease:
                self.lease = None

    def renew(self, deadline: Deadline) -> None:
        if lease := self.lease:
            try:
                self._call(unary(methods.RENEW, LeaseRequest(lease=lease.id)), deadline)
            except NotFoundError:
                self._forget(lease)

    def remove(self, pins: list[Pin], deadline: Deadline, *, is_optional: bool = False) -> None:
        request = RemovePinsRequest(pins=pins)
        self._call(unary(methods.REMOVE_PINS, request, is_optional=is_optional), deadline)

    def end(self, owned: OwnedPin) -> None:
        """Ends the pin now or, if the server is away, as soon as it is back."""
        try:
            self.remove([owned.pin], Deadline(_CLEAN_UP_SECONDS), is_optional=True)
        except TensorTableError:
            self.end_later(owned.pin)
        owned.is_ended = True

    def revoke(self) -> None:
        lease, self.lease = self.lease, None
        if lease:
            call = unary(methods.REVOKE, LeaseRequest(lease=lease.id), is_optional=True)
            # If this fails, the lease runs out by itself.
            with contextlib.suppress(TensorTableError):
                self._call(call, Deadline(_CLEAN_UP_SECONDS))
