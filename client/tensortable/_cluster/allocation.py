"""The life of a new resource: placed under a pin, filled shard by shard, and then committed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

from tensortable._cluster.cluster import Cluster
from tensortable._cluster.descriptions import summed
from tensortable._cluster.fan_out import Backoff, NodeCall
from tensortable._cluster.resolver import ShardMap
from tensortable._transport.calls import Call, unary
from tensortable._transport.deadlines import Deadline
from tensortable._transport.pins import OwnedPin
from tensortable_core.errors import (
    NotFoundError,
    Reason,
    TensorTableError,
    UnavailableError,
    error_from_status,
)
from tensortable_core.proto.catalog_pb2 import DescribeRequest
from tensortable_core.proto.cluster_pb2 import AllocateRequest, CommitRequest, Layouts
from tensortable_core.proto.resource_pb2 import Description, Destination, Pin, Ref
from tensortable_core.proto.rows_pb2 import ConfigureRequest
from tensortable_core.proto.training_pb2 import Progress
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
    """A new resource that only its maker's pin holds, with each replica's description."""

    shard_map: ShardMap
    ref: Ref
    shards: list[list[Description]]
    is_committed: bool = False
    # The nodes that went down before their shards had been copied to the followers.
    lost: Sequence[str] = ()

    @property
    def size(self) -> int:
        return sum(replicas[0].size for replicas in self.shards)


class Allocator:
    """Makes the new resources of one call, within its deadline."""

    def __init__(self, cluster: Cluster, deadline: Deadline, *, is_successor: bool = False) -> None:
        self.cluster, self.deadline, self._is_successor = cluster, deadline, is_successor
        self._resolver = cluster.resolver

    def make(
        self,
        target: Destination | Ref,
        spec: Spec,
        sharding: Sharding,
        fill: Fill | None,
        *,
        replace: bool = False,
        nodes: Sequence[str] = (),
        if_empty: Callable[[], TensorTableError] | None = None,
    ) -> tuple[ShardMap, Description | None]:
        """Allocates and commits. `if_empty` gives the error for a static table with no keys."""
        lost: Sequence[str] = ()
        while True:
            with self.allocate(target.container, spec, sharding, fill, nodes, lost) as new:
                if if_empty and not (new.size or spec.mutable or spec.kind is Kind.EMBEDDING):
                    raise if_empty()
                try:
                    return self.commit(new, target, replace=replace, may_start_over=True)
                except UnavailableError:
                    if nodes or not (lost := new.lost):
                        raise

    @contextlib.contextmanager
    def allocate(
        self,
        container: str,
        spec: Spec,
        sharding: Sharding,
        fill: Fill | None,
        nodes: Sequence[str],
        avoided: Sequence[str] = (),
    ) -> Iterator[Uncommitted]:
        """A resource with all its shards, which is freed afterwards unless it was committed.

        If a node fails meanwhile, it starts again on others, or raises if `nodes` were chosen.
        """
        sharding.check(spec)
        request = AllocateRequest(
            spec=spec_to_message(spec),
            shard_count=sharding.shards,
            replica_count=sharding.replicas,
            takes_default_replicas=sharding.takes_default_replicas,
            is_successor=self._is_successor,
            without_rows=fill is None,
            first_nodes=nodes,
            avoided_nodes=avoided,
        )
        backoff, failure = Backoff(self.cluster.fan_out, self.deadline), None
        while True:
            try:
                new, owned = self._place(container, request)
            except TensorTableError as error:
                if failure is None or error.reason != Reason.TOO_FEW_NODES:
                    raise
                # Those that failed are needed after all.
                backoff.wait_after(failure, is_exhausted=True)
                request.ClearField("avoided_nodes")
                continue
            try:
                outcomes = fill(new.shard_map) if fill else []
                failed = [each for replicas in outcomes for each in replicas if each.error]
                if not failed:
                    new.shards = [[each.result.head for each in replicas] for replicas in outcomes]
                    yield new
                    return
            finally:
                if new.is_committed:
                    owned.is_ended = True
                else:
                    self.cluster.pins.end(owned)
            worst = min(failed, key=lambda each: (each.is_unanswered, each.had_no_time))
            failure = worst.error
            assert failure
            if nodes or not worst.is_unanswered:
                raise failure
            backoff.wait_after(failure, is_exhausted=False)
            request.avoided_nodes.extend(each.node for each in failed if not each.had_no_time)

    def _place(self, container: str, request: AllocateRequest) -> tuple[Uncommitted, OwnedPin]:
        """Has the catalog choose the nodes, and hold the resource under a new pin."""

        def allocate(pins: list[Pin]) -> Layouts:
            request.destination.CopyFrom(Destination(container=container, pin=pins[0]))
            return self._resolver.ask(methods.ALLOCATE, request, self.deadline)

        answer, (owned,) = self.cluster.pins.with_new(1, allocate, self.deadline)
        ref = Ref(container=container, pin=owned.pin)
        return Uncommitted(ShardMap(answer.layouts[0], Ref(), answer.version), ref, []), owned

    def commit(
        self,
        new: Uncommitted,
        target: Destination | Ref,
        *,
        replace: bool,
        may_start_over: bool = False,
    ) -> tuple[ShardMap, Description | None]:
        """What the target now means and, if that is the new resource, its description."""
        self._divide_max_rows(new)
        nbytes = sum(replicas[0].nbytes for replicas in new.shards)
        request = CommitRequest(resource=new.ref, size=new.size, nbytes=nbytes, replace=replace)
        if self.cluster.write_id:
            whole = summed(new.shard_map, new.shards)
            request.creation_id.CopyFrom(self.cluster.write_id)
            request.last_write = whole.last_write
            if whole.HasField("progress"):
                request.progress.CopyFrom(whole.progress)
        if isinstance(target, Ref):
            request.table.CopyFrom(ref := target)
        else:
            request.destination.CopyFrom(target)
            pin = target.pin if target.HasField("pin") else None
            ref = Ref(container=target.container, name=target.name, pin=pin)
        check = partial(self._check_not_lost, new) if may_start_over else None
        answer = self._resolver.ask(methods.COMMIT, request, self.deadline, check=check)
        new.is_committed = True
        if answer.HasField("created"):
            return new.shard_map, answer.created
        (shard_map,) = self._resolver.remember(answer, [ref])
        is_ours = shard_map.description.uid == new.shard_map.description.uid or (
            bool(new.shards) and shard_map.layout.data_id == new.shard_map.layout.data_id
        )
        if not is_ours:
            return shard_map, None
        description = summed(shard_map, new.shards)
        description.refcount = 1
        return shard_map, description

    def _check_not_lost(self, new: Uncommitted, failure: TensorTableError) -> None:
        if failure.reason == Reason.REPLICATING and new.shard_map.may_fail_over:
            new.lost = self._resolver.lost_nodes(new.shard_map, self.deadline)
            if new.lost:
                raise failure

    def _divide_max_rows(self, new: Uncommitted) -> None:
        """Tells each shard of a table with max_rows that it has only a share of them."""
        count, progress = len(new.shards), new.shards[0][0].progress if new.shards else Progress()
        if count > 1 and progress.settings.HasField("max_rows") and progress.shards != count:
            self._ask_each(new.shard_map, unary(methods.CONFIGURE, ConfigureRequest(shards=count)))
            described = self._ask_each(new.shard_map, unary(methods.DESCRIBE, DescribeRequest()))
            new.shards = [[each.head] for each in described]

    def _ask_each(self, shard_map: ShardMap, call: Call[Any]) -> list[Any]:
        node_calls = [
            self.cluster.shard_call(shard_map, shard, node, call, None)
            for shard, (node,) in enumerate(shard_map.shards)
        ]
        self.cluster.fan_out.retry_until_answered(node_calls, self.deadline, lambda: None)
        for each in node_calls:
            if each.error:
                raise each.error
        return [each.result for each in node_calls]

    def created_earlier(self, container: str) -> Description | None:
        """What an earlier attempt at this forwarded call made, if one got as far as its commit."""
        request = CommitRequest(
            creation_id=self.cluster.write_id, resource=Ref(container=container)
        )
        answer = self._resolver.ask(methods.COMMIT, request, self.deadline)
        return answer.created if answer.HasField("created") else None

    def occupant(self, destination: Destination) -> ShardMap | None:
        """Returns the resource that has the name, once no node serves an earlier one under it."""
        if found := self._named(destination):
            self._resolver.confirm(found, self.deadline)
        return found

    def _named(self, destination: Destination) -> ShardMap | None:
        if destination.HasField("pin"):
            return None
        ref = Ref(container=destination.container, name=destination.name)
        try:
            return self._resolver.resolve([ref], self.deadline, afresh=True)[0]
        except NotFoundError:
            return None

    @contextlib.contextmanager
    def sharding_for(
        self, destination: Destination, spec: Spec, *, replace: bool
    ) -> Iterator[Sharding]:
        """Yields the counts that the caller gave, and for the others, those that the name has.

        If a count that the caller did not give fails the block, the error says where it came from.
        """
        found = self._named(destination)
        inherits = found and found.spec.kind is not Kind.MAP and (replace or found.spec == spec)
        sharding = sharding_of(destination, found.sharding if found and inherits else None)
        try:
            sharding.check(spec)
            yield sharding
        except TensorTableError as error:
            if sharding.replicas > 1 and error.reason == Reason.TOO_FEW_NODES:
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

    def on_each_shard(self, method: Method[Any, Any], requests: Sequence[Packet[Any]]) -> Fill:
        """Fills a new resource, with one of these requests to the replicas of each shard."""
        timeout = _CREATE_TIMEOUT_SECONDS if method in (methods.CREATE, methods.OPEN_LOAD) else None

        def call_to(shard_map: ShardMap, shard: int, node: str) -> NodeCall:
            request = requests[shard].with_new_head()
            request.head.destination.CopyFrom(shard_map.destination(shard, node))
            node_call = self.cluster.node_call(shard_map, shard, node, unary(method, request))
            node_call.timeout = timeout
            return node_call

        def fill(shard_map: ShardMap) -> list[list[NodeCall]]:
            by_shard = [
                [call_to(shard_map, shard, node) for node in replicas]
                for shard, replicas in enumerate(shard_map.shards)
            ]
            self.cluster.fan_out.try_once([*chain.from_iterable(by_shard)], self.deadline)
            return by_shard

        return fill


def sharding_of(destination: Destination, kept: Sharding | None = None) -> Sharding:
    """The counts that were asked for, and for the others, those of `kept`."""
    is_default = not (destination.replicas or kept)
    kept = kept or Sharding(destination.default_shards or 1)
    replicas = destination.replicas or kept.replicas
    return Sharding(destination.shards or kept.shards, replicas, takes_default_replicas=is_default)
