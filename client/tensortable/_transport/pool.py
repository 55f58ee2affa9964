"""One process's tunnels to a server or to a cluster's nodes, and the attempts made on them."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple
from typing import Any

from tensortable._transport.calls import Call, WriteIds
from tensortable._transport.deadlines import Deadline, DeferredInterrupt, obey_cancellation
from tensortable._transport.direct import Connector
from tensortable._transport.endpoint import Endpoint
from tensortable._transport.forks import gate
from tensortable._transport.retries import Attempts, TunnelError
from tensortable._transport.traces import current_trace
from tensortable._transport.tunnel import Tunnel
from tensortable._values import TransportInfo
from tensortable_core.addresses import split_addresses
from tensortable_core.errors import FailedPreconditionError, Reason, TensorTableError
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet, decode, encode
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.frames import to_frames

# How soon a pause between attempts notices a cancellation.
_LONGEST_NAP_SECONDS = 0.05
# Under the minute after which proxies commonly break a silent stream.
IDLE_SECONDS = 30.0
# Their reader may pause for any time. Only gRPC's pings tell it from one that has frozen.
_ALWAYS_ON_GRPC = (methods.SCAN, methods.BACKUP, methods.READ_KEPT, methods.OPEN_INSTANT)


def closed_error(address: str, doubt: str = "") -> FailedPreconditionError:
    return FailedPreconditionError(
        f"the client of {address} was closed{doubt}", Reason.CLIENT_CLOSED
    )


class TunnelPool:
    """The open tunnels, of which it keeps as many as there lately were calls at once."""

    def __init__(
        self,
        endpoint: Endpoint,
        discard_later: Callable[[Tunnel], None],
        on_new_tunnel: Callable[[], None],
        *,
        wait: bool,
    ) -> None:
        gate.warn_if_forked_unprepared()
        self._endpoint = endpoint
        self.address = endpoint.address
        self.seeds = split_addresses(endpoint.address)
        # Safe to call from a finalizer.
        self.discard_later = discard_later
        self._on_new_tunnel = on_new_tunnel
        # Whether calls wait for a server that is down.
        self.wait = wait
        self.write_ids = WriteIds()
        self.closed = threading.Event()
        self._pid = os.getpid()
        self._all: set[Tunnel] = set()
        # By their kind.
        self._idle: dict[tuple[str | None, bool], list[Tunnel]] = {}
        self._connector = None if endpoint.transport == "grpc" else Connector()

    def call(self, call: Call[Any], deadline: Deadline) -> Any:
        """Makes the call on a lone server, and tries again for as long as the policy allows."""
        write_id, attempts = None, None
        # A read that goes well needs no record of its attempts.
        if call.method.is_write or deadline.has_passed:
            attempts = Attempts(call, deadline, self.address, wait=self.wait)
        if call.method.is_write:
            write_id = self.write_ids.borrow()
        try:
            while True:
                if attempts:
                    attempts.check_time()
                try:
                    with DeferredInterrupt(deadline):
                        # A fork is a danger only to gRPC.
                        if call.method not in _ALWAYS_ON_GRPC and (tunnel := self.take_direct()):
                            return Exchange(self, tunnel, call).run(deadline, write_id, attempts)
                        with gate:
                            exchange = Exchange(self, self.take(None, call), call)
                            return exchange.run(deadline, write_id, attempts)
                except (TunnelError, TensorTableError) as error:
                    attempts = attempts or Attempts(call, deadline, self.address, wait=self.wait)
                    attempts.note_failure(error)
                    self.check_open(attempts.doubt)
                    pause = attempts.pause_after(error)
                self.rest(pause, deadline)
        finally:
            if write_id:
                self.write_ids.give_back(write_id)

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child, which must not touch its parent's tunnels."""
        return os.getpid() != self._pid

    def check_open(self, doubt: str = "") -> None:
        """Raises if the client was closed. `doubt` is added to the message."""
        if self.closed.is_set():
            raise closed_error(self.address, doubt) from None

    def rest(self, seconds: float, deadline: Deadline) -> None:
        """Sleeps, unless the client is closed or the call cancelled."""
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0 and not deadline.has_passed:
            if self.closed.wait(min(left, _LONGEST_NAP_SECONDS)):
                return

    def take_direct(self) -> Tunnel | None:
        """An idle tunnel to the lone server on a direct connection. It never enters gRPC."""
        while tunnel := self._pop_idle((None, True)):
            if not tunnel.direct:
                self._idle[tunnel.kind].append(tunnel)
                break
            if tunnel.seems_alive:
                return tunnel
            self.discard(tunnel)
        return None

    def take(self, node: str | None, call: Call[Any]) -> Tunnel:
        """An idle tunnel for the call, or a new one. Call it inside the fork gate.

        `node` is a node's address, or None for the lone server.
        """
        self.check_open()
        connector = None if call.method in _ALWAYS_ON_GRPC else self._connector
        while tunnel := self._pop_idle((node, connector is not None)):
            tunnel.go_direct_if_dialled()
            if tunnel.seems_alive:
                return tunnel
            self.discard(tunnel)
        tunnel = Tunnel(self._endpoint, node, connector)
        self._all.add(tunnel)
        self._on_new_tunnel()
        # `close` may have run just now, and missed it.
        if self.closed.is_set():
            tunnel.interrupt()
        return tunnel

    def give_back(self, tunnel: Tunnel) -> None:
        if tunnel.is_between_calls and not self.closed.is_set():
            tunnel.idle_since = time.monotonic()
            self._idle.setdefault(tunnel.kind, []).append(tunnel)
        else:
            self.discard(tunnel)

    def discard(self, tunnel: Tunnel) -> None:
        self._all.discard(tunnel)
        tunnel.close()

    def transports(self) -> list[TransportInfo]:
        """The transports of the open tunnels, apart from those that are only for scans."""
        wanted = self._connector is not None
        found = {each.transport for each in self._all.copy() if each.kind[1] == wanted}
        return sorted(filter(None, found), key=astuple)

    def close_idle(self) -> float:
        """Closes the tunnels that have long been unused, and returns when to do so again."""
        now = time.monotonic()
        again_at = now + IDLE_SECONDS if self._all else math.inf
        for idle in list(self._idle.values()):
            for tunnel in idle.copy():
                if tunnel.idle_since + IDLE_SECONDS > now:
                    again_at = min(again_at, tunnel.idle_since + IDLE_SECONDS)
                    continue
                # A call may have taken it just now.
                with gate, contextlib.suppress(ValueError):
                    idle.remove(tunnel)
                    self.discard(tunnel)
        return again_at

    def before_fork(self) -> None:
        for kind in list(self._idle):
            while tunnel := self._pop_idle(kind):
                self.discard(tunnel)
        # What is left carries a scan or a direct call, which must go on in the parent.
        for tunnel in self._all.copy():
            tunnel.pause()

    def after_fork_in_parent(self) -> None:
        for tunnel in self._all.copy():
            tunnel.resume()

    def close(self) -> None:
        self.closed.set()
        with gate:
            for tunnel in self._all.copy():
                self.discard(tunnel)

    def _pop_idle(self, kind: tuple[str | None, bool]) -> Tunnel | None:
        try:
            return self._idle[kind].pop()
        except LookupError:
            return None


