"""Getting through to shards, while names move, replicas move and nodes fail."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

from tensortable._cluster.failover import FailoverWatch
from tensortable._cluster.fan_out import Backoff, FanOut, NodeCall
from tensortable._cluster.nodes import Nodes
from tensortable._cluster.resolver import Resolver, ShardMap
from tensortable._errors import NO_ANSWER
from tensortable._transport.calls import Call
from tensortable._transport.deadlines import Deadline
from tensortable._transport.pins import Pins
from tensortable._transport.pool import TunnelPool
from tensortable_core.errors import (
    DataLossError,
    FailedPreconditionError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.proto.resource_pb2 import Ref, WriteId
from tensortable_core.wire import methods as m
from tensortable_core.wire.codec import Packet

T = TypeVar("T")

# How long a replica may be silent before another is asked. It doubles when all have been.
_TIMEOUT_SECONDS = 1.0
# The longest pause between two attempts at a shard that another node may take over.
_FAILOVER_PAUSE_SECONDS = 0.2
_LONGEST_FAILOVER_SECONDS = 10.0
_OUTDATED = (Reason.LAYOUT_CHANGED, Reason.CATCHING_UP)
# These calls mean the same after a table has gained fields, so its shards need not refuse them.
_SUIT_ANY_FIELDS = (m.INSERT, m.INSERT_ABSENT, m.REMOVE, m.ASSIGN, m.ADD, m.CONFIGURE, m.DESCRIBE)


class Cluster:
    """Runs reads and writes against the present layouts, and again when those change."""

    def __init__(self, tunnels: TunnelPool, pins: Pins) -> None:
        self.pins = pins
        self.nodes = Nodes(tunnels.seeds)
        self.fan_out = FanOut(tunnels, self.nodes)
        self.resolver = Resolver(self.fan_out)
        # By uid, when this client is next to compare the step counts of a resource's shards.
        self.steps_due: dict[str, float] = {}
        self.levelling = threading.Lock()
        # That of a forwarded call's own caller.
        self.write_id: WriteId | None = None

    def forwarding(self, write_id: WriteId | None, meter: Callable[[int], None]) -> Self:
        """The same cluster, for one call that is made for another caller. See FanOut's `meter`."""
        view = copy.copy(self)
        view.write_id, view.fan_out = write_id, FanOut(self.fan_out.tunnels, self.nodes, meter)
        return view

    def without_write_id(self) -> Self:
        """The same cluster, for the calls that only prepare a forwarded write."""
        view = copy.copy(self)
        view.write_id = None
        return view

    def write_id_for(
        self, shard_map: ShardMap, shard: int, generation: int | None = None
    ) -> WriteId | None:
        """The id of one shard's part of a forwarded write, which every node derives alike."""
        if self.write_id is None:
            return None
        generation = shard_map.generation if generation is None else generation
        place = f"{shard_map.description.uid}/{generation}/{shard}".encode()
        writer = hashlib.blake2b(place, key=self.write_id.writer, digest_size=16).digest()
        return WriteId(writer=writer, sequence=self.write_id.sequence)

    def read(self, refs: Sequence[Ref], deadline: Deadline, job: Callable[[Attempt], T]) -> T:
        """Runs a job that is safe to repeat, until its shards have all answered."""
        return self.read_at(self.resolver.resolve(refs, deadline), deadline, job, refs)

    def read_at(
        self,
        found: list[ShardMap],
        deadline: Deadline,
        job: Callable[[Attempt], T],
        refs: Sequence[Ref] | None = None,
    ) -> T:
        """Runs such a job on these layouts. Without `refs`, a change raises LAYOUT_CHANGED."""
        backoff = None
        timeout, tried = _TIMEOUT_SECONDS, set[str]()
        has_moved = False
        while True:
            if any(each.successor for each in found):
                found = self._with_new_shards(found, refs, deadline)
            # Names resolved within this call, since a node said that they had moved, need no
            # second check. A stream of publishes could fail that for ever.
            version = None if has_moved else self.resolver.version_for(found)
            mutable = [each for each in found if each.spec.mutable]
            watch = FailoverWatch(self.resolver, mutable, deadline) if mutable else None
            attempt = Attempt(self, found, version, watch or deadline, timeout)
            try:
                if watch is None:
                    return job(attempt)
                with watch:
                    return job(attempt)
            except (*NO_ANSWER, DataLossError) as error:
                failure: TensorTableError = error.with_traceback(None)
            except TensorTableError as error:
                if refs is None:
                    if error.reason == Reason.LAYOUT_CHANGED and watch and watch.look(insist=True):
                        continue
                    raise
                if error.reason != Reason.LAYOUT_CHANGED:
                    if attempt.has_asked or not (newer := self.newer(found, refs, deadline)):
                        raise
                    found = newer
                    continue
                failure, has_moved = _as_catching_up(error), True
            for shard_map in found:
                shard_map.may_be_stale = True
            if (
                watch
                and failure.reason not in _OUTDATED
                and (watch.look() or self.awaits_failover(watch, [failure]))
                and not deadline.has_passed
            ):
                continue
            # A shard with a replica left to try needs no new layout, and no pause.
            tried |= attempt.failed
            has_more = bool(attempt.failed) and all(set(each) - tried for each in attempt.choices)
            if isinstance(failure, DataLossError) and not has_more:
                raise failure
            backoff = backoff or Backoff(self.fan_out, deadline)
            may_fail_over = any(each.may_fail_over for each in mutable)
            longest = _FAILOVER_PAUSE_SECONDS if may_fail_over else math.inf
            backoff.wait_after(failure, is_exhausted=not has_more, longest=longest)
            if failure.reason in _OUTDATED and refs is not None:
                found = self.resolver.resolve(refs, deadline, afresh=True)
            elif not has_more:
                timeout, tried = 2 * timeout, set()
                with contextlib.suppress(*NO_ANSWER):
                    moved = self.resolver.resolve(refs or (), deadline.within(2), afresh=True)
                    found = moved or found

    def awaits_failover(self, watch: FailoverWatch, errors: Sequence[TensorTableError]) -> bool:
        """Waits for a follower to take over from a dead primary, and says whether one has.

        This is for a client that waits for no server. Any other keeps trying until its deadline.
        """
        tunnels, soon = self.fan_out.tunnels, watch.within(_LONGEST_FAILOVER_SECONDS)
        if tunnels.wait or any(each.reason != Reason.UNREACHABLE for each in errors):
            return False
        while not soon.has_passed and any(map(self._has_an_heir, watch.found)):
            tunnels.rest(_FAILOVER_PAUSE_SECONDS, soon)
            if watch.look():
                return True
        return watch.has_moved

    def _has_an_heir(self, found: ShardMap) -> bool:
        """Whether a shard whose primary has failed has a follower that has not."""
        is_suspect = self.nodes.is_suspect
        return any(
            is_suspect(shard.nodes[0]) and not all(map(is_suspect, shard.followers))
            for shard in found.layout.shards
        )

    def _with_new_shards(
        self, found: list[ShardMap], refs: Sequence[Ref] | None, deadline: Deadline
    ) -> list[ShardMap]:
        """The layouts, of which some have been resharded."""
        if refs is not None:
            return self.resolver.resolve(refs, deadline, afresh=True)
        for each in found:
            if each.successor and (each.fence or each.successor.spec != each.spec):
                raise FailedPreconditionError(f"{each.label} has changed", Reason.LAYOUT_CHANGED)
        return [each.successor or each for each in found]

    def write(
        self,
        refs: Sequence[Ref],
        deadline: Deadline,
        prepare: Callable[[list[ShardMap]], Callable[[], T]],
    ) -> T:
        """Runs a write. `prepare` checks it against the layouts, and returns the job that sends it.

        That job raises LAYOUT_CHANGED only if it has written nothing.
        """
        found, backoff = self.resolver.resolve(refs, deadline), Backoff(self.fan_out, deadline)
        while True:
            try:
                send = prepare(found)
            except TensorTableError:
                if not (newer := self.newer(found, refs, deadline)):
                    raise
                found = newer
                continue
            try:
                return send()
            except TensorTableError as error:
                if error.reason != Reason.LAYOUT_CHANGED:
                    raise
                backoff.wait_after(_as_catching_up(error), is_exhausted=True)
            found = self.resolver.resolve(refs, deadline, afresh=True)

    def newer(
        self, found: list[ShardMap], refs: Sequence[Ref], deadline: Deadline
    ) -> list[ShardMap] | None:
        """The present layouts, if they differ. No refusal may rest on a remembered layout."""
        present = self.resolver.resolve(refs, deadline, afresh=True)
        versions = [[each.layout.version for each in layouts] for layouts in (found, present)]
        return present if versions[0] != versions[1] else None

    def node_call(self, shard_map: ShardMap, shard: int, node: str, call: Call[Any]) -> NodeCall:
        return NodeCall(self.nodes.address_of(node), call, partial(shard_map.subject, shard), node)

    def shard_call(
        self, shard_map: ShardMap, shard: int, node: str, call: Call[Any], version: int | None
    ) -> NodeCall:
        """The call with its requests addressed to one replica. See ShardMap.address."""

        def requests() -> Iterator[Packet[Any]]:
            for request in call.requests():
                addressed = request.with_new_head()
                shard_map.address(ref := call.method.ref_in(addressed.head), shard, node, version)
                # Under a derived write id, a shard would remember its refusal of an old spec_id.
                if call.method in _SUIT_ANY_FIELDS or (self.write_id and call.method.is_write):
                    ref.spec_id = 0
                yield addressed

        return self.node_call(
            shard_map, shard, node, replace(call, requests=requests, encoded=None)
        )


