"""The calls that create a resource in a cluster."""

from __future__ import annotations

import uuid

from tensortable_core import limits
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.names import checked_container, checked_name
from tensortable_core.proto import cluster_pb2 as pb
from tensortable_core.proto.cluster_records_pb2 import LinkRecord, ResourceRecord
from tensortable_core.proto.resource_pb2 import Description, Destination, Ref
from tensortable_core.sharding import SHARD_HASH_VERSION, Sharding
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet, optional_field
from tensortable_core.wire.specs import spec_from_message
from tensortable_server.calls.deduplication import check_writer
from tensortable_server.calls.routes import Route, unary
from tensortable_server.catalog.refusals import check_count
from tensortable_server.cluster import keys
from tensortable_server.cluster.confirmation import Confirmer
from tensortable_server.cluster.etcd_catalog import Changes, EtcdCatalog, editable_copy
from tensortable_server.cluster.layouts import answer, layout_of, resolved
from tensortable_server.cluster.lease_calls import check_new_pins, put_pin
from tensortable_server.cluster.membership import wait_for_rejoining_nodes
from tensortable_server.cluster.placement import place


class CreationCalls:
    """Allocate places a resource's shards, the client fills them, and Commit names the result."""

    def __init__(self, etcd_catalog: EtcdCatalog, confirmer: Confirmer) -> None:
        self._etcd_catalog, self._view, self._confirmer = etcd_catalog, etcd_catalog.view, confirmer
        self.routes: list[Route] = [
            unary(methods.ALLOCATE, self.allocate),
            unary(methods.COMMIT, self.commit),
        ]

    async def allocate(self, request: Packet[pb.AllocateRequest]) -> Packet[pb.Layouts]:
        head, view = request.head, self._view
        spec, pin = spec_from_message(head.spec), head.destination.pin
        container = checked_container(head.destination.container)
        Sharding(head.shard_count, head.replica_count).check(spec)
        if head.without_rows and (spec.kind is not Kind.TABLE or spec.mutable):
            raise _bad("only a static table can await its rows")
        if len(head.first_nodes) not in (0, head.shard_count):
            raise _bad("first_nodes must have one node for each shard")

        def plan(changes: Changes) -> pb.Layouts:
            check_new_pins(view, [pin])
            check_count(len(view.resources) + 1, limits.MAX_RESOURCES, "resources")
            if not view.nodes.keys() >= set(head.first_nodes):
                raise _bad("first_nodes has a node that is not in the cluster")
            uid = uuid.uuid4().hex
            shards = place(
                view, head.shard_count, head.replica_count, head.first_nodes, head.avoided_nodes
            )
            record = ResourceRecord(
                container=container,
                spec=head.spec,
                data_id="" if head.without_rows else uid,
                shards=[] if head.without_rows else shards,
                shard_count=head.shard_count,
                replica_count=head.replica_count,
                sharding=SHARD_HASH_VERSION,
                version=changes.version,
            )
            changes.put_resource(uid, record)
            put_pin(view, changes, pin, uid)
            return answer(view, [layout_of(view, LinkRecord(uid=uid), record, "")], changes.version)

        await wait_for_rejoining_nodes(self._etcd_catalog)
        return Packet(await self._etcd_catalog.change_once(head.write_id, pb.Layouts, plan))

    async def commit(self, request: Packet[pb.CommitRequest]) -> Packet[pb.Layouts]:
        head, view, ref = request.head, self._view, request.head.resource
        check_writer(head.creation_id, "creation id")

        def created_earlier() -> Description | None:
            reply = self._etcd_catalog.earlier_reply(head.creation_id)
            return None if reply is None else Description.FromString(reply)

        def plan(changes: Changes) -> pb.Layouts:
            created = created_earlier()
            uid = view.resolve(ref).uid
            record = editable_copy(view.resources[uid])
            if record.is_committed and not created:
                raise _bad("Commit takes the pin from Allocate")
            if not record.is_committed:
                pin = keys.pin(ref.pin.lease, ref.pin.number)
                for key in [pin] if ref.HasField("pin") else view.references[uid]:
                    changes.delete(key)
            if created:
                return pb.Layouts(created=created, nodes=view.members(), version=changes.version)
            record.is_committed, record.nbytes = True, head.nbytes
            if not record.spec.mutable or Kind(record.spec.kind) is Kind.EMBEDDING:
                record.size = head.size
            if head.HasField("table"):
                layout = self._initialize_table(changes, uid, record, head.table)
            else:
                layout = self._link(changes, uid, record, head.destination, replace=head.replace)
            reply = answer(view, [layout], changes.version)
            if head.creation_id.writer and layout.version == changes.version:
                _describe(reply.created, layout, head)
                changes.put_receipt(head.creation_id, reply.created)
            return reply

        if head.creation_id.writer and not (ref.HasField("pin") or ref.name or ref.uid):
            change = self._etcd_catalog.change(
                lambda _: pb.Layouts(created=created_earlier(), version=view.version)
            )
        else:
            change = self._etcd_catalog.change_once(head.write_id, pb.Layouts, plan)
        is_private = head.destination.HasField("pin")
        return Packet(await (change if is_private else self._confirmer.confirmed(change)))

    def _link(
        self,
        changes: Changes,
        uid: str,
        record: ResourceRecord,
        destination: Destination,
        *,
        replace: bool,
    ) -> pb.Layout:
        """Gives the resource its name or pin. If the name is taken, returns what has it."""
        view, container, name = self._view, record.container, destination.name
        if checked_container(destination.container) != container:
            raise InvalidArgumentError("a resource stays in its container", Reason.WRONG_CONTAINER)
        link = LinkRecord(uid=uid, version=changes.version)
        if destination.HasField("pin"):
            check_new_pins(view, [destination.pin])
            put_pin(view, changes, destination.pin, uid)
        elif (taken := view.link_of(container, checked_name(name))) and not replace:
            return layout_of(view, taken, view.resources[taken.uid], name)
        else:
            check_count(view.name_count + (taken is None), limits.MAX_NAMES, "names")
            changes.put(keys.name(container, name), link)
        changes.put_resource(uid, record)
        return layout_of(view, link, record, name)

    def _initialize_table(
        self, changes: Changes, uid: str, record: ResourceRecord, table: Ref
    ) -> pb.Layout:
        """Makes the committed shards the rows of a table that was created without any."""
        view = self._view
        present = resolved(view, table)
        waiting = view.resources[present.description.uid]
        alike = ("container", "spec", "shard_count", "replica_count")
        if any(getattr(waiting, field) != getattr(record, field) for field in alike):
            raise _bad("the rows were made for another table")
        if waiting.shards:
            return present
        # Nodes store shards under the data_id, not the uid, so no file has to move.
        record.version = changes.version
        changes.delete(keys.RESOURCES + uid)
        changes.put_resource(present.description.uid, record)
        return layout_of(view, view.resolve(table), record, table.name)


def _describe(description: Description, layout: pb.Layout, commit: pb.CommitRequest) -> None:
    """Fills in the reply to a creation, from its new layout and the counts of its shards."""
    description.CopyFrom(layout.description)
    description.size, description.nbytes, description.refcount = commit.size, commit.nbytes, 1
    description.last_write = commit.last_write
    if progress := optional_field(commit, "progress"):
        description.progress.CopyFrom(progress)


def _bad(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(problem, Reason.BAD_ARGUMENT)