class Exchange:
    """One attempt at one call. Sending and receiving are apart, so that several can overlap.

    Close it. Unless its tunnel is already direct, use it inside the fork gate.
    """

    __slots__ = ("_call", "_tunnels", "tunnel")

    def __init__(self, tunnels: TunnelPool, tunnel: Tunnel, call: Call[Any]) -> None:
        self._tunnels, self._call = tunnels, call
        self.tunnel: Tunnel | None = tunnel

    def run(self, deadline: Deadline, write_id: WriteId | None, attempts: Attempts | None) -> Any:
        """Sends, receives and closes."""
        try:
            self.send(deadline, write_id, attempts)
            return self.receive(deadline)
        finally:
            self.close()

    async def run_awaited(self, deadline: Deadline) -> Any:
        """As run(), for an encoded read on a direct connection."""
        tunnel, call = self.tunnel, self._call
        assert tunnel
        assert call.encoded is not None
        try:
            if trace := current_trace.get():
                trace.count_read(call)
            frames = to_frames(call.encoded, last=True, method=call.method.path)
            await tunnel.send_and_await(frames, deadline)
            return self.receive(deadline)
        finally:
            self.close()

    def send(self, deadline: Deadline, write_id: WriteId | None, attempts: Attempts | None) -> None:
        """Sends the call's requests. `attempts` records whether a write may have run."""
        assert self.tunnel
        call = self._call
        if call.encoded:
            frames = to_frames(call.encoded, last=True, method=call.method.path)
        else:
            frames = _frames_of(call, write_id)
        if attempts and call.method.is_write:
            attempts.check_remembered()
            frames = _noting_when_sent(frames, attempts)
        self.tunnel.send(frames, deadline, stepwise=call.stepwise)

    def receive(self, deadline: Deadline, *, renews: bool = False) -> Any:
        """The call's result. With `renews`, the deadline bounds each message of any call."""
        tunnel, call = self.tunnel, self._call
        assert tunnel
        stepwise = call.stepwise or renews
        if call.reader:
            return call.reader(_all_responses(tunnel, call, deadline, stepwise))
        message, is_last = tunnel.receive(deadline, stepwise=stepwise)
        first = decode(call.method.response, message)
        if is_last:
            return _responses(first, None)
        self.tunnel = None
        return _responses(first, _OpenCall(self._tunnels, tunnel, call, deadline))

    def close(self) -> None:
        tunnel, self.tunnel = self.tunnel, None
        if tunnel:
            self._tunnels.give_back(tunnel)


