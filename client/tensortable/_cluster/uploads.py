"""Deals one pass over an upload's rows out to every replica of every shard."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensortable._cluster.directory import Located
from tensortable._cluster.errands import Errand
from tensortable._cluster.reach import Cluster
from tensortable._cluster.splitting import Share, shares_of
from tensortable._plans.call import Call, OnlyResponse
from tensortable._transport.exchange import Exchange
from tensortable._transport.forks import gate
from tensortable._transport.interrupts import DeferredInterrupt
from tensortable._transport.link import BYTES_PER_FINAL_STEP
from tensortable._transport.retries import Attempts, Deadline, LinkError
from tensortable_core.arrays import show_element
from tensortable_core.conflicts import conflicting_values, duplicate_key
from tensortable_core.errors import Reason, TensorTableError
from tensortable_core.kernels.words import take_rows
from tensortable_core.proto.resource_pb2 import Destination
from tensortable_core.wire.codec import Packet, encode
from tensortable_core.wire.frames import to_frames
from tensortable_core.wire.methods import Method


@dataclass(frozen=True)
class Upload:
    method: Method[Any, Any]
    # The last has `commit`. A retry calls it again.
    requests: Callable[[], Iterable[Packet[Any]]]


class _Stream:
    def __init__(self, cluster: Cluster, located: Located, shard: int, node: str, upload: Upload):
        call: Call[Any] = Call(upload.method, tuple, OnlyResponse, stepwise=True)
        self.shard, self.errand = shard, cluster.errand(located, shard, node, call)
        self.exchange = Exchange(cluster.couriers.links, self.errand.address, call)
        container = located.description.container
        self._destination = Destination(container=container, shard=located.shard(shard, node))
        self._method = upload.method.path
        self.nbytes = 0

    def send(self, request: Packet[Any], deadline: Deadline) -> bool:
        """Whether the node wants more."""
        assert self.exchange.link
        request, method, self._method = request.with_new_head(), self._method, ""
        request.head.destination.CopyFrom(self._destination)
        request.head.replace = False
        self.nbytes += sum(array.nbytes for arrays in request.arrays.values() for array in arrays)
        frames = iter(to_frames(encode(request), last=request.head.commit, method=method))
        return self.exchange.link.send(frames, deadline, stepwise=True)


def deal(
    cluster: Cluster,
    located: Located,
    upload: Upload,
    deadline: Deadline,
    nodes: list[list[str]] | None = None,
) -> list[list[Errand]]:
    """The outcome at each shard's replicas, or at these nodes. It stops at the first refusal."""
    couriers = cluster.couriers
    with gate, DeferredInterrupt(deadline), ExitStack() as exchanges:
        streams = []
        for shard, replicas in enumerate(nodes or located.shards):
            for node in replicas:
                streams.append(_Stream(cluster, located, shard, node, upload))
                exchanges.callback(streams[-1].exchange.close)
        stopped = _send_all(cluster, located, upload, streams, deadline)
        for stream in [stopped] if stopped else streams:
            errand = stream.errand
            deadline.renew(1 + stream.nbytes // BYTES_PER_FINAL_STEP)
            try:
                if errand.error is None:
                    attempts = Attempts(errand.call, deadline, errand.address, wait=False)
                    errand.result = stream.exchange.receive(deadline, attempts)
            except (LinkError, TensorTableError) as error:
                couriers.fail(errand, error, deadline)
    deadline.renew()
    if len(located.shards) > 1:
        _recount_positions(located, upload, streams)
    return [[it.errand for it in streams if it.shard == n] for n in range(len(located.shards))]


def _send_all(
    cluster: Cluster, located: Located, upload: Upload, streams: list[_Stream], deadline: Deadline
) -> _Stream | None:
    """The stream that broke or was refused, if one was."""
    for request, shares in _with_shares(located, upload):
        parts = [_part(request, share) for share in shares] or [request] * len(located.shards)
        for stream in streams:
            deadline.renew()
            try:
                if not stream.send(parts[stream.shard], deadline):
                    return stream
            except (LinkError, TensorTableError) as error:
                cluster.couriers.fail(stream.errand, error, deadline)
                return stream
    return None


def _with_shares(located: Located, upload: Upload) -> Iterator[tuple[Packet[Any], list[Share]]]:
    """No shares for a request that every shard gets as it is."""
    rows = 0
    for request in upload.requests():
        if len(located.shards) == 1 or not request.arrays:
            yield request, []
        elif (keys := request.optional("keys")) is not None:
            yield request, shares_of(located, keys, for_all=True)
        else:
            start, rows = rows, rows + len(request.required("rows"))
            yield request, shares_of(located, np.arange(start, rows), for_all=True)


def _part(request: Packet[Any], share: Share) -> Packet[Any]:
    arrays = {
        name: [share.keys] if name == "keys" else [take_rows(a, share.positions) for a in given]
        for name, given in request.arrays.items()
    }
    return Packet(request.head, **arrays)


def _recount_positions(located: Located, upload: Upload, streams: list[_Stream]) -> None:
    """A shard places a repeated key among its own rows. Another pass places it among all."""
    repeats = [it for it in streams if it.errand.error and len(it.errand.error._positions) == 2]
    if not repeats:
        return
    wanted = {it.shard: it.errand.error._positions for it in repeats if it.errand.error}
    found: dict[int, list[int]] = {shard: [] for shard in wanted}
    dealt, start = [0] * len(located.shards), 0
    for request, shares in _with_shares(located, upload):
        done = []
        for shard, positions, keys in shares:
            for at in (position - dealt[shard] for position in wanted.get(shard, ())):
                if 0 <= at < len(positions):
                    found[shard].append(start + int(positions[at]))
                    if len(found[shard]) == 2:
                        done.append((found[shard][1], found[shard][0], show_element(keys, at)))
            dealt[shard] += len(positions)
        start += len(request.required("keys")) if shares else 0
        if done:
            second, first, key = min(done)
            for stream in repeats:
                assert stream.errand.error
                is_duplicate = stream.errand.error.reason == Reason.DUPLICATE_KEY
                refuse = duplicate_key if is_duplicate else conflicting_values
                stream.errand.error = refuse(key, first, second)
            return
