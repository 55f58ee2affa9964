"""The Leases service."""

from tensortable_core import limits
from tensortable_core.proto import leases_pb2 as pb
from tensortable_core.proto.resource_pb2 import Done
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_server.access.callers import current_caller
from tensortable_server.calls.catalog_calls import describe_all
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.routes import Route, unary, write
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.catalog.refusals import check_count, check_one_pin_each


class LeaseCalls:
    """Grants, renews and revokes leases, and adds and removes their pins."""

    def __init__(self, catalog: Catalog, deduplicator: Deduplicator) -> None:
        self._catalog = catalog
        self._leases = catalog.leases
        self.routes: list[Route] = [
            unary(methods.GRANT, self.grant),
            unary(methods.RENEW, self.renew, is_never_shed=True),
            unary(methods.REVOKE, self.revoke, is_never_shed=True),
            write(methods.ADD_PINS, self.add_pins, deduplicator),
            unary(methods.REMOVE_PINS, self.remove_pins, is_never_shed=True),
        ]

    async def grant(self, request: Packet[pb.GrantRequest]) -> Packet[pb.Lease]:
        caller = current_caller.get()
        lease = self._leases.grant(request.head.client, caller.address, caller.identity)
        return Packet(pb.Lease(id=lease, seconds=self._leases.seconds))

    async def renew(self, request: Packet[pb.LeaseRequest]) -> Packet[pb.Lease]:
        self._leases.renew(request.head.lease)
        return Packet(pb.Lease(id=request.head.lease, seconds=self._leases.seconds))

    async def revoke(self, request: Packet[pb.LeaseRequest]) -> Packet[Done]:
        self._leases.revoke(request.head.lease)
        return Packet(Done())

    async def add_pins(self, request: Packet[pb.AddPinsRequest]) -> Packet[pb.AddPinsResponse]:
        refs, pins = request.head.resources, request.head.pins
        check_one_pin_each(len(refs), len(pins))
        self._leases.check_new(pins)
        resources = [self._catalog.resolve(ref) for ref in refs]
        self._leases.add(pins, resources)
        pairs = zip(resources, refs, strict=True)
        try:
            described = await describe_all([(resource, ref.name) for resource, ref in pairs])
        except BaseException:
            # The caller will never close pins that it was told it did not get.
            for pin in pins:
                self._leases.remove(pin)
            raise
        return Packet(pb.AddPinsResponse(resources=described))

    async def remove_pins(self, request: Packet[pb.RemovePinsRequest]) -> Packet[Done]:
        check_count(len(request.head.pins), limits.MAX_PINS, "pins")
        for pin in request.head.pins:
            self._leases.remove(pin)
        return Packet(Done())
