"""The interceptor of a node's calls to shards: it waits for the catalog, and checks the keys."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from tensortable_core.arrays import Array, dtype_of, flatten, row_spans, show_element
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.limits import MIB
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_core.proto.loads_pb2 import CommitLoadRequest
from tensortable_core.proto.resource_pb2 import KIND_TABLE, Destination, Ref, Shard
from tensortable_core.proto.rows_pb2 import CopyRequest
from tensortable_core.proto.tables_pb2 import FindRequest, IdRange
from tensortable_core.sharding import shards_of_keys
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_server import work
from tensortable_server.cluster.etcd_catalog import EtcdCatalog
from tensortable_server.cluster.name_lease import NameLease
from tensortable_server.cluster.shards import ShardCatalog

# A shard's number, the count of shards, and keys that were sent to it.
_Sent = tuple[int, int, Array]


@dataclass(frozen=True)
class ShardInterceptor:
    """Prepares a request for a handler that knows nothing of shards."""

    etcd_catalog: EtcdCatalog
    name_lease: NameLease
    catalog: ShardCatalog

    async def __call__(
        self, method: Method[Any, Any], first: Packet[Any], request: Packet[Any]
    ) -> None:
        steps = request.children.get("steps")
        # Only the first message of an upload names its shard.
        named = [(step, step.head) for step in steps] if steps else [(request, first.head)]
        targets = [_targets_in(head) for _, head in named]
        if request is first:
            version, needs_lease = 0, False
            for target in chain.from_iterable(targets):
                shard = target.shard
                version = max(version, shard.version)
                needs_lease = needs_lease or (shard.name_version and not target.HasField("pin"))
            # The client may have heard of a change before this node has.
            await self.etcd_catalog.wait_for(version)
            if needs_lease:
                await self.name_lease.wait_until_held()
            for target in chain.from_iterable(targets):
                await self.catalog.catch_up_on_fields(target.shard)
        sent: list[_Sent] = []
        for (part, _), its_targets in zip(named, targets, strict=True):
            sent += self._keys_sent(part, its_targets)
        if sent:
            await work.run(sum(keys.nbytes for _, _, keys in sent), partial(_check_keys, sent))

    def _keys_sent(self, request: Packet[Any], targets: list[Any]) -> Iterator[_Sent]:
        """Yields a request's table keys, and fills in where a find's OOV buckets start."""
        head, records = request.head, self.etcd_catalog.view.resources
        # A handler refuses a shard that the view does not have.
        known = [(it.shard, record) for it in targets if (record := records.get(it.shard.uid))]
        if isinstance(head, CopyRequest | CommitLoadRequest):
            _check_copy(known)
        for shard, record in known:
            if isinstance(head, FindRequest) and head.oov_buckets and not head.oov_range.count:
                # Calls may share a head, so it is copied.
                request.head = deepcopy(head)
                request.head.oov_range.CopyFrom(IdRange(start=record.size, count=head.oov_buckets))
            if record.shard_count > 1 and record.spec.kind == KIND_TABLE:
                for keys in request.repeated("keys"):
                    if dtype_of(keys).number == record.spec.key_dtype:
                        yield shard.number, record.shard_count, flatten(keys)


def _targets_in(head: Any) -> list[Any]:
    """Returns a request's Refs and Destinations."""
    return [value for _, value in head.ListFields() if isinstance(value, (Ref, Destination))]


def _check_copy(known: list[tuple[Shard, ResourceRecord]]) -> None:
    if len({(shard.number, record.shard_count) for shard, record in known}) > 1:
        raise InvalidArgumentError(
            "a shard can be copied only to the shard of the same number, among as many shards",
            Reason.WRONG_SHARD,
        )


def _check_keys(sent: list[_Sent]) -> None:
    """Refuses a key that belongs to another shard."""
    for number, count, keys in sent:
        for span in row_spans([keys], MIB):
            owners = shards_of_keys(keys[span], count)
            if len(foreign := (owners != number).nonzero()[0]):
                raise InvalidArgumentError(
                    f"the key {show_element(keys[span], int(foreign[0]))} belongs to shard "
                    f"{owners[foreign[0]]} of {count}, and was sent to shard {number}",
                    Reason.WRONG_SHARD,
                )
