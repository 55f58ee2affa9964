"""New shards for a resource that exists. They take the old ones' place in one change.

Until then they are a private resource, so a client that dies leaves the old shards as they were.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from tensortable._cluster.allocation import Allocator
from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.feeds import feed_call
from tensortable._cluster.instants import Instant
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.step_counts import count_steps, new_instant, raise_steps
from tensortable._cluster.uploads import distribute
from tensortable._cluster.writes import write
from tensortable._transport.calls import Call, unary
from tensortable._transport.deadlines import Deadline
from tensortable_core.arrays import Array
from tensortable_core.dtypes import DType
from tensortable_core.errors import Reason, TensorTableError
from tensortable_core.fields import Field
from tensortable_core.limits import MAX_WRITER_BYTES, MIB
from tensortable_core.proto.changes_pb2 import ChangesRequest, ChangesResponse, Cursor
from tensortable_core.proto.resharding_pb2 import (
    FenceRequest,
    Handover,
    SwapRequest,
    TransferRequest,
)
from tensortable_core.proto.resource_pb2 import Destination, Pin, Ref, WriteId
from tensortable_core.proto.training_pb2 import Progress, Settings
from tensortable_core.sharding import Sharding
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_core.wire.settings import settings_from_message
from tensortable_core.wire.write_ids import writer_hash

# One for each old shard.
Responses: TypeAlias = list[Packet[ChangesResponse]]

_ROUND_BYTES = 16 * MIB
_LIFT_SECONDS = 2.0
_OVERTAKEN = "another call gave it new shards"


class OutdatedError(Exception):
    """The resource has changed in a way that its new shards cannot follow, as its text says."""


class Successor:
    """The new shards of one resource."""

    def __init__(self, cluster: Cluster, old: ShardMap, ref: Ref, deadline: Deadline) -> None:
        self.cluster, self.old, self.ref, self.deadline = cluster, old, ref, deadline

    def write(self, method: Method[Any, Any], request: Packet[Any]) -> None:
        method.ref_in(request.head).CopyFrom(self.ref)
        self.deadline.renew()
        write(self.cluster, unary(method, request, stepwise=True), self.deadline)

    def read_old(
        self, cursors: Sequence[Cursor | None], fenced: ShardMap | None = None
    ) -> Responses:
        """The next changes of each old shard. With no cursor, it gives only where they end."""
        method = methods.READ_FENCED if fenced else methods.NEXT_CHANGES
        most = max(_ROUND_BYTES // len(cursors), MIB)

        def job(attempt: Attempt) -> Responses:
            (found,) = attempt.found
            if found.generation != (fenced or self.old).generation:
                raise OutdatedError(_OVERTAKEN)
            node_calls = []
            for shard, cursor in enumerate(cursors):
                request = ChangesRequest(cursor=cursor, latest_only=cursor is None, max_bytes=most)
                request.with_state = request.accepts_packed = True
                call = feed_call(method, request)
                node = attempt.choose(found, shard)
                node_calls.append(self.cluster.shard_call(found, shard, node, call, None))
            return attempt.run(node_calls)

        self.deadline.renew()
        return self.cluster.read_at([fenced or self.old], self.deadline, job)

    def take_over(
        self,
        settings: Settings,
        read_rest: Callable[[ShardMap], Responses],
        *,
        is_a_copy: bool,
        write_id: WriteId | None = None,
    ) -> bool:
        """Fences the old shards and swaps them for the new. If it says False, try again.

        `read_rest` reads the fenced shards to their ends, and gives their last responses.
        `is_a_copy` says that the new shards have the rows of the old ones.
        """
        try:
            with self._fenced(has_steps=settings.HasField("optimizer")) as fenced:
                if is_a_copy and fenced.generation != self.old.generation:
                    raise OutdatedError(_OVERTAKEN)
                epochs = [each.epoch for each in fenced.layout.shards]
                ends = [each.head for each in read_rest(fenced)]
                if any(end.progress.settings != settings for end in ends):
                    raise OutdatedError("its settings changed")
                self._transfer_progress([end.progress for end in ends], is_a_copy)
                self.swap(fenced, ends, epochs, write_id)
        except TensorTableError as error:
            if error.reason not in (Reason.LAYOUT_CHANGED, Reason.INSTANT_ENDED):
                raise
            return False
        return True

    @contextlib.contextmanager
    def _fenced(self, *, has_steps: bool) -> Iterator[ShardMap]:
        """The old shards' layout, by which only this caller can reach them during the block."""
        cluster, deadline, instant = self.cluster, self.deadline, None
        deadline.renew()
        if has_steps and len(self.old.shards) > 1:
            # A new shard has rows of several old ones, so a step should be on all or on none.
            instant = cluster.read_at([self.old], deadline, _between_steps)
        answer = cluster.resolver.ask(
            methods.FENCE, FenceRequest(resource=self.old.by_uid), deadline
        )
        fenced = ShardMap(answer.layouts[0], Ref(), answer.version)
        fenced.fence = fenced.layout.version = answer.version
        try:
            if (len(fenced.shards), fenced.spec) != (len(self.old.shards), self.old.spec):
                raise OutdatedError("it got new fields, shards or a new initializer")
            if instant:
                # Only a fenced read shuts out the steps that the pause is holding.
                self.read_old([None] * len(fenced.shards), fenced)
                cluster.read_at([fenced], deadline, partial(_end_pause, instant))
            yield fenced
        finally:
            if fenced.fence:
                lift = FenceRequest(resource=self.old.by_uid, lift=fenced.fence)
                # If this fails, the nodes lift it by themselves.
                with contextlib.suppress(TensorTableError):
                    cluster.resolver.ask(methods.FENCE, lift, Deadline(_LIFT_SECONDS))

    def _transfer_progress(self, shards: Sequence[Progress], keeps_waiting: bool) -> None:
        whole = Progress(
            steps=max(each.steps for each in shards),
            rounded_adds=max(each.rounded_adds for each in shards),
            waiting=b"".join(each.waiting for each in shards if keeps_waiting),
        )
        if whole.ByteSize():
            spec = self.old.spec
            state = spec.state_fields(settings_from_message(shards[0].settings))
            fields = (key_column_of(self.old), *spec.fields, *state)
            self.transfer([field.zeros((0,)) for field in fields], whole)

    def transfer(self, arrays: Sequence[Array], progress: Progress | None = None) -> None:
        """Stores keys with their values and their state."""
        keys, *rest = arrays
        width, head = len(self.old.spec.fields), TransferRequest(progress=progress)
        self.write(
            methods.TRANSFER, Packet(head, keys=keys, values=rest[:width], state=rest[width:])
        )

    def swap(
        self,
        old: ShardMap,
        ends: Sequence[ChangesResponse] = (),
        epochs: Sequence[int] = (),
        write_id: WriteId | None = None,
    ) -> None:
        handover = Handover(generation=old.generation)
        for end in ends:
            handover.shards.add(
                writers=[writer_hash(each.writer) for each in end.receipts],
                sequences=[each.sequence for each in end.receipts],
                # A batch's reply is not needed, and only a batch has so long a writer.
                replies={
                    writer_hash(each.writer): each.reply
                    for each in end.receipts
                    if each.reply and len(each.writer) <= MAX_WRITER_BYTES
                },
            )
        request = SwapRequest(
            resource=old.by_uid,
            successor=self.ref,
            fence=old.fence,
            handover=handover,
            epochs=epochs,
        )
        answer = self.cluster.resolver.ask(methods.SWAP, request, self.deadline, write_id=write_id)
        # An earlier attempt at a forwarded call may have made the swap, which leaves this fence.
        if answer.version > old.fence:
            old.fence = 0


