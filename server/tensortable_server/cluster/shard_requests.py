"""Checks that the keys of a request belong to the shard that it is sent to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from tensortable_core.arrays import Array, dtype_of, flatten, row_spans, show_element
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.limits import MIB
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_core.proto.resource_pb2 import KIND_TABLE, Destination, Ref, Shard
from tensortable_core.proto.rows_pb2 import CopyRequest
from tensortable_core.proto.tables_pb2 import FindRequest
from tensortable_core.sharding import shards_of_keys
from tensortable_core.wire.codec import Packet
from tensortable_server import work
from tensortable_server.calls.routes import Requests, Responses, Route
from tensortable_server.cluster.view import View

# A shard's number, the count of shards, and keys that were sent to it.
_Sent = tuple[int, int, Array]


def for_shards(route: Route, view: View) -> Route:
    """The route, for a node whose resources are shards."""

    async def serve(requests: Requests[Any]) -> Responses[Any]:
        async def checked() -> Responses[Any]:
            # Only the first message of an upload names its shard.
            first = None
            async for request in requests:
                first = first or Packet(request.head)
                if sent := list(_keys_sent(view, request, first)):
                    cost = sum(keys.nbytes for _, _, keys in sent)
                    await work.run(cost, partial(_check_keys, sent))
                yield request

        async with aclosing(checked()) as ready, aclosing(route.serve(ready)) as responses:
            async for response in responses:
                yield response

    def at_once(request: Packet[Any]) -> Packet[Any] | None:
        assert route.at_once
        _check_keys(list(_keys_sent(view, request, request)))
        return route.at_once(request)

    return replace(route, serve=serve, at_once=at_once if route.at_once else None)


def _keys_sent(view: View, request: Packet[Any], first: Packet[Any]) -> Iterator[_Sent]:
    """The table keys in a request or in its steps. It also completes a find's OOV buckets."""
    for children in request.children.values():
        for child in children:
            yield from _keys_sent(view, child, child)
    head = first.head
    shards = [it.shard for _, it in head.ListFields() if isinstance(it, Ref | Destination)]
    # A handler refuses a shard that the view does not have.
    known = [(it, view.resources[it.uid]) for it in shards if it.uid in view.resources]
    if isinstance(head, CopyRequest):
        _check_copy(known)
    for shard, record in known:
        if isinstance(head, FindRequest) and head.oov_buckets and not head.HasField("oov_start"):
            head.oov_start = record.size
        if record.shard_count > 1 and record.spec.kind == KIND_TABLE:
            for keys in request.repeated("keys"):
                if dtype_of(keys).number == record.spec.key_dtype:
                    yield shard.number, record.shard_count, flatten(keys)


def _check_copy(known: list[tuple[Shard, ResourceRecord]]) -> None:
    if len({(shard.number, record.shard_count) for shard, record in known}) > 1:
        raise InvalidArgumentError(
            "a shard can be copied only to the shard of the same number, among as many shards",
            Reason.WRONG_SHARD,
        )


def _check_keys(sent: list[_Sent]) -> None:
    for number, count, keys in sent:
        for span in row_spans([keys], MIB):
            owners = shards_of_keys(keys[span], count)
            if len(foreign := (owners != number).nonzero()[0]):
                raise InvalidArgumentError(
                    f"the key {show_element(keys[span], int(foreign[0]))} belongs to shard "
                    f"{owners[foreign[0]]} of {count}, and was sent to shard {number}",
                    Reason.WRONG_SHARD,
                )
