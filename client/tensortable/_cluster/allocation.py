"""The life of a new resource: placed under a pin, filled shard by shard, and then committed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.descriptions import summed
from tensortable._cluster.fan_out import Backoff, NodeCall
from tensortable._cluster.resolver import ShardMap
from tensortable._transport.calls import Call, OnlyResponse
from tensortable._transport.deadlines import Deadline
from tensortable._transport.pins import Pins
from tensortable_core.errors import NotFoundError, Reason, TensorTableError, error_from_status
from tensortable_core.proto.cluster_pb2 import AllocateRequest, CommitRequest, Layouts
from tensortable_core.proto.resource_pb2 import Description, Destination, Pin, Ref
from tensortable_core.sharding import Sharding
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_core.wire.specs import spec_to_message

# How long a node gets to make an empty shard, before the resource is placed without it.
_CREATE_TIMEOUT_SECONDS = 5.0

# Makes every replica of every shard, and gives the outcomes by shard.
Fill: TypeAlias = Callable[[ShardMap], list[list[NodeCall]]]


@dataclass
class Uncommitted:
    shard_map: ShardMap
    ref: Ref
    shards: list[list[Description]]
    is_committed: bool = False

    @property
    def size(self) -> int:
        return sum(replicas[0].size for replicas in self.shards)


class Allocator:
    def __init__(self, cluster: Cluster, pins: Pins) -> None:
        self.cluster = cluster
        self._pins = pins

    @contextlib.contextmanager
    def allocate(
        self,
        container: str,
        spec: Spec,
        sharding: Sharding,
        fill: Fill | None,
        deadline: Deadline,
        first_nodes: Sequence[str] = (),
    ) -> Iterator[Uncommitted]:
        """A resource with all its shards, which is freed afterwards unless it was committed.

        If a node fails meanwhile, it starts again on others. With `first_nodes`, it raises.
        """
        sharding.check(spec)
        request = AllocateRequest(
            spec=spec_to_message(spec),
            shard_count=sharding.shards,
            replica_count=sharding.replicas,
            without_rows=fill is None,
            first_nodes=first_nodes,
        )
        backoff, failure = Backoff(self.cluster.fan_out, deadline), None
        while True:
            with contextlib.ExitStack() as held:
                try:
                    new = held.enter_context(self._allocated(container, request, deadline))
                except TensorTableError as error:
                    if failure is None or error.reason != Reason.TOO_FEW_NODES:
                        raise
                    # Those that failed are needed after all.
                    backoff.wait_after(failure, is_exhausted=True)
                    request.ClearField("avoided_nodes")
                    continue
                outcomes = fill(new.shard_map) if fill else []
                failed = [node_call for each in outcomes for node_call in each if node_call.error]
                if not failed:
                    new.shards = [
                        [node_call.result.head for node_call in each] for each in outcomes
                    ]
                    yield new
                    return
            node_call = min(failed, key=lambda each: (each.is_unanswered, each.had_no_time))
            failure = node_call.error
            assert failure
            if first_nodes or not node_call.is_unanswered:
                raise failure
            backoff.wait_after(failure, is_exhausted=False)
            request.avoided_nodes.extend(each.node for each in failed if not each.had_no_time)

    @contextlib.contextmanager
    def _allocated(
        self, container: str, request: AllocateRequest, deadline: Deadline
    ) -> Iterator[Uncommitted]:
        def allocate(pins: list[Pin]) -> Layouts:
            request.destination.CopyFrom(Destination(container=container, pin=pins[0]))
            return self.cluster.resolver.ask(methods.ALLOCATE, request, deadline)

        answer, (owned,) = self._pins.with_new(1, allocate, deadline)
        ref = Ref(container=container, pin=owned.pin)
        new = Uncommitted(ShardMap(answer.layouts[0], Ref(), answer.version), ref, [])
        try:
            yield new
        finally:
            if new.is_committed:
                owned.is_ended = True
            else:
                self._pins.end(owned)

    def commit(
        self,
        new: Uncommitted,
        target: Destination | Ref,
        deadline: Deadline,
        *,
        replace: bool = False,
    ) -> tuple[ShardMap, Description | None]:
        """What the target now means and, if that is the new resource, its description."""
        nbytes = sum(replicas[0].nbytes for replicas in new.shards)
        request = CommitRequest(resource=new.ref, size=new.size, nbytes=nbytes, replace=replace)
        if isinstance(target, Ref):
            request.table.CopyFrom(ref := target)
        else:
            request.destination.CopyFrom(target)
            pin = target.pin if target.HasField("pin") else None
            ref = Ref(container=target.container, name=target.name, pin=pin)
        answer = self.cluster.resolver.ask(methods.COMMIT, request, deadline)
        new.is_committed = True
        (shard_map,) = self.cluster.resolver.remember(answer, [ref])
        is_ours = shard_map.description.uid == new.shard_map.description.uid or (
            bool(new.shards) and shard_map.layout.data_id == new.shard_map.layout.data_id
        )
        if not is_ours:
            return shard_map, None
        description = summed(shard_map, new.shards)
        description.refcount = 1
        return shard_map, description

    def occupant(self, destination: Destination, deadline: Deadline) -> ShardMap | None:
        """Returns the resource that has the name, once no node serves an earlier one under it."""
        if found := self._named(destination, deadline):
            self.cluster.resolver.confirm(found, deadline)
        return found

    def _named(self, destination: Destination, deadline: Deadline) -> ShardMap | None:
        if destination.HasField("pin"):
            return None
        ref = Ref(container=destination.container, name=destination.name)
        try:
            return self.cluster.resolver.resolve([ref], deadline, afresh=True)[0]
        except NotFoundError:
            return None

    @contextlib.contextmanager
    def sharding_for(
        self, destination: Destination, spec: Spec, deadline: Deadline, *, replace: bool
    ) -> Iterator[Sharding]:
        """Yields the counts that the caller gave, and for the others, those that the name has.

        If a count that the caller did not give fails the block, the error says where it came from.
        """
        found = self._named(destination, deadline)
        inherits = found and found.spec.kind is not Kind.MAP and (replace or found.spec == spec)
        sharding = sharding_of(destination, found.sharding if found and inherits else None)
        try:
            sharding.check(spec)
            yield sharding
        except TensorTableError as error:
            if sharding.replicas > 1 and (spec.mutable or error.reason == Reason.TOO_FEW_NODES):
                count = "replicas"
            elif error.reason == Reason.SHARDED:
                count = "shards"
            else:
                raise
            if not inherits or getattr(destination, count):
                raise
            message = (
                f"{error}. {count}={getattr(sharding, count)} is kept from the resource that has "
                f"the name; give `{count}` (--{count}) to change it"
            )
            raise error_from_status(error.code, message, error.reason) from None

    def on_each_shard(
        self,
        method: Method[Any, Any],
        make_request: Callable[[int, Destination], Packet[Any]],
        deadline: Deadline,
    ) -> Fill:
        """Fills a new resource of one replica with one call to each shard."""

        def node_call_for(shard_map: ShardMap, shard: int, node: str) -> NodeCall:
            container = shard_map.description.container
            destination = Destination(container=container, shard=shard_map.shard(shard, node))
            request = make_request(shard, destination)
            call: Call[Any] = Call(method, lambda: (request,), OnlyResponse)
            return self.cluster.node_call(shard_map, shard, node, call)

        def fill(shard_map: ShardMap) -> list[list[NodeCall]]:
            node_calls = [
                node_call_for(shard_map, at, node) for at, (node,) in enumerate(shard_map.shards)
            ]
            if method is methods.CREATE:
                for node_call in node_calls:
                    node_call.timeout = _CREATE_TIMEOUT_SECONDS
            self.cluster.fan_out.try_once(node_calls, deadline)
            return [[node_call] for node_call in node_calls]

        return fill


def sharding_of(destination: Destination, kept: Sharding | None = None) -> Sharding:
    """The counts that were asked for, and for the others, those of `kept`."""
    kept = kept or Sharding(destination.default_shards or 1)
    return Sharding(destination.shards or kept.shards, destination.replicas or kept.replicas)