def key_column_of(shard_map: ShardMap) -> Field:
    spec = shard_map.spec
    return spec.stored_fields[0] if spec.kind is Kind.TABLE else Field("", DType.INT64)


def _between_steps(attempt: Attempt) -> Instant:
    instant = new_instant(attempt)
    instant.pause()
    count_steps(instant)
    return instant


def _end_pause(paused: Instant, attempt: Attempt) -> None:
    """Raises INSTANT_ENDED unless the pause has lasted until each node knew of the fence."""
    raise_steps(Instant(attempt, next(iter(paused.requests.values()))))


@contextlib.contextmanager
def successor_of(
    cluster: Cluster, old: ShardMap, shards: int, rows: Call[Any], deadline: Deadline
) -> Iterator[Successor]:
    """Makes shards of these rows, with all their replicas. Afterwards it frees the unused ones."""
    cluster = cluster.without_write_id()
    allocator = Allocator(cluster, deadline, is_successor=True)
    container = old.description.container
    fill = partial(distribute, cluster, upload=rows, deadline=deadline)
    sharding = Sharding(shards, old.sharding.replicas)

    def make(pins: list[Pin]) -> object:
        return allocator.make(
            Destination(container=container, pin=pins[0]), old.spec, sharding, fill
        )

    _, (owned,) = cluster.pins.with_new(1, make, deadline)
    try:
        yield Successor(cluster, old, Ref(container=container, pin=owned.pin), deadline)
    finally:
        cluster.pins.end(owned)
