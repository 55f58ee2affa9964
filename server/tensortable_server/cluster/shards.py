"""A node's local catalog, in which each shard is an ordinary resource named DATA_ID/N-of-COUNT."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import NamedTuple

from tensortable_core.errors import (
    DataLossError,
    FailedPreconditionError,
    Reason,
    TensorTableError,
    UnavailableError,
    quoted,
)
from tensortable_core.names import checked_container
from tensortable_core.proto.cluster_pb2 import Checkup
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_core.proto.resource_pb2 import Destination, Ref, Shard
from tensortable_core.spec import Spec
from tensortable_core.wire.specs import initializer_in, spec_from_message
from tensortable_server import work
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.catalog.leases import Leases
from tensortable_server.catalog.store import Store
from tensortable_server.cluster.etcd_catalog import EtcdCatalog
from tensortable_server.cluster.name_lease import NameLease
from tensortable_server.cluster.replica_sets import copies, holders, is_replicated
from tensortable_server.memory import MemoryBudget
from tensortable_server.receipts import Receipt
from tensortable_server.replication.messages import ShardId
from tensortable_server.replication.replica import Replica
from tensortable_server.resources.resource import FOLLOWING, Resource

_KEPT = "kept/"


class ShardName(NamedTuple):
    """What a local name says."""

    data_id: str
    number: int
    # It is 0 in the names that release 0.1.0 gave.
    shard_count: int


def local_name(record: ResourceRecord, shard: int) -> str:
    return f"{record.data_id}/{shard}-of-{record.shard_count}"


def shard_named(name: str) -> ShardName:
    data_id, place = name.removeprefix(_KEPT).split("/")[:2]
    number, _, count = place.partition("-of-")
    return ShardName(data_id, int(number), int(count or 0))


class ShardCatalog(Catalog):
    """Gives a call a shard, if the caller's layout of the resource agrees with the view."""

    def __init__(
        self,
        etcd_catalog: EtcdCatalog,
        name_lease: NameLease,
        leases: Leases,
        store: Store,
        budget: MemoryBudget,
    ) -> None:
        super().__init__(leases, store, budget)
        self._etcd_catalog, self._view = etcd_catalog, etcd_catalog.view
        self._name_lease = name_lease
        # Empty until the node has joined.
        self.node_id = self.address = ""
        # Its part in each shard that has followers, whether or not it has the files.
        self.replicas: Mapping[ShardId, Replica] = {}

    def local(self, record: ResourceRecord, shard: int) -> Resource | None:
        """Returns this node's replica of a shard, if it has one."""
        return self.names_in(record.container).get(local_name(record, shard))

    async def add_counts_to_names(self) -> None:
        """Renames the shards that release 0.1.0 stored, if the catalog has their resources."""
        links: defaultdict[str, dict[str, Resource | None]] = defaultdict(dict)
        for name, resource in super().all_names():
            data_id, shard, count = shard_named(name)
            record = self._view.resources.get(self._view.uid_of_data.get(data_id, ""))
            if record and not (count or name.startswith(_KEPT)):
                links[resource.container] |= {name: None, local_name(record, shard): resource}
        for container, renamed in links.items():
            await self._relink(container, renamed, None)

    def may_be_in_doubt(self, name: str) -> bool:
        """Whether a stored shard may end with a write that the cluster never committed.

        Its receipts must then not answer a retry, unless its writer has checked them.
        """
        data_id, shard, _ = shard_named(name)
        record = self._view.resources.get(self._view.uid_of_data.get(data_id, ""))
        return not (record and record.shards) or is_replicated(record.shards[shard])

    def resolve(self, ref: Ref) -> Resource:
        shard = ref.shard
        record = self._placed_here(ref.container, shard)
        if shard.name_version:
            try:
                link = self._view.resolve(ref)
            except TensorTableError:
                raise _outdated() from None
            if (link.uid, link.version) != (shard.uid, shard.name_version):
                raise _outdated()
            # A pin never comes to mean another resource.
            if not ref.HasField("pin"):
                if self._name_lease.has_moved(record.container, ref.name, link):
                    raise _outdated()
                self._name_lease.check()
        if shard.fence != record.fence:
            raise _outdated() if shard.fence else being_resharded()
        resource = self.local(record, shard.number)
        if resource is None or resource.unusable:
            if replica := self.replicas.get((record.data_id, shard.number)):
                replica.check_has_survivors()
            if record.shards[shard.number].in_sync:
                raise UnavailableError(
                    f"the node {self.node_id} has no usable replica of shard {shard.number}",
                    Reason.NOT_PRIMARY,
                )
        if resource is None:
            raise DataLossError(
                f"shard {shard.number} of the resource {shard.uid} is placed on the node "
                f"{self.node_id}, which has no files for it",
                Reason.DAMAGED,
            )
        if resource.replica:
            resource.replica.check_readable()
        if ref.spec_id and ref.spec_id != resource.spec.id:
            if len(resource.spec.fields) <= len(record.spec.fields):
                raise _outdated()
            raise FailedPreconditionError(
                f"its shards have fields that the restored catalog lacks; add them again, in the "
                f"order of {quoted(resource.spec.field_names[len(record.spec.fields) :])}",
                Reason.SPEC_MISMATCH,
            )
        return resource

    async def catch_up_on_spec(self, shard: Shard) -> None:
        """Gives this node's shard the fields and the initializer that the catalog has."""
        record = self._view.resources.get(shard.uid)
        # A table starts with a field, so one that has gained any has several.
        if record is None or not (
            len(record.spec.fields) > 1 or record.spec.HasField("created_with")
        ):
            return
        table = self.local(record, shard.number)
        if not (table and table.spec.mutable) or table.unusable not in (None, FOLLOWING):
            return
        has_fields = len(table.spec.fields) >= len(record.spec.fields)
        if has_fields and table.spec.initializer == initializer_in(record.spec):
            return

        def change(spec: Spec) -> Spec:
            # A later change may have come while this one waited for its turn.
            latest = spec_from_message(self._view.resources.get(shard.uid, record).spec)
            added = latest.fields[len(spec.fields) :]
            return (spec.with_fields(added) if added else spec).with_initializer(latest.initializer)

        with table.held():
            await work.uncancellable(self.change_spec(table, change))

    def check_destination(self, destination: Destination) -> str:
        record = self._placed_here(destination.container, destination.shard)
        destination.name = local_name(record, destination.shard.number)
        return record.container

    def _check_has_joined(self) -> None:
        if not self.node_id:
            raise UnavailableError("the node has not joined its cluster yet", Reason.STARTING)

    def check_is_node(self, node: str) -> None:
        """Raises unless a call that is meant for this node id has reached that node."""
        self._check_has_joined()
        if node != self.node_id:
            raise UnavailableError(
                f"its address now belongs to another node, {self.node_id}", Reason.UNREACHABLE
            )
        other = self._view.up.get(self.node_id, self.address)
        if self.address and other != self.address:
            raise UnavailableError(
                f"a copy of its data directory has taken its place, at {other}", Reason.UNREACHABLE
            )

    def _placed_here(self, container: str, shard: Shard) -> ResourceRecord:
        """Returns the resource's record, and raises unless the catalog places the shard here."""
        if not shard.uid:
            raise in_cluster()
        self.check_is_node(shard.node)
        self._etcd_catalog.check_version(shard.version)
        record = self._view.resources.get(shard.uid)
        if (
            record is None
            or (record.container != container and record.container != checked_container(container))
            or shard.number >= len(record.shards)
            or shard.generation != record.generation
        ):
            raise _outdated()
        if self.node_id not in (replicas := record.shards[shard.number]).nodes:
            if not is_replicated(replicas):
                raise _outdated()
            # A write that is refused as outdated may be sent again under another id.
            raise UnavailableError(
                f"the primary of shard {shard.number} is {self._view.show_node(replicas.nodes[0])}",
                Reason.NOT_PRIMARY,
            )
        return record

    async def add(
        self,
        destination: Destination,
        resource: Resource,
        check_occupant: Callable[[Resource], Awaitable[None]] | None,
        receipt: Receipt | None,
    ) -> Resource:
        record = self._placed_here(destination.container, destination.shard)
        # An upload to a committed shard is only ever compared with it.
        is_final = record.is_committed or record.shards[destination.shard.number].followers
        if is_final and (check_occupant is None or self.occupant(destination) is None):
            raise FailedPreconditionError(
                f"shard {destination.shard.number} of {quoted(destination.shard.uid)} is committed",
                Reason.ALREADY_INITIALIZED,
            )
        return await super().add(destination, resource, check_occupant, receipt)

    def new_replica(self, record: ResourceRecord, spec: Spec) -> Resource:
        """Makes an empty, unnamed resource for a fetch to fill."""
        resource = Resource(record.container, spec, self.budget)
        self._register(resource)
        return resource

    async def put(
        self,
        record: ResourceRecord,
        shard: int,
        resource: Resource | None,
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        """Makes a stored resource the shard or, with None, deletes the shard's files."""
        async with self._changing:
            if is_wanted() and (resource or self.local(record, shard)):
                await self._relink(record.container, {local_name(record, shard): resource}, None)
        await self.store.finish_discarding()

    def all_names(self) -> Iterator[tuple[str, Resource]]:
        """Yields each shard under the name that metrics show: "users", or "users#2" if sharded."""
        for names in self._view.names.values():
            for name, link in names.items():
                record = self._view.resources[link.uid]
                for shard in range(len(record.shards)):
                    if resource := self.local(record, shard):
                        yield f"{name}#{shard}" if len(record.shards) > 1 else name, resource

    def checkup(self) -> Checkup:
        """Reports this node's damaged, missing and orphaned shards, and the size of the rest."""
        self._check_has_joined()
        # This is a set, because a protected shard may have two names.
        kept = {resource for _, resource in self.orphans()}
        checkup = Checkup(node=self.node_id, kept_shards=len(kept))
        for uid, shard, resource in self._placed():
            if resource is None:
                checkup.damage.add(uid=uid, shard=shard, problem="it has no files for it")
            elif isinstance(resource.unusable, DataLossError):
                checkup.damage.add(uid=uid, shard=shard, problem=str(resource.unusable))
            elif resource.contents:
                checkup.nbytes[f"{uid}/{shard}"] = resource.contents.nbytes
        return checkup

    def _placed(self) -> Iterator[tuple[str, int, Resource | None]]:
        """The uid and number of each shard that belongs here, and what this node has of it."""
        for uid, record in self._view.resources.items():
            for shard, replicas in enumerate(record.shards if record.is_committed else ()):
                if self.node_id in copies(replicas):
                    yield uid, shard, self.local(record, shard)

    def orphans(self) -> list[tuple[str, Resource]]:
        """The stored shards for which the catalog has no replica, move or tombstone here."""
        known = set()
        for record in self._view.resources.values():
            places = [(at, node) for at, each in enumerate(record.shards) for node in holders(each)]
            places += [(move.shard, move.target) for move in record.moves]
            places += [(tombstone.shard, tombstone.node) for tombstone in record.tombstones]
            known |= {local_name(record, shard) for shard, node in places if node == self.node_id}
        return [(name, resource) for name, resource in super().all_names() if name not in known]

    def local_names(self) -> Iterator[tuple[str, Resource]]:
        """Yields every stored shard under each of its local names."""
        return super().all_names()

    async def discard_orphans(self, data_id: str) -> None:
        async with self._changing:
            for name, resource in self.orphans():
                if shard_named(name).data_id == data_id:
                    await self._relink(resource.container, {name: None}, None)
        await self.store.finish_discarding()

    def is_protected(self, record: ResourceRecord, shard: int) -> bool:
        """Whether this node's replica of a shard has been kept since an earlier restore."""
        resource = self.local(record, shard)
        return resource is not None and len(self.names_of(resource)) > 1

    async def protect_unnamed_shards(self) -> None:
        """Gives each shard of an unnamed resource a second local name, which tombstones spare.

        It runs after etcd is restored from a snapshot. The restored catalog may free shards that
        were published, or moved back here, after that snapshot.
        """
        named = {
            local_name(record, shard)
            for names in self._view.names.values()
            for record in (self._view.resources[link.uid] for link in names.values())
            for shard, replicas in enumerate(record.shards)
            if self.node_id in holders(replicas)
        }
        for name, resource in list(super().all_names()):
            if name not in named and not name.startswith(_KEPT):
                # The name has the uid, as a later restore may find other files under the same name.
                await self._relink(
                    resource.container, {f"{_KEPT}{name}/{resource.uid}": resource}, None
                )


def in_cluster() -> FailedPreconditionError:
    return FailedPreconditionError(
        "this server is a node of a cluster, and does not forward this call; each resource in it "
        "must name a shard",
        Reason.IN_CLUSTER,
    )


def being_resharded() -> UnavailableError:
    return UnavailableError("it is getting new shards", Reason.RESHARDING)


def _outdated() -> FailedPreconditionError:
    return FailedPreconditionError(
        "its name, its pin or its placement has changed; resolve it again", Reason.LAYOUT_CHANGED
    )