def _as_catching_up(error: TensorTableError) -> UnavailableError:
    return UnavailableError(f"the nodes do not agree on the resource: {error}", Reason.CATCHING_UP)


@dataclass
class Attempt:
    """One try at a read: it chooses replicas, calls them, and notes which ones fail."""

    cluster: Cluster
    found: list[ShardMap]
    # See ShardMap.address.
    version: int | None
    deadline: Deadline
    timeout: float
    # The nodes that did not serve, and the replicas of each shard that was asked of them.
    failed: set[str] = field(default_factory=set)
    choices: list[list[str]] = field(default_factory=list)
    _asked: dict[str, list[list[str]]] = field(default_factory=dict)

    @property
    def has_asked(self) -> bool:
        """Whether any node has had the chance to say that a layout is out of date."""
        return bool(self._asked)

    def begin_round(self) -> None:
        """Forgets the nodes asked so far, which vouched only for the layouts of their own round."""
        self._asked.clear()

    def choose(self, shard_map: ShardMap, shard: int, preferred: str = "") -> str:
        replicas, nodes = shard_map.shards[shard], self.cluster.nodes
        is_sound = preferred in replicas and not nodes.is_suspect(preferred)
        node = preferred if is_sound else nodes.choose(replicas)
        self._asked.setdefault(node, []).append(replicas)
        return node

    def address(self, ref: Ref, shard_map: ShardMap, shard: int) -> str:
        """Points the Ref at one of the shard's replicas, and returns that node."""
        node = self.choose(shard_map, shard)
        shard_map.address(ref, shard, node, self.version)
        return node

    def on_each_shard(self, call: Call[Any]) -> list[NodeCall]:
        """The call, addressed to one replica of each shard of the only resource."""
        (found,) = self.found
        return [
            self.cluster.shard_call(found, shard, self.choose(found, shard), call, self.version)
            for shard in range(len(found.shards))
        ]

    def run(self, node_calls: Sequence[NodeCall]) -> list[Any]:
        """Makes the calls, and returns their results or raises the most telling error."""
        for node_call in node_calls:
            if max(map(len, self._asked[node_call.node])) > 1:
                node_call.timeout = min(self.timeout, (self.deadline.at - time.monotonic()) / 2)
        self.cluster.fan_out.try_once(node_calls, self.deadline)
        return self.results_of(node_calls)

    def results_of(self, node_calls: Sequence[NodeCall]) -> list[Any]:
        """The calls' results. If any failed, it notes their nodes, and raises."""
        failed = [node_call for node_call in node_calls if node_call.error]
        if not failed:
            return [node_call.result for node_call in node_calls]
        for node_call in failed:
            has_failed = node_call.is_unanswered or isinstance(node_call.error, DataLossError)
            if has_failed and not node_call.had_no_time:
                self._note_failure(node_call)
        failed.sort(key=lambda node_call: node_call.had_no_time)
        errors = [node_call.error for node_call in failed if node_call.error]
        # What another node says counts for nothing if the layout is out of date.
        raise min(errors, key=lambda error: error.reason not in _OUTDATED)

    def watched(self, node_call: NodeCall, responses: Iterator[T]) -> Iterator[T]:
        """Passes on the rest of a call's responses, and counts a failure against its node."""
        watch = self.deadline if isinstance(self.deadline, FailoverWatch) else None
        try:
            while True:
                # A stream that has a timeout of its own renews only that.
                self.deadline.renew()
                with watch or contextlib.nullcontext():
                    response = next(responses, None)
                if response is None:
                    return
                yield response
        except (*NO_ANSWER, DataLossError) as error:
            self.cluster.fan_out.fail(node_call, error, self.deadline)
            self._note_failure(node_call)
            assert node_call.error
            raise node_call.error from None

    def _note_failure(self, node_call: NodeCall) -> None:
        self.failed.add(node_call.node)
        self.choices += self._asked[node_call.node]
        self.cluster.nodes.note_failure(node_call.address)
