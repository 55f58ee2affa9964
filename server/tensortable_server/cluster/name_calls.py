"""The calls that read and change a cluster's names."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any

from tensortable_core import limits
from tensortable_core.errors import (
    Reason,
    ResourceExhaustedError,
    TensorTableError,
    UnavailableError,
    quoted,
)
from tensortable_core.names import checked_container, checked_container_to_reset, checked_name
from tensortable_core.proto import catalog_pb2 as pb
from tensortable_core.proto.cluster_pb2 import (
    Layouts,
    ListRequest,
    Names,
    NamesRequest,
    ResolveRequest,
    ResolveWriteRequest,
    WriteTargets,
)
from tensortable_core.proto.cluster_records_pb2 import LinkRecord, ResourceRecord
from tensortable_core.proto.resource_pb2 import Done, WriteId
from tensortable_core.shared_errors import fields_added
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import changed_spec, spec_from_message, spec_to_message
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.routes import Route, unary
from tensortable_server.catalog import refusals
from tensortable_server.catalog.refusals import check_count
from tensortable_server.cluster import keys
from tensortable_server.cluster.confirmation import Confirmer
from tensortable_server.cluster.etcd_catalog import Changes, EtcdCatalog, editable_copy
from tensortable_server.cluster.layouts import answer, layout_of, resolved
from tensortable_server.cluster.name_lease import NameLease
from tensortable_server.cluster.placement import usable_nodes
from tensortable_server.cluster.replica_sets import copies
from tensortable_server.cluster.view import View

# A publish waits this long for replicas to be fetched. Then the caller must retry.
_REPLICA_SECONDS = 1.0
_POLL_SECONDS = 0.1


class NameCalls:
    """Resolves and lists names, and deletes, resets and publishes them."""

    def __init__(self, etcd_catalog: EtcdCatalog, lease: NameLease, confirmer: Confirmer) -> None:
        self._etcd_catalog, self._view = etcd_catalog, etcd_catalog.view
        self._lease, self._confirmer = lease, confirmer
        # What each writer's latest forwarded write was for. Two nodes keep that, in memory only.
        self._write_targets = Deduplicator()
        self._write_targets.restore(())
        self.routes: list[Route] = [
            unary(methods.RESOLVE, self.resolve),
            unary(methods.RESOLVE_WRITE, self.resolve_write),
            unary(methods.LIST_LAYOUTS, self.list_layouts),
            unary(methods.LIST_CONTAINERS, self.list_containers),
            unary(methods.DELETE, self.delete),
            unary(methods.RESET, self.reset),
            unary(methods.PUBLISH, self.publish),
            unary(methods.ADD_FIELDS, self.change_spec),
            unary(methods.SET_INITIALIZER, self.change_spec),
            unary(methods.GET_NAMES, self.get_names, is_never_shed=True),
        ]

    async def get_names(self, request: Packet[NamesRequest]) -> Packet[Names]:
        return Packet(await self._lease.answer(request.head))

    async def _refresh(self, least_version: int) -> None:
        """Brings the view up to date, and raises unless the node may serve by name."""
        await self._etcd_catalog.refresh(least_version)
        await self._lease.wait_until_held()
        self._lease.check_view_is_current()

    async def _change(self, write_id: WriteId, plan: Callable[[Changes], Done]) -> Packet[Done]:
        """Commits a change of names, and returns once no node serves the old ones."""
        change = self._etcd_catalog.change_once(write_id, Done, plan)
        return Packet(await self._confirmer.confirmed(change))

    async def resolve(self, request: Packet[ResolveRequest]) -> Packet[Layouts]:
        view, refs = self._view, request.head.resources
        check_count(len(refs), limits.MAX_BATCH_STEPS, "resources in a call")
        if request.head.confirm and view.version < request.head.least_version:
            self._etcd_catalog.check_usable()
        # A call with no names needs no name lease, so even a cut-off node can list the nodes.
        is_by_pin = all(keys.pin(ref.pin.lease, ref.pin.number) in view.pins for ref in refs)
        await (self._etcd_catalog.refresh if is_by_pin else self._refresh)(
            request.head.least_version
        )
        if request.head.confirm:
            await self._confirmer.confirm_earlier_changes()
        layouts = []
        for position, ref in enumerate(refs):
            try:
                layouts.append(resolved(view, ref, uncommitted=request.head.uncommitted))
            except TensorTableError as error:
                error._positions = (position,)
                raise
        return Packet(answer(view, layouts))

    async def resolve_write(self, request: Packet[ResolveWriteRequest]) -> Packet[WriteTargets]:
        head, view = request.head, self._view
        check_count(len(head.resources), limits.MAX_BATCH_STEPS, "resources in a call")

        def now() -> Packet[WriteTargets]:
            targets = WriteTargets(version=view.version)
            for ref in head.resources:
                found = resolved(view, ref).description
                if ref.spec_id not in (0, found.spec_id):
                    raise fields_added()
                targets.resources.add(container=found.container, uid=found.uid)
            return Packet(targets)

        async def first() -> Packet[WriteTargets]:
            # Under the name lease no name in the view has moved, so only a new one needs etcd.
            with contextlib.suppress(TensorTableError):
                self._lease.check_view_is_current()
                return now()
            await self._refresh(0)
            return now()

        # This refuses a write that a change of the catalog has superseded.
        self._etcd_catalog.earlier_reply(head.write_id)
        reply = await self._write_targets.once(head.write_id, WriteTargets, first)
        reply.head.nodes.extend(view.members())
        return reply

    async def list_layouts(self, request: Packet[ListRequest]) -> Packet[Layouts]:
        view, container = self._view, checked_container(request.head.container)
        await self._refresh(request.head.least_version)
        listing, size = answer(view, []), 0
        links = sorted(view.names.get(container, {}).items())
        if request.head.with_unnamed:
            links += (("", LinkRecord(uid=uid)) for uid in view.unnamed_in(container))
        for name, link in links:
            listing.layouts.append(layout_of(view, link, view.resources[link.uid], name))
            if (size := size + listing.layouts[-1].ByteSize()) > limits.MAX_LISTING_BYTES:
                most = limits.format_bytes(limits.MAX_LISTING_BYTES)
                raise ResourceExhaustedError(
                    f"the listing is over the limit of {most}", Reason.ANSWER_TOO_LARGE
                )
        return Packet(listing)

    async def list_containers(
        self, request: Packet[pb.ListContainersRequest]
    ) -> Packet[pb.ListContainersResponse]:
        await self._refresh(request.head.least_version)
        view, containers = self._view, set(self._view.names)
        if request.head.with_unnamed:
            containers.update(view.resources[link.uid].container for link in view.pins.values())
        return Packet(pb.ListContainersResponse(containers=sorted(containers)))

    async def delete(self, request: Packet[pb.DeleteRequest]) -> Packet[Done]:
        head = request.head
        container, name = checked_container(head.container), checked_name(head.name)

        def plan(changes: Changes) -> Done:
            link = self._view.link_of(container, name)
            if link is None:
                raise refusals.no_such_name(container, name)
            if head.uid not in ("", link.uid):
                raise refusals.name_has_a_successor(container, name)
            changes.delete(keys.name(container, name))
            return Done(version=changes.version)

        return await self._change(head.write_id, plan)

    async def reset(self, request: Packet[pb.ResetRequest]) -> Packet[Done]:
        container = checked_container_to_reset(request.head.container)

        def plan(changes: Changes) -> Done:
            changes.delete(keys.name(container), is_prefix=True)
            return Done(version=changes.version)

        return await self._change(request.head.write_id, plan)

    async def change_spec(self, request: Packet[Any]) -> Packet[Done]:
        """Changes only the catalog. Each shard takes on the change at its next call."""
        head, view = request.head, self._view

        def plan(changes: Changes) -> Done:
            uid = view.resolve(head.table).uid
            record = editable_copy(view.committed(uid))
            record.spec.CopyFrom(
                spec_to_message(changed_spec(head, spec_from_message(record.spec)))
            )
            record.version = changes.version
            changes.put_resource(uid, record)
            return Done(version=changes.version)

        return await self._change(head.write_id, plan)

    async def publish(self, request: Packet[pb.PublishRequest]) -> Packet[Done]:
        """Moves the names in one change, once each source has as many replicas as its name."""
        head, view = request.head, self._view
        container = checked_container(head.container)
        # By uid: the count of replicas that a source takes over from the name that it gets.
        replicas: dict[str, int] = {}

        def uid_of(name: str) -> str:
            link = view.link_of(container, name)
            return link.uid if link else ""

        def plan(changes: Changes) -> Done:
            uids = {}
            for name, ref in head.names.items():
                checked_name(name)
                uid = uids[name] = resolved(view, ref).description.uid
                record = view.resources[uid]
                refusals.check_publishable(
                    container,
                    name,
                    ref,
                    Kind(record.spec.kind),
                    record.container,
                    is_initialized=bool(record.shards),
                )
                if uid != uid_of(name):
                    link = LinkRecord(uid=uid, version=changes.version)
                    changes.put(keys.name(container, name), link)
            refusals.check_expectations(container, head.expect, uid_of)
            replicas.clear()
            replicas.update(self._check_replaced(container, uids, replace=head.replace))
            added = sum(not uid_of(name) for name in head.names)
            check_count(added and view.name_count + added, limits.MAX_NAMES, "names")
            for name, uid in uids.items():
                if (old := uid_of(name)) not in ("", uid):
                    _check_has_replicas(view, name, view.resources[old], view.resources[uid])
            add_replicas(changes)
            return Done(version=changes.version)

        def add_replicas(changes: Changes) -> None:
            for uid, count in replicas.items():
                if uid in view.references and view.resources[uid].replica_count < count:
                    record = editable_copy(view.resources[uid])
                    # The catalog's maintenance then has the missing replicas fetched.
                    record.replica_count = count
                    changes.put_resource(uid, record)

        gives_up_at = time.monotonic() + _REPLICA_SECONDS
        while True:
            try:
                return await self._change(head.write_id, plan)
            except UnavailableError as error:
                if error.reason != Reason.REPLICATING or time.monotonic() > gives_up_at:
                    raise
            await self._etcd_catalog.change(add_replicas)
            await self._etcd_catalog.wait_for_change(_POLL_SECONDS)

    def _check_replaced(
        self, container: str, uids: dict[str, str], *, replace: bool
    ) -> dict[str, int]:
        """Checks what a publish replaces, and returns the sources' raised counts of replicas."""
        view, sources = self._view, set(uids.values())
        moved = {keys.name(container, name) for name in uids}
        replicas: dict[str, int] = {}
        for name, uid in uids.items():
            if (link := view.link_of(container, name)) is None:
                continue
            old, new = view.resources[link.uid], view.resources[uid]
            old_spec = spec_from_message(old.spec)
            names = (key for key in view.references[link.uid] if key.startswith(keys.NAMES))
            if not replace and link.uid not in sources and moved.issuperset(names):
                refusals.check_keeps_data(container, name, old_spec, spec_from_message(new.spec))
            if old.replica_count > replicas.get(uid, new.replica_count):
                replicas[uid] = old.replica_count
        return replicas


def _check_has_replicas(view: View, name: str, old: ResourceRecord, new: ResourceRecord) -> None:
    """Raises while a resource has fewer replicas up than the one that it is to replace."""
    had = min((len(view.up.keys() & set(copies(each))) for each in old.shards), default=0)
    usable = set(usable_nodes(view))
    for shard, replicas in enumerate(new.shards):
        serving = view.up.keys() & set(copies(replicas))
        # The old replicas may be on drained nodes, which take no new ones.
        if len(serving) < (needed := min(had, len(usable | serving))):
            problems = "".join(
                f"; {it.problem}" for it in new.moves if it.shard == shard and it.problem
            )
            raise UnavailableError(
                f"{quoted(name)} moves only once its new resource has {needed} replica(s) up, and "
                f"shard {shard} has {len(serving)} so far; publish again, with a longer timeout"
                + problems,
                Reason.REPLICATING,
            )
