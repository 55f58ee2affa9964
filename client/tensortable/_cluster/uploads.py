"""Deals one pass over an upload's rows out to every replica of every shard."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.failover import LostNodeWatch
from tensortable._cluster.fan_out import NodeCall
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.splitting import ShardKeys, keep_own_progress, split_keys
from tensortable._transport.calls import Call, only_response
from tensortable._transport.deadlines import Deadline, DeferredInterrupt
from tensortable._transport.forks import gate
from tensortable._transport.pool import Exchange
from tensortable._transport.retries import TunnelError
from tensortable._transport.tunnel import BYTES_PER_FINAL_STEP
from tensortable_core.arrays import show_element
from tensortable_core.errors import Reason, TensorTableError
from tensortable_core.sharding import check_shares
from tensortable_core.shared_errors import conflicting_values, duplicate_key
from tensortable_core.wire.codec import Packet, encode
from tensortable_core.wire.frames import to_frames
from tensortable_core.wire.methods import RESTORE, Method


class CannotRepeatError(Exception):
    """An upload's requests come from a stream, and have been read once already."""


class _Stream:
    """The upload to one replica of one shard."""

    def __init__(
        self, cluster: Cluster, shard_map: ShardMap, shard: int, node: str, method: Method[Any, Any]
    ) -> None:
        call: Call[Any] = Call(method, tuple, only_response, stepwise=True)
        self.shard, self.node_call = shard, cluster.node_call(shard_map, shard, node, call)
        tunnels = cluster.fan_out.tunnels
        self.exchange = Exchange(tunnels, tunnels.take(self.node_call.address, call), call)
        self._fan_out, self._shard_map, self._node = cluster.fan_out, shard_map, node
        self._method = method.path
        # Only a restore changes a shard that exists, so only its retry could undo later writes.
        self._write_id = cluster.write_id_for(shard_map, shard) if method is RESTORE else None
        self.nbytes = 0

    def send(self, request: Packet[Any], deadline: Deadline) -> bool:
        """Sends the next request, and returns whether the node wants more."""
        assert self.exchange.tunnel
        request, method, self._method = request.with_new_head(), self._method, ""
        if (called := self.node_call.call.method).ref_fields:
            self._shard_map.address(called.ref_in(request.head), self.shard, self._node, None)
        else:
            request.head.destination.CopyFrom(self._shard_map.destination(self.shard, self._node))
            request.head.replace = False
        if self._write_id:
            request.head.write_id.CopyFrom(self._write_id)
            # The shard would remember its refusal of an outdated one.
            request.head.resource.spec_id = 0
        if hasattr(request.head, "progress") and request.head.HasField("progress"):
            keep_own_progress(request.head.progress, self.shard, len(self._shard_map.shards))
        self.nbytes += sum(array.nbytes for arrays in request.arrays.values() for array in arrays)
        frames = to_frames(encode(request), last=request.head.commit, method=method)
        return self.exchange.tunnel.send(frames, deadline, stepwise=True)

    def fail(self, error: TunnelError | TensorTableError, deadline: Deadline) -> None:
        if isinstance(deadline, LostNodeWatch) and deadline.lost:
            # The loss of another node may have cut this stream short.
            self.node_call.had_no_time = self._node not in deadline.lost
        self._fan_out.fail(self.node_call, error, deadline)


