"""Writes of rows. Each shard takes its own part, atomically and once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tensortable._cluster.deliveries import Delivery, deliver
from tensortable._cluster.directory import Located
from tensortable._cluster.errands import Errand
from tensortable._cluster.reach import Cluster
from tensortable._cluster.splitting import shares_of
from tensortable._plans.call import Call, OnlyResponse, result_of
from tensortable._transport.retries import Deadline
from tensortable_core.errors import TensorTableError
from tensortable_core.kernels.deltas import Deltas, check_finite
from tensortable_core.kernels.words import take_rows
from tensortable_core.proto.resource_pb2 import Done, Ref
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_core.wire.training import settings_from_message


def write(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Any:
    method = call.method
    first = next(iter(call.requests()))

    def prepare(found: list[Located]) -> Callable[[], Any]:
        (located,) = found
        try:
            located.spec.check_mutable()
            parts = None if len(located.shards) == 1 else parts_of(located, method, first)
        except TensorTableError as error:
            raise error.about(located.label) from None

        def send() -> Any:
            if parts is None:
                return deliver(cluster, [_whole(cluster, located, call)], deadline)[0].result
            deliver(cluster, [_part(cluster, located, call, *part) for part in parts], deadline)
            return result_of(call, [Packet(Done())])

        return send

    return cluster.write([method.ref_in(first.head)], deadline, prepare)


def _whole(cluster: Cluster, located: Located, call: Call[Any]) -> Delivery:
    (node,), aimed = located.shards[0], Ref()
    located.aim(aimed, 0, node, 0)

    def requests() -> Iterator[Packet[Any]]:
        for request in call.requests():
            copy = request.with_new_head()
            call.method.ref_in(copy.head).CopyFrom(aimed)
            yield copy

    errand = cluster.errand(located, 0, node, replace(call, requests=requests, is_bound=True))
    return Delivery(errand, [located], by_uid=list)


def _part(
    cluster: Cluster, located: Located, call: Call[Any], shard: int, part: Packet[Any]
) -> Delivery:
    def errand(version: int | None) -> Errand:
        (node,), request = located.shards[shard], part.with_new_head()
        located.aim(call.method.ref_in(request.head), shard, node, version)
        shard_call: Call[Any] = Call(
            call.method, lambda: (request,), OnlyResponse, call.stepwise, is_bound=True
        )
        return cluster.errand(located, shard, node, shard_call)

    return Delivery(errand(0), [located], by_uid=lambda: [errand(None)])


def parts_of(
    located: Located, method: Method[Any, Any], request: Packet[Any]
) -> list[tuple[int, Packet[Any]]]:
    """Each shard's request. What can be known to be wrong is refused before any is sent."""
    if method is methods.ASSIGN:
        located.spread.check_is_whole("assign", "load or copy a new one, and publish that")
    if len(located.shards) == 1:
        return [(0, request)]
    if method is methods.CONFIGURE:
        located.spread.check_settings(settings_from_message(request.head.settings))
        return [(shard, request) for shard in range(len(located.shards))]
    key_field = "ids" if method is methods.UPDATE else "keys"
    keys = request.required(key_field)
    for what in ("deltas", "gradients"):
        rows = request.optional(what)
        if rows is not None and not isinstance(rows, Strings):
            check_finite(Deltas(keys, rows), what)
    parts = []
    # A step is one of the whole resource, so that every shard counts the same number.
    for share in shares_of(located, keys, for_all=method is methods.APPLY_GRADIENTS):
        arrays = {
            name: [share.keys]
            if name == key_field
            else [take_rows(a, share.positions) for a in given]
            for name, given in request.arrays.items()
        }
        parts.append((share.shard, Packet(request.head, **arrays)))
    return parts
