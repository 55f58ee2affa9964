"""The Leases service in a cluster.

etcd's own leases run out while no node can reach it, so one of them holds only a heartbeat key. The
nodes end a client's lease once its heartbeat has been missing while they could take renewals.
"""

from __future__ import annotations

import contextlib
import secrets
from collections import Counter
from collections.abc import Sequence
from functools import partial

from tensortable_core import limits
from tensortable_core.errors import NotFoundError
from tensortable_core.proto import leases_pb2 as pb
from tensortable_core.proto.cluster_records_pb2 import LeaseRecord, LinkRecord
from tensortable_core.proto.resource_pb2 import Done, Pin
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_server.access.callers import current_caller
from tensortable_server.calls.routes import Route, unary
from tensortable_server.catalog import refusals
from tensortable_server.catalog.leases import MAX_CLIENT_CHARACTERS
from tensortable_server.catalog.refusals import check_count
from tensortable_server.cluster import keys
from tensortable_server.cluster.etcd_catalog import Changes, EtcdCatalog, editable_copy
from tensortable_server.cluster.layouts import resolved
from tensortable_server.cluster.maintenance import end_lease
from tensortable_server.cluster.view import View, heartbeat_seconds


class LeaseCalls:
    """Grants, renews and revokes clients' leases, and adds and removes their pins."""

    def __init__(self, etcd_catalog: EtcdCatalog, seconds: float) -> None:
        self._etcd_catalog, self._view = etcd_catalog, etcd_catalog.view
        self._etcd = etcd_catalog.etcd
        self._seconds = seconds
        self.routes: list[Route] = [
            unary(methods.GRANT, self.grant),
            unary(methods.RENEW, self.renew, is_never_shed=True),
            unary(methods.REVOKE, self.revoke, is_never_shed=True),
            unary(methods.ADD_PINS, self.add_pins),
            unary(methods.REMOVE_PINS, self.remove_pins, is_never_shed=True),
        ]

    async def grant(self, request: Packet[pb.GrantRequest]) -> Packet[pb.Lease]:
        check_count(len(self._view.leases) + 1, limits.MAX_LEASES, "leases")
        caller, lease_id = current_caller.get(), secrets.token_hex(16)
        record = LeaseRecord(
            client=request.head.client[:MAX_CLIENT_CHARACTERS],
            address=caller.address,
            owner=caller.identity,
            seconds=self._seconds,
        )
        await self._start_heartbeat(lease_id, record, is_new=True)
        return Packet(pb.Lease(id=lease_id, seconds=self._seconds))

    async def renew(self, request: Packet[pb.LeaseRequest]) -> Packet[pb.Lease]:
        lease_id = request.head.lease
        if lease_id not in self._view.leases:
            await self._etcd_catalog.sync()
        if (lease := self._view.leases.get(lease_id)) is None:
            raise refusals.lease_ended()
        # Keep the length that it was granted with, because the nodes' options may differ.
        record = editable_copy(lease)
        record.seconds = lease.seconds or self._seconds
        is_renewed = await self._etcd_catalog.ask(partial(self._etcd.keep_alive, lease.etcd_lease))
        if not (is_renewed or await self._start_heartbeat(lease_id, record, is_new=False)):
            raise refusals.lease_ended()
        return Packet(pb.Lease(id=lease_id, seconds=record.seconds))

    async def _start_heartbeat(self, lease_id: str, record: LeaseRecord, *, is_new: bool) -> bool:
        """Stores the record with a new heartbeat. False if the lease has ended meanwhile."""

        def plan(changes: Changes) -> bool:
            if is_live := is_new or lease_id in self._view.leases:
                changes.put(keys.LEASES + lease_id, record)
                changes.put(keys.HEARTBEATS + lease_id, Done(), record.etcd_lease)
            return is_live

        grant = partial(self._etcd.grant, heartbeat_seconds(record.seconds))
        while True:
            record.etcd_lease = await self._etcd_catalog.ask(grant)
            # After a pause, etcd's lease may have run out before it is used.
            with contextlib.suppress(NotFoundError):
                return await self._etcd_catalog.change(plan)

    async def revoke(self, request: Packet[pb.LeaseRequest]) -> Packet[Done]:
        lease_id = request.head.lease

        def plan(changes: Changes) -> LeaseRecord | None:
            if lease := self._view.leases.get(lease_id):
                # This key lets a client that borrowed a pin be told CLOSED, not LEASE_LOST.
                changes.put(keys.REVOKED + lease_id, Done(), changes.receipt_lease)
                end_lease(changes, lease_id)
            return lease

        if lease := await self._etcd_catalog.change(plan):
            with contextlib.suppress(NotFoundError):
                await self._etcd_catalog.ask(partial(self._etcd.revoke, lease.etcd_lease))
        return Packet(Done(version=self._view.version))

    async def add_pins(self, request: Packet[pb.AddPinsRequest]) -> Packet[pb.AddPinsResponse]:
        refs, pins = request.head.resources, request.head.pins
        refusals.check_one_pin_each(len(refs), len(pins))

        def plan(changes: Changes) -> pb.AddPinsResponse:
            check_new_pins(self._view, pins)
            # Whoever has a pin on a resource that is still being made may add another.
            layouts = [resolved(self._view, ref, uncommitted=ref.HasField("pin")) for ref in refs]
            described = [layout.description for layout in layouts]
            added = Counter(each.uid for each in described)
            for pin, description in zip(pins, described, strict=True):
                put_pin(self._view, changes, pin, description.uid)
                description.refcount += added[description.uid]
            return pb.AddPinsResponse(resources=described, version=changes.version)

        write_id = request.head.write_id
        return Packet(await self._etcd_catalog.change_once(write_id, pb.AddPinsResponse, plan))

    async def remove_pins(self, request: Packet[pb.RemovePinsRequest]) -> Packet[Done]:
        check_count(len(request.head.pins), limits.MAX_PINS, "pins")
        wanted = {keys.pin(pin.lease, pin.number) for pin in request.head.pins}

        def plan(changes: Changes) -> bool:
            for key in wanted & self._view.pins.keys():
                if changes.is_full:
                    return True
                changes.delete(key)
            return False

        while await self._etcd_catalog.change(plan):
            pass
        return Packet(Done(version=self._view.version))


def check_new_pins(view: View, pins: Sequence[Pin]) -> None:
    """Raises unless each pin has a live lease and an unused number, and all fit the limit."""
    check_count(len(view.pins) + len(pins), limits.MAX_PINS, "pins")
    if any(pin.lease not in view.leases for pin in pins):
        raise refusals.lease_ended()
    wanted = {keys.pin(pin.lease, pin.number) for pin in pins}
    if len(wanted) < len(pins) or any(key in view.pins for key in wanted):
        raise refusals.pin_in_use()


def put_pin(view: View, changes: Changes, pin: Pin, uid: str) -> None:
    """Adds a pin on a resource to a change."""
    link = LinkRecord(uid=uid, version=changes.version)
    lease = view.leases[pin.lease]
    # A lease that an earlier release stored has no heartbeat, so its pins expire in etcd.
    etcd_lease = 0 if lease.seconds else lease.etcd_lease
    changes.put(keys.pin(pin.lease, pin.number), link, etcd_lease)