def distribute(
    cluster: Cluster,
    shard_map: ShardMap,
    upload: Call[Any],
    deadline: Deadline,
    nodes: list[list[str]] | None = None,
) -> list[list[NodeCall]]:
    """Uploads to each shard's replicas, or to these nodes, until the first refusal."""
    with gate, DeferredInterrupt(deadline), ExitStack() as exchanges:
        if nodes is None and shard_map.may_fail_over:
            deadline = exchanges.enter_context(
                LostNodeWatch(cluster.resolver, [shard_map], deadline)
            )
        streams = []
        for shard, replicas in enumerate(nodes or shard_map.shards):
            for node in replicas:
                streams.append(_Stream(cluster, shard_map, shard, node, upload.method))
                exchanges.callback(streams[-1].exchange.close)
        stopped = _send_all(shard_map, upload, streams, deadline)
        for stream in [stopped] if stopped else streams:
            node_call = stream.node_call
            deadline.renew(1 + stream.nbytes // BYTES_PER_FINAL_STEP)
            try:
                if node_call.error is None and node_call.result is None:
                    node_call.result = stream.exchange.receive(deadline)
            except (TunnelError, TensorTableError) as error:
                stream.fail(error, deadline)
    deadline.renew()
    if len(shard_map.shards) > 1:
        try:
            _recount_positions(shard_map, upload, streams)
        except CannotRepeatError:
            _qualify_positions(streams)
    return [[it.node_call for it in streams if it.shard == n] for n in range(len(shard_map.shards))]


def _send_all(
    shard_map: ShardMap, upload: Call[Any], streams: list[_Stream], deadline: Deadline
) -> _Stream | None:
    """Sends every request, and returns the stream that broke or was refused, if one was."""
    max_rows, sizes = 0, np.zeros(len(shard_map.shards), np.int64)
    for request, shares in _with_shares(shard_map, upload):
        if hasattr(request.head, "progress"):
            max_rows = max_rows or request.head.progress.settings.max_rows
        # Rows with their state come from a table, and must not be lost to other shares than its.
        if max_rows and request.repeated("state"):
            for share in shares:
                sizes[share.shard] += len(share.positions)
        if max_rows and request.head.commit:
            check_shares(max_rows, sizes)
        parts = [share.part_of(request, "keys") for share in shares]
        for stream in streams:
            deadline.renew()
            node_call, part = stream.node_call, parts[stream.shard] if parts else request
            try:
                # An early answer is a refusal, or the reply to an earlier attempt.
                if node_call.result is None and not stream.send(part, deadline):
                    node_call.result = stream.exchange.receive(deadline)
            except (TunnelError, TensorTableError) as error:
                stream.fail(error, deadline)
                return stream
    return None


def _with_shares(
    shard_map: ShardMap, upload: Call[Any]
) -> Iterator[tuple[Packet[Any], list[ShardKeys]]]:
    """Each request with its keys split, or with no shares if every shard gets it whole."""
    rows = 0
    for request in upload.requests():
        if len(shard_map.shards) == 1 or not request.arrays:
            yield request, []
        elif (keys := request.optional("keys")) is not None:
            yield request, split_keys(shard_map, keys, for_all=True)
        else:
            start, rows = rows, rows + len(request.required("rows"))
            yield request, split_keys(shard_map, np.arange(start, rows), for_all=True)


def _qualify_positions(streams: list[_Stream]) -> None:
    """Has each error about a repeated key say that its positions are among one shard's rows."""
    for stream in streams:
        if (error := stream.node_call.error) and error._positions:
            error._positions = ()
            error.about(f"among the rows of shard {stream.shard}")


def _recount_positions(shard_map: ShardMap, upload: Call[Any], streams: list[_Stream]) -> None:
    """Restates a shard's error about a repeated key with positions among all the rows."""
    errors = {it: it.node_call.error for it in streams if it.node_call.error}
    repeats = {it: error for it, error in errors.items() if len(error._positions) == 2}
    if not repeats:
        return
    wanted = {it.shard: error._positions for it, error in repeats.items()}
    found: dict[int, list[int]] = {shard: [] for shard in wanted}
    sent, start = [0] * len(shard_map.shards), 0
    for request, shares in _with_shares(shard_map, upload):
        done = []
        for shard, positions, keys in shares:
            for at in (position - sent[shard] for position in wanted.get(shard, ())):
                if 0 <= at < len(positions):
                    found[shard].append(start + int(positions[at]))
                    if len(found[shard]) == 2:
                        done.append((found[shard][1], found[shard][0], show_element(keys, at)))
            sent[shard] += len(positions)
        start += len(request.required("keys")) if shares else 0
        if done:
            second, first, key = min(done)
            for stream, error in repeats.items():
                is_duplicate = error.reason == Reason.DUPLICATE_KEY
                refuse = duplicate_key if is_duplicate else conflicting_values
                stream.node_call.error = refuse(key, first, second)
            return
