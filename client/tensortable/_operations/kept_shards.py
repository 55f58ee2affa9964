"""Putting a resource together from the shards that the nodes kept when etcd was restored."""

from __future__ import annotations

from collections.abc import Iterator

from tensortable._operations.backups import Begin
from tensortable._transport.calls import Call
from tensortable._transport.scans import head_and_parts
from tensortable_core.arrays import Array
from tensortable_core.dumps import Dump
from tensortable_core.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    Reason,
    quoted,
)
from tensortable_core.proto.kept_shards_pb2 import KeptList, KeptRequest, KeptShard, ReadKeptRequest
from tensortable_core.proto.rows_pb2 import ScanResponse
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.settings import progress_from_message
from tensortable_core.wire.specs import spec_from_message


def open_kept(begin: Begin, data_id: str, count: int) -> Dump:
    """The resource that had `count` shards. Those that the catalog still places are used too."""
    listed = begin().ask(methods.LIST_KEPT, KeptRequest(data_id=data_id)).head
    if not (data_id and listed.shards):
        problem = f"no node that is up has a shard of {quoted(data_id)}"
        raise NotFoundError(problem, Reason.RESOURCE_NOT_FOUND)
    if (recorded := max(shard.shard_count for shard in listed.shards)) not in (0, count):
        problem = f"it had {recorded} shard(s), and not {count}"
        raise InvalidArgumentError(problem, Reason.BAD_ARGUMENT)
    if (last := max(shard.number for shard in listed.shards)) >= count:
        problem = f"the nodes have its shard {last}, so it had more shards than {count}"
        raise InvalidArgumentError(problem, Reason.BAD_ARGUMENT)
    shards = [_best_replica(listed, number) for number in range(count)]
    # A shard takes on new fields, or a new initializer, only at its next call.
    described = (shard.description for shard in shards)
    spec = max(described, key=lambda it: (len(it.spec.fields), it.last_write)).spec
    requests = [
        Packet(ReadKeptRequest(node=shard.node, uid=shard.description.uid, spec=spec))
        for shard in shards
    ]

    def read() -> tuple[ScanResponse, Iterator[list[Array]]]:
        return head_and_parts(begin().call(Call(methods.READ_KEPT, requests.copy, None, True)))

    head, first_reading = read()
    unread = [first_reading]
    return Dump(
        spec_from_message(spec),
        head.size,
        progress_from_message(head.progress),
        lambda: unread.pop() if unread else read()[1],
    )


def _best_replica(listed: KeptList, number: int) -> KeptShard:
    """The sound replica of a shard that was written last."""
    replicas = [shard for shard in listed.shards if shard.number == number]
    if sound := [shard for shard in replicas if not shard.description.damage]:
        return max(sound, key=lambda it: (it.description.last_write, it.description.progress.steps))
    if replicas:
        node, damage = replicas[0].node, replicas[0].description.damage
        raise DataLossError(f"shard {number}, on the node {node}: {damage}", Reason.DAMAGED)
    down = f"; these are down: {', '.join(listed.unasked_nodes)}" if listed.unasked_nodes else ""
    raise NotFoundError(f"no node that is up has shard {number}{down}", Reason.RESOURCE_NOT_FOUND)
