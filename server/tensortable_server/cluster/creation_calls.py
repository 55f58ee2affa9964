"""The calls that create a resource in a cluster."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable

from tensortable_core import limits
from tensortable_core.errors import InvalidArgumentError, Reason, UnavailableError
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
from tensortable_server.cluster.membership import change_once_rejoined
from tensortable_server.cluster.peers import Peers
from tensortable_server.cluster.placement import place, starting_replicas, usable_nodes
from tensortable_server.cluster.replica_sets import add_follower, copies, needed_copies
from tensortable_server.cluster.view import View

# A commit waits this long for followers to get their copies. Then the caller must retry.
_COPY_SECONDS = 2.0


class CreationCalls:
    """Allocate places a resource's shards, the client fills them, and Commit names the result."""

    def __init__(
        self, etcd_catalog: EtcdCatalog, confirmer: Confirmer, peers: Peers, default_replicas: int
    ) -> None:
        self._peers, self._default_replicas = peers, default_replicas
        self._etcd_catalog, self._view, self._confirmer = etcd_catalog, etcd_catalog.view, confirmer
        self.routes: list[Route] = [
            unary(methods.ALLOCATE, self.allocate),
            unary(methods.COMMIT, self.commit),
        ]

    async def allocate(self, request: Packet[pb.AllocateRequest]) -> Packet[pb.Layouts]:
        head, view = request.head, self._view
        spec, pin = spec_from_message(head.spec), head.destination.pin
        container = checked_container(head.destination.container)
        replicas = self._default_replicas if head.takes_default_replicas else head.replica_count
        Sharding(head.shard_count, replicas).check(spec)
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
            is_default = head.takes_default_replicas or head.is_successor
            count = starting_replicas(view, replicas, head.avoided_nodes, is_default=is_default)
            # Only the first node has the source of a copy, and followers come from a primary.
            count = 1 if spec.mutable or head.first_nodes else count
            shards = place(view, head.shard_count, count, head.first_nodes, head.avoided_nodes)
            record = ResourceRecord(
                container=container,
                spec=head.spec,
                data_id="" if head.without_rows else uid,
                shards=[] if head.without_rows else shards,
                shard_count=head.shard_count,
                replica_count=replicas,
                sharding=SHARD_HASH_VERSION,
                version=changes.version,
                restores=view.head.restores,
            )
            changes.put_resource(uid, record)
            put_pin(view, changes, pin, uid)
            return answer(view, [layout_of(view, LinkRecord(uid=uid), record, "")], changes.version)

        return Packet(await change_once_rejoined(self._etcd_catalog, head.write_id, plan))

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
            is_kept = keys.RESOURCES + uid in changes.operations
            if is_kept and (shard := _uncopied_shard(view, record)) is not None:
                raise UnavailableError(
                    f"shard {shard} is still being copied to its followers", Reason.REPLICATING
                )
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
            change = self._once_copied(head, plan)
        is_private = head.destination.HasField("pin")
        return Packet(await (change if is_private else self._confirmer.confirmed(change)))

    async def _once_copied(
        self, head: pb.CommitRequest, plan: Callable[[Changes], pb.Layouts]
    ) -> pb.Layouts:
        """Commits a resource, once any mutable shards have been copied to their followers."""
        view, gives_up_at = self._view, time.monotonic() + _COPY_SECONDS

        def add_followers(changes: Changes) -> None:
            uid = view.resolve(head.resource).uid
            if not (record := view.resources[uid]).is_committed and _lacks_followers(record):
                record = editable_copy(record)
                count = min(record.replica_count, len(usable_nodes(view)))
                primaries = [replicas.nodes[0] for replicas in record.shards]
                for shard, placed in enumerate(place(view, len(primaries), count, primaries, ())):
                    for node in placed.nodes:
                        add_follower(record, shard, node)
                if record != view.resources[uid]:
                    changes.put_resource(uid, record)

        while True:
            try:
                return await self._etcd_catalog.change_once(head.write_id, pb.Layouts, plan)
            except UnavailableError as error:
                if error.reason != Reason.REPLICATING:
                    raise
                if time.monotonic() > gives_up_at:
                    cause = await self._why_not_copied(view.resolve(head.resource).uid)
                    raise UnavailableError(f"{error}{cause}", error.reason) from None
            version = view.version
            await self._etcd_catalog.change(add_followers)
            await self._etcd_catalog.wait_for(version + 1)

    async def _why_not_copied(self, uid: str) -> str:
        """What the primary of a shard that is still being copied has to say about that."""
        view, request = self._view, Packet(pb.StatusRequest(checkup_only=True))
        if (shard := _uncopied_shard(view, view.resources[uid])) is None:
            return ""
        address = view.nodes[view.resources[uid].shards[shard].nodes[0]].address
        try:
            status = await self._peers.call(address, methods.CLUSTER_STATUS, request, 1.0)
        except UnavailableError as error:
            return f"; {error}"
        states = (it for it in status.checkups[0].primaries if (it.uid, it.shard) == (uid, shard))
        return "".join(f"; {problem}" for it in states for problem in it.problems.values())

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


def _lacks_followers(record: ResourceRecord) -> bool:
    return not any(replicas.followers for replicas in record.shards)


def _uncopied_shard(view: View, record: ResourceRecord) -> int | None:
    """The first mutable shard that cannot yet take a write, or outlive its primary."""
    if not record.spec.mutable or record.replica_count == 1:
        return None
    has_other_nodes = len(usable_nodes(view)) > 1
    for shard, replicas in enumerate(record.shards):
        coming = [it for it in replicas.followers if it in view.up and it not in replicas.in_sync]
        may_gain = coming or (has_other_nodes and not replicas.followers)
        if len(copies(replicas)) < max(needed_copies(record), 2 if may_gain else 1):
            return shard
    return None


def _describe(description: Description, layout: pb.Layout, commit: pb.CommitRequest) -> None:
    """Fills in the reply to a creation, from its new layout and the counts of its shards."""
    description.CopyFrom(layout.description)
    description.size, description.nbytes, description.refcount = commit.size, commit.nbytes, 1
    description.last_write = commit.last_write
    if progress := optional_field(commit, "progress"):
        description.progress.CopyFrom(progress)


def _bad(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(problem, Reason.BAD_ARGUMENT)
