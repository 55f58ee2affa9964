"""Leases, and the pins that end with them."""

from __future__ import annotations

import asyncio
import logging
import secrets
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile

from tensortable_core import limits
from tensortable_core.errors import NotFoundError, Reason
from tensortable_core.proto.resource_pb2 import Holder, Pin
from tensortable_server.catalog import refusals
from tensortable_server.catalog.refusals import check_count
from tensortable_server.catalog.uptime import Uptime
from tensortable_server.resources.resource import Resource

_log = logging.getLogger(__name__)
# Revoked leases are remembered, to tell a client that borrowed a pin why it is gone.
_REMEMBERED_REVOCATIONS = 4096
_SWEEPS_PER_LEASE = 20
MAX_CLIENT_CHARACTERS = 200
# How many of a resource's names, and of its holders, a Description has.
MAX_DESCRIBED = 100


@dataclass(eq=False)
class _Lease:
    """One client's lease, with its pins by their numbers."""

    # This is a time on the Uptime clock.
    ends_at: float
    client: str
    address: str
    # The digest of the token that it was granted to, if the server has tokens.
    owner: bytes
    pins: dict[int, Resource] = field(default_factory=dict)


class Leases:
    """A lone server's leases. It ends those that are not renewed in time."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        # Each id starts with it, which tells an expired lease from one of an earlier process.
        self._prefix = secrets.token_hex(8) + "-"
        # The leases are kept in the order in which they expire.
        self._leases: OrderedDict[str, _Lease] = OrderedDict()
        self._sweep_seconds = seconds / _SWEEPS_PER_LEASE
        self._uptime = Uptime(step=2 * self._sweep_seconds)
        self._sweeper: asyncio.TimerHandle | None = None
        self.pin_count = 0
        # By container, and then by resource: each lease's count of pins.
        self._holders: dict[str, dict[Resource, Counter[_Lease]]] = {}
        self._revoked: OrderedDict[str, None] = OrderedDict()

    def grant(self, client: str = "", address: str = "", owner: bytes = b"") -> str:
        check_count(len(self._leases) + 1, limits.MAX_LEASES, "leases")
        lease_id = self._prefix + secrets.token_hex(16)
        self._leases[lease_id] = _Lease(
            self._uptime.advance() + self.seconds, client[:MAX_CLIENT_CHARACTERS], address, owner
        )
        self._schedule_sweep()
        return lease_id

    def owner_of(self, lease_id: str) -> bytes | None:
        """Returns the lease's owner, or None if the lease has ended."""
        lease = self._leases.get(lease_id)
        return lease.owner if lease else None

    def container_of(self, pin: Pin) -> str:
        return self.resolve(pin).container

    def holders_of(self, resource: Resource) -> list[Holder]:
        """Describes the first few leases that pinned the resource."""
        holders = self._holders.get(resource.container, {}).get(resource, Counter())
        return [
            Holder(client=lease.client, address=lease.address, pins=pins)
            for lease, pins in islice(holders.items(), MAX_DESCRIBED)
        ]

    def containers(self) -> Iterable[str]:
        """The containers that have a pinned resource."""
        return self._holders.keys()

    def pinned_in(self, container: str) -> Iterable[Resource]:
        return self._holders.get(container, {}).keys()

    @property
    def count(self) -> int:
        return len(self._leases)

    def renew(self, lease_id: str) -> None:
        self._live(lease_id).ends_at = self._uptime.advance() + self.seconds
        self._leases.move_to_end(lease_id)

    def revoke(self, lease_id: str) -> None:
        if lease_id in self._leases:
            self._end(lease_id)
            self._revoked[lease_id] = None
            if len(self._revoked) > _REMEMBERED_REVOCATIONS:
                self._revoked.popitem(last=False)

    def end_all(self) -> None:
        for lease_id in list(self._leases):
            self._end(lease_id)

    def check_new(self, pins: Sequence[Pin]) -> None:
        """Raises unless the pins are new, have live leases, and are within the limit."""
        check_count(self.pin_count + len(pins), limits.MAX_PINS, "pins")
        taken = any(pin.number in self._live(pin.lease).pins for pin in pins)
        if taken or len({(pin.lease, pin.number) for pin in pins}) < len(pins):
            raise refusals.pin_in_use()

    def add(self, pins: Sequence[Pin], resources: Sequence[Resource]) -> None:
        self.check_new(pins)
        for pin, resource in zip(pins, resources, strict=True):
            lease = self._leases[pin.lease]
            lease.pins[pin.number] = resource
            pinned = self._holders.setdefault(resource.container, {})
            pinned.setdefault(resource, Counter())[lease] += 1
            self.pin_count += 1
            resource.retain()

    def remove(self, pin: Pin) -> None:
        lease = self._leases.get(pin.lease)
        if lease and (resource := lease.pins.pop(pin.number, None)):
            self._release(lease, resource)

    def _release(self, lease: _Lease, resource: Resource) -> None:
        self.pin_count -= 1
        pinned = self._holders[resource.container]
        holders = pinned[resource]
        holders[lease] -= 1
        if not holders[lease]:
            del holders[lease]
        if not holders:
            del pinned[resource]
        if not pinned:
            del self._holders[resource.container]
        resource.release()

    def resolve(self, pin: Pin) -> Resource:
        lease = self._leases.get(pin.lease)
        if lease and (resource := lease.pins.get(pin.number)):
            return resource
        if lease or pin.lease in self._revoked:
            raise refusals.pin_closed()
        if pin.lease.startswith(self._prefix):
            raise refusals.lease_lost(self.seconds)
        raise NotFoundError("its pin's lease was lost in a server restart", Reason.SERVER_RESTARTED)

    def _live(self, lease_id: str) -> _Lease:
        if lease_id not in self._leases:
            raise refusals.lease_ended()
        return self._leases[lease_id]

    def _schedule_sweep(self) -> None:
        if self._leases and self._sweeper is None:
            self._sweeper = asyncio.get_running_loop().call_later(self._sweep_seconds, self._sweep)

    def _sweep(self) -> None:
        """Ends the leases that have expired."""
        self._sweeper, now = None, self._uptime.advance()
        self._schedule_sweep()
        for lease_id in list(takewhile(lambda it: self._leases[it].ends_at <= now, self._leases)):
            lease = self._leases[lease_id]
            if lease.pins:
                message = "the lease of %r at %s ran out, ending %d pin(s)"
                _log.info(message, lease.client, lease.address, len(lease.pins))
            self._end(lease_id)

    def _end(self, lease_id: str) -> None:
        lease = self._leases.pop(lease_id)
        for resource in lease.pins.values():
            self._release(lease, resource)
