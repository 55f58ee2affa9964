"""The life of a new resource: placed under a pin, filled shard by shard, and then committed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from tensortable._cluster.descriptions import summed
from tensortable._cluster.directory import Located
from tensortable._cluster.errands import Errand, Rounds
from tensortable._cluster.reach import Cluster
from tensortable._plans.call import Call, OnlyResponse, Plan, T, ask
from tensortable._plans.pins import Pins
from tensortable._transport.retries import Deadline
from tensortable_core.errors import NotFoundError, Reason, TensorTableError
from tensortable_core.proto.cluster_pb2 import AllocateRequest, CommitRequest
from tensortable_core.proto.resource_pb2 import Description, Destination, Pin, Ref
from tensortable_core.sharding import Spread
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_core.wire.specs import spec_to_message

# How long a node gets to make an empty shard, before the resource is placed without it.
_CREATE_PATIENCE_SECONDS = 5.0

# Makes every replica of every shard, and gives the outcomes by shard.
Fill: TypeAlias = Callable[[Located], list[list[Errand]]]


class RunPlan(Protocol):
    def __call__(self, plan: Plan[T], deadline: Deadline) -> T: ...


@dataclass
class Draft:
    located: Located
    ref: Ref
    shards: list[list[Description]]
    is_committed: bool = False

    @property
    def size(self) -> int:
        return sum(replicas[0].size for replicas in self.shards)


class Maker:
    def __init__(self, cluster: Cluster, pins: Pins, run: RunPlan) -> None:
        self.cluster = cluster
        self._pins, self._run = pins, run

    @contextlib.contextmanager
    def draft(
        self,
        container: str,
        spec: Spec,
        spread: Spread,
        fill: Fill | None,
        deadline: Deadline,
        first_nodes: Sequence[str] = (),
    ) -> Iterator[Draft]:
        """A resource with all its shards, which is freed afterwards unless it was committed.

        If a node fails meanwhile, it starts again on others. With `first_nodes`, it raises.
        """
        spread.check(spec)
        request = AllocateRequest(
            spec=spec_to_message(spec),
            shard_count=spread.shards,
            replica_count=spread.replicas,
            without_rows=fill is None,
            first_nodes=first_nodes,
        )
        rounds, failure = Rounds(self.cluster.couriers, deadline), None
        while True:
            with contextlib.ExitStack() as held:
                try:
                    draft = held.enter_context(self._allocated(container, request, deadline))
                except TensorTableError as error:
                    if failure is None or error.reason != Reason.TOO_FEW_NODES:
                        raise
                    # Those that failed are needed after all.
                    rounds.after(failure, is_exhausted=True)
                    request.ClearField("avoided_nodes")
                    continue
                outcomes = fill(draft.located) if fill else []
                failed = [errand for each in outcomes for errand in each if errand.error]
                if not failed:
                    draft.shards = [[errand.result.head for errand in each] for each in outcomes]
                    yield draft
                    return
            errand = min(failed, key=lambda each: (each.is_unanswered, each.is_blameless))
            failure = errand.error
            assert failure
            if first_nodes or not errand.is_unanswered:
                raise failure
            rounds.after(failure, is_exhausted=False)
            request.avoided_nodes.extend(each.node for each in failed if not each.is_blameless)

    @contextlib.contextmanager
    def _allocated(
        self, container: str, request: AllocateRequest, deadline: Deadline
    ) -> Iterator[Draft]:
        def allocate(pins: list[Pin]) -> Plan[Packet[Any]]:
            request.destination.CopyFrom(Destination(container=container, pin=pins[0]))
            return ask(methods.ALLOCATE, request)

        answer, (owned,) = self._run(self._pins.with_new(1, allocate), deadline)
        ref = Ref(container=container, pin=owned.pin)
        draft = Draft(Located(answer.head.layouts[0], Ref(), answer.head.version), ref, [])
        try:
            yield draft
        finally:
            if draft.is_committed:
                owned.is_ended = True
            else:
                self._run(self._pins.end(owned), deadline)

    def commit(
        self, draft: Draft, target: Destination | Ref, deadline: Deadline, *, replace: bool = False
    ) -> tuple[Located, Description | None]:
        """What the target now means and, if that is the draft, its description."""
        nbytes = sum(replicas[0].nbytes for replicas in draft.shards)
        request = CommitRequest(resource=draft.ref, size=draft.size, nbytes=nbytes, replace=replace)
        if isinstance(target, Ref):
            request.table.CopyFrom(ref := target)
        else:
            request.destination.CopyFrom(target)
            pin = target.pin if target.HasField("pin") else None
            ref = Ref(container=target.container, name=target.name, pin=pin)
        answer = self.cluster.directory.ask(methods.COMMIT, request, deadline)
        draft.is_committed = True
        (located,) = self.cluster.directory.remember(answer, [ref])
        is_ours = located.description.uid == draft.located.description.uid or (
            bool(draft.shards) and located.layout.data_id == draft.located.layout.data_id
        )
        if not is_ours:
            return located, None
        description = summed(located, draft.shards)
        description.refcount = 1
        return located, description

    def occupant(self, destination: Destination, deadline: Deadline) -> Located | None:
        if destination.HasField("pin"):
            return None
        ref = Ref(container=destination.container, name=destination.name)
        try:
            return self.cluster.directory.locate([ref], deadline, afresh=True)[0]
        except NotFoundError:
            return None

    def spread_for(self, destination: Destination, kind: Kind, deadline: Deadline) -> Spread:
        """The counts that were asked for, and for the others, those that the name has."""
        found = self.occupant(destination, deadline)
        return spread_of(destination, found.spread if found and found.spec.kind is kind else None)

    def on_each_shard(
        self,
        method: Method[Any, Any],
        make_request: Callable[[int, Destination], Packet[Any]],
        deadline: Deadline,
    ) -> Fill:
        """Fills a draft of one replica with one call to each shard."""

        def errand_for(located: Located, shard: int, node: str) -> Errand:
            container = located.description.container
            destination = Destination(container=container, shard=located.shard(shard, node))
            request = make_request(shard, destination)
            call: Call[Any] = Call(method, lambda: (request,), OnlyResponse)
            return self.cluster.errand(located, shard, node, call)

        def fill(located: Located) -> list[list[Errand]]:
            errands = [errand_for(located, at, node) for at, (node,) in enumerate(located.shards)]
            if method is methods.CREATE:
                for errand in errands:
                    errand.patience = _CREATE_PATIENCE_SECONDS
            self.cluster.couriers.try_once(errands, deadline)
            return [[errand] for errand in errands]

        return fill


def spread_of(destination: Destination, kept: Spread | None = None) -> Spread:
    """The counts that were asked for, and for the others, those of `kept`."""
    kept = kept or Spread(destination.default_shards or 1)
    return Spread(destination.shards or kept.shards, destination.replicas or kept.replicas)
