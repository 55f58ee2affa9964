"""The KeptShards service: the shards that a restored catalog has no place for."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import aclosing
from functools import partial

from tensortable_core.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    Reason,
    quoted,
)
from tensortable_core.kernels.tensor_map import MapContents
from tensortable_core.proto.kept_shards_pb2 import KeptList, KeptRequest, ReadKeptRequest
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.proto.rows_pb2 import ScanResponse
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.settings import progress_to_message
from tensortable_core.wire.specs import spec_from_message, spec_to_message
from tensortable_server import work
from tensortable_server.calls.download_calls import verifying
from tensortable_server.calls.large_reads import scan_in_parts
from tensortable_server.calls.routes import Responses, Route, download, unary
from tensortable_server.cluster.shards import ShardCatalog, ShardName, shard_named
from tensortable_server.resources.resource import Resource
from tensortable_server.resources.scanning import scanning
from tensortable_server.storage.dumps import encoded_parts


class KeptCalls:
    """Lists, reads and deletes this node's kept shards."""

    def __init__(self, catalog: ShardCatalog) -> None:
        self._catalog = catalog
        self.routes: list[Route] = [
            unary(methods.LIST_KEPT, self.list_kept),
            download(methods.READ_KEPT, self.read, may_pause=True),
            unary(methods.DISCARD_KEPT, self.discard),
        ]

    async def list_kept(self, request: Packet[KeptRequest]) -> Packet[KeptList]:
        if data_id := request.head.data_id:
            return self._listed(_of(data_id, self._catalog.local_names()))
        return self._listed(self._catalog.orphans())

    async def discard(self, request: Packet[KeptRequest]) -> Packet[KeptList]:
        data_id = request.head.data_id
        listed = self._listed(_of(data_id, self._catalog.orphans()))
        await work.uncancellable(self._catalog.discard_orphans(data_id))
        return listed

    def _listed(self, named: Iterable[tuple[str, Resource]]) -> Packet[KeptList]:
        # A protected shard may have two names, of which only one has the count.
        shards: dict[Resource, ShardName] = {}
        for name, resource in named:
            shards[resource] = max(shard_named(name), shards.get(resource, ShardName("", 0, 0)))
        listed, node = KeptList(), self._catalog.node_id
        for resource, place in shards.items():
            listed.shards.add(node=node, description=_describe(resource), **place._asdict())
        return Packet(listed)

    async def read(self, request: Packet[ReadKeptRequest]) -> Responses[ScanResponse]:
        uid = request.head.uid
        shard = next((it for _, it in self._catalog.local_names() if it.uid == uid), None)
        if shard is None:
            problem = f"the node {self._catalog.node_id} has no shard with the uid {quoted(uid)}"
            raise NotFoundError(problem, Reason.RESOURCE_NOT_FOUND)
        if shard.contents is None:
            shard.check_usable()
        spec, own = spec_from_message(request.head.spec), shard.spec
        added = spec.fields[len(own.fields) :]
        if spec.fields[: len(own.fields)] != own.fields or not all(map(spec.may_be_null, added)):
            raise InvalidArgumentError(f"the shard is of a {own}", Reason.SPEC_MISMATCH)
        with shard.held():
            if own.kind is Kind.MAP:
                async with shard.write_lock:
                    entries = shard.contents_as(MapContents).copy()
                for part in await work.in_thread(partial(encoded_parts, entries)):
                    yield Packet(ScanResponse(size=entries.size), values=part)
                return
            has_keys, width = own.kind is Kind.TABLE, len(own.stored_fields)
            async with (
                verifying(shard),
                scanning(shard, own, at_one_instant=True, with_state=True) as scan,
                aclosing(scan_in_parts(shard, scan, large=True)) as parts,
            ):
                progress = progress_to_message(scan.progress)
                async for arrays in parts:
                    nulls = [field.zeros((len(arrays[0]),)) for field in added]
                    yield Packet(
                        ScanResponse(size=scan.size, progress=progress),
                        keys=arrays[:has_keys],
                        values=arrays[has_keys:width] + nulls,
                        state=arrays[width:],
                    )
                    progress.ClearField("waiting")


def _describe(shard: Resource) -> Description:
    """Describes a replica, even one that serves no calls."""
    return Description(
        container=shard.container,
        uid=shard.uid,
        spec=spec_to_message(shard.spec),
        size=shard.contents.size if shard.contents else 0,
        damage=str(shard.unusable) if isinstance(shard.unusable, DataLossError) else "",
        last_write=shard.last_write if shard.spec.mutable else 0,
        progress=progress_to_message(shard.progress),
    )


def _of(data_id: str, named: Iterable[tuple[str, Resource]]) -> list[tuple[str, Resource]]:
    return [(name, resource) for name, resource in named if shard_named(name).data_id == data_id]