def _all_responses(
    tunnel: Tunnel, call: Call[Any], deadline: Deadline, stepwise: bool
) -> Iterator[Packet[Any] | memoryview]:
    """Receives the call's responses, one for each that its reader takes."""
    while True:
        message, is_last = tunnel.receive(deadline, stepwise=stepwise)
        yield message if call.reads else decode(call.method.response, message)
        if is_last:
            return
        if stepwise:
            deadline.renew()


class _OpenCall:
    """A call whose remaining responses the user draws, at any pace, or abandons."""

    def __init__(
        self, tunnels: TunnelPool, tunnel: Tunnel, call: Call[Any], deadline: Deadline
    ) -> None:
        self._tunnels, self._tunnel, self._call, self._deadline = tunnels, tunnel, call, deadline
        self.is_over = False

    def next_response(self) -> Packet[Any]:
        """Receives one response, with the whole timeout for it."""
        if self._tunnels.is_inherited:
            raise FailedPreconditionError(
                "a scan cannot go on in a forked child; start one there", Reason.CLIENT_CLOSED
            )
        deadline = self._deadline
        deadline.renew()
        obey_cancellation(deadline)
        with gate.unless_inside(), DeferredInterrupt(deadline):
            try:
                message, self.is_over = self._tunnel.receive(deadline, stepwise=True)
            except TunnelError as error:
                self._tunnels.check_open()
                address = self._tunnel.node or self._tunnels.address
                failure = Attempts(self._call, deadline, address, wait=False).failure_for(error)
                raise failure.about("the download was cut short") from None
            if self.is_over:
                self._tunnels.give_back(self._tunnel)
        return decode(self._call.method.response, message)

    def __del__(self) -> None:
        if not self.is_over:
            self._tunnels.discard_later(self._tunnel)


def _responses(first: Packet[Any], rest: _OpenCall | None) -> Iterator[Packet[Any]]:
    yield first
    del first
    while rest and not rest.is_over:
        yield rest.next_response()


def _noting_when_sent(
    frames: Iterable[tuple[Pieces, bool]], attempts: Attempts
) -> Iterator[tuple[Pieces, bool]]:
    """Passes a write's frames on, and records the time just before the last one goes."""
    for number, (frame, is_last) in enumerate(frames):
        if number == 0:
            # Again, as connecting and reading a file can each take any time.
            attempts.check_remembered()
        if is_last:
            attempts.note_sent()
        yield frame, is_last


def _frames_of(call: Call[Any], write_id: WriteId | None) -> Iterator[tuple[Pieces, bool]]:
    """The frames of all the call's requests. The first has the method and any write id."""
    remaining, method = iter(call.requests()), call.method.path
    request: Packet[Any] | None = next(remaining)
    while request:
        if write_id and method:
            request.head.write_id.CopyFrom(write_id)
        following = next(remaining, None)
        yield from to_frames(encode(request), last=following is None, method=method)
        request, method = following, ""
