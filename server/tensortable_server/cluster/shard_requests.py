"""The interceptor of a node's calls to shards: it waits for the catalog, and checks the keys."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from tensortable_core.arrays import Array, dtype_of, flatten, row_spans, show_element
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.limits import MIB
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_core.proto.instants_pb2 import InstantRequest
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
_Target = tuple[Ref | Destination, Shard]


@dataclass(frozen=True)
class ShardInterceptor:
    """Prepares a request for a handler that knows nothing of shards."""

    etcd_catalog: EtcdCatalog
    name_lease: NameLease
    catalog: ShardCatalog

    async def __call__(
        self, method: Method[Any, Any], first: Packet[Any], request: Packet[Any]
    ) -> None:
        # Only the first message of an upload names its shard.
        named = [(request, _targets_in(first.head))]
        if steps := request.children.get("steps"):
            named = [(step, _targets_in(step.head)) for step in steps]
        if request is first:
            await self._catch_up([target for _, targets in named for target in targets])
        sent: list[_Sent] = []
        for part, targets in named:
            sent += self._keys_sent(part, targets)
        if sent:
            await work.run(sum([keys.nbytes for _, _, keys in sent]), partial(_check_keys, sent))

    async def _catch_up(self, targets: list[_Target]) -> None:
        """Waits for any change that the client has heard of before this node."""
        version, needs_lease = 0, False
        for target, shard in targets:
            version = max(version, shard.version)
            needs_lease = needs_lease or bool(shard.name_version and not target.HasField("pin"))
        await self.etcd_catalog.wait_for(version)
        if needs_lease:
            await self.name_lease.wait_until_held()
        for _, shard in targets:
            await self.catalog.catch_up_on_spec(shard)

    def _keys_sent(self, request: Packet[Any], targets: list[_Target]) -> list[_Sent]:
        """Returns a request's table keys, and fills in where a find's OOV buckets start."""
        head, records, sent = request.head, self.etcd_catalog.view.resources, []
        # A handler refuses a shard that the view does not have.
        known = [(shard, record) for _, shard in targets if (record := records.get(shard.uid))]
        if len(known) > 1 and isinstance(head, CopyRequest | CommitLoadRequest):
            _check_copy(known)
        for shard, record in known:
            if type(head) is FindRequest and head.oov_buckets and not head.oov_range.count:
                # Calls may share a head, so it is copied.
                request.head = deepcopy(head)
                request.head.oov_range.CopyFrom(IdRange(start=record.size, count=head.oov_buckets))
            if (count := record.shard_count) > 1 and (spec := record.spec).kind == KIND_TABLE:
                for keys in request.repeated("keys"):
                    if dtype_of(keys).number == spec.key_dtype:
                        sent.append((shard.number, count, flatten(keys)))
        return sent


def lacks_a_shard(request: Packet[Any]) -> bool:
    """Whether a request, or else its first step, is about a resource and names no shard of it."""
    if steps := request.children.get("steps"):
        request = steps[0]
    for _, shard in (targets := _targets_in(request.head)):
        if shard.uid:
            return False
    # An empty batch or instant needs no shard.
    return bool(targets) or (steps is None and type(request.head) is not InstantRequest)


def _targets_in(head: Any) -> list[_Target]:
    """Returns a request's Refs and Destinations, each with its shard."""
    request_type: Any = type(head)
    if request_type is InstantRequest:
        return [(ref, ref.shard) for ref in head.resources]
    names = _target_fields(request_type)
    return [(it := getattr(head, name), it.shard) for name in names if head.HasField(name)]


@cache
def _target_fields(request_type: Any) -> list[str]:
    empty = request_type()
    names = request_type.DESCRIPTOR.fields_by_name
    return [name for name in names if isinstance(getattr(empty, name), Ref | Destination)]


def _check_copy(known: list[tuple[Shard, ResourceRecord]]) -> None:
    if len({(shard.number, record.shard_count) for shard, record in known}) > 1:
        raise InvalidArgumentError(
            "a shard can be copied only to the shard of the same number, among as many shards",
            Reason.WRONG_SHARD,
        )


def _check_keys(sent: list[_Sent]) -> None:
    """Refuses a key that belongs to another shard."""
    for number, count, keys in sent:
        runs = [keys] if keys.nbytes <= MIB else (keys[span] for span in row_spans([keys], MIB))
        for run in runs:
            owners = shards_of_keys(run, count)
            if len(foreign := (owners != number).nonzero()[0]):
                raise InvalidArgumentError(
                    f"the key {show_element(run, int(foreign[0]))} belongs to shard "
                    f"{owners[foreign[0]]} of {count}, and was sent to shard {number}",
                    Reason.WRONG_SHARD,
                )
