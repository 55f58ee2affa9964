"""The cluster's catalog, from any node, and the layouts that this client has resolved."""

from __future__ import annotations

import contextlib
import copy
import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from tensortable._cluster.fan_out import Backoff, FanOut, NodeCall, is_down
from tensortable._errors import NO_ANSWER, about
from tensortable._transport.calls import unary
from tensortable._transport.deadlines import Deadline
from tensortable._transport.retries import Attempts
from tensortable_core.errors import FailedPreconditionError, NotFoundError, Reason, TensorTableError
from tensortable_core.names import label
from tensortable_core.proto.cluster_pb2 import Layout, Layouts, ResolveRequest
from tensortable_core.proto.resource_pb2 import Destination, Ref, Shard, WriteId
from tensortable_core.sharding import SHARD_HASH_VERSION, Sharding
from tensortable_core.shared_errors import fields_added, name_moved, not_initialized
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.fields import field_header
from tensortable_core.wire.methods import Method, Request, Response
from tensortable_core.wire.specs import spec_from_message

_Key: TypeAlias = tuple[str, str, str, int]

# How long one node gets before the next is asked. A change may wait for etcd's own timeout.
_READ_TIMEOUT_SECONDS = 2.0
_CHANGE_TIMEOUT_SECONDS = 5.0
# A primary that is silent for this long would have lost its shards to a follower.
_PROBE_TIMEOUT_SECONDS = 3.0
_MAX_REMEMBERED = 10_000


class ShardMap:
    """A resource, and where its shards were when the catalog was last asked."""

    def __init__(self, layout: Layout, ref: Ref, seen_at: int) -> None:
        self.layout, self.seen_at = layout, seen_at
        # Set when its shards fail a call, which may be because its name means another by now.
        self.may_be_stale = False
        self.description = layout.description
        self.spec = spec_from_message(self.description.spec)
        self.sharding = Sharding(layout.shard_count, layout.replica_count)
        # For each shard, the nodes that serve it. A mutable one has only its primary here.
        self.shards = [list(replicas.nodes) for replicas in layout.shards]
        self.generation = layout.generation
        # How often `shards` has changed.
        self.moves, self._placed_at = 0, seen_at
        self.is_freed = False
        # The same resource, once it is known to have new shards.
        self.successor: ShardMap | None = None
        # Set for the one caller that has fenced it.
        self.fence = 0
        # What its earlier shards had taken. handovers.py fetches it.
        self.handovers: list[Any] | None = None if self.generation else []
        self._ref = Ref(container=self.description.container, name=ref.name)
        self._encoded_refs: dict[tuple[int, int, str], tuple[int | None, bytes]] = {}
        self.is_pinned = ref.HasField("pin")
        # A shard then refuses the layout once the specification has changed. One that is being
        # made has an empty Ref, and a load's shards do not have the table's specification yet.
        if self.spec.kind is Kind.TABLE and self.spec.mutable and ref.ByteSize():
            self._ref.spec_id = self.description.spec_id
        if self.is_pinned:
            self._ref.pin.CopyFrom(ref.pin)
        if layout.sharding != SHARD_HASH_VERSION:
            raise FailedPreconditionError(
                f"{self.label} is sharded by a later release's hash; upgrade this client",
                Reason.NEWER_FORMAT,
            )

    @cached_property
    def label(self) -> str:
        return label(self.spec.kind, self.description.container, self._ref.name)

    @property
    def may_fail_over(self) -> bool:
        return self.spec.mutable and self.sharding.replicas > 1

    @property
    def by_uid(self) -> Ref:
        return Ref(container=self.description.container, uid=self.description.uid)

    def subject(self, shard: int) -> str:
        """How an error about a shard that does not answer begins."""
        replicas, subject = self.layout.shards[shard], f"{self.label}, shard {shard}"
        if not replicas.followers:
            return subject
        primary, followers = (", ".join(it) for it in (replicas.nodes, replicas.followers))
        return f"{subject} (primary {primary}; followers {followers})"

    def move_to(self, present: Layout, seen_at: int) -> None:
        """Takes the shards' places from a later layout, which was found by the uid."""
        if seen_at <= self._placed_at:
            return
        layout = copy.deepcopy(present)
        layout.name_version, self._placed_at = self.layout.name_version, seen_at
        layout.version = max(layout.version, self.layout.version)
        if layout.generation != self.generation:
            self.successor, self.may_be_stale = ShardMap(layout, self._ref, self.seen_at), True
            self.moves += 1
            return
        shards = [list(replicas.nodes) for replicas in layout.shards]
        # In this order, as other threads may be addressing calls.
        self.layout, self._encoded_refs = layout, {}
        self.sharding = Sharding(layout.shard_count, layout.replica_count)
        if shards != self.shards:
            self.shards = shards
            self.moves += 1

    def check_has_rows(self) -> None:
        if not self.shards:
            raise not_initialized().about(self.label)

    def check_kind(self, kind: Kind) -> None:
        with about(self.label):
            self.spec.check_kind(kind)

    def destination(self, number: int, node: str) -> Destination:
        """Where one replica of a new resource is to be made."""
        shard = Shard(uid=self.description.uid, number=number, node=node)
        shard.version, shard.generation = self.layout.version, self.generation
        return Destination(container=self.description.container, shard=shard)

    def address(self, ref: Ref, number: int, node: str, version: int | None) -> None:
        """Points a Ref at a shard. With a version, its name must still mean this by then."""
        ref.CopyFrom(self._ref)
        shard = ref.shard
        shard.uid, shard.number, shard.node = self.description.uid, number, node
        if self.generation or self.fence:
            shard.generation, shard.fence = self.generation, self.fence
        shard.version = max(self.layout.version, version or 0)
        shard.name_version = 0 if version is None else self.layout.name_version

    def encoded_ref(self, field_tag: int, number: int, node: str, version: int | None) -> bytes:
        """Such a Ref as a request's field. The latest for each replica is kept."""
        kept = self._encoded_refs.get(key := (field_tag, number, node))
        if kept is None or kept[0] != version:
            self.address(ref := Ref(), number, node, version)
            field = field_header(field_tag, ref.ByteSize()) + ref.SerializeToString()
            kept = self._encoded_refs[key] = version, field
        return kept[1]


class Resolver:
    """Asks the catalog, and remembers the layouts that it gives."""

    def __init__(self, fan_out: FanOut) -> None:
        self._fan_out, self._nodes = fan_out, fan_out.nodes
        # The latest version that this client has seen, and that of its own latest change.
        self.version = self._changed_at = 0
        self._remembered: dict[_Key, ShardMap] = {}
        self._lock = threading.Lock()

    def ask(
        self,
        method: Method[Request, Response],
        request: Request,
        deadline: Deadline,
        *,
        is_optional: bool = False,
        write_id: WriteId | None = None,
        check: Callable[[TensorTableError], None] | None = None,
    ) -> Response:
        """A call of the catalog, on the first node that can serve it.

        `check` gets each failure that would be tried again, and may raise instead.
        """
        fan_out, tunnels = self._fan_out, self._fan_out.tunnels
        if hasattr(request, "least_version"):
            request.least_version = self.version
        call = unary(method, request)
        is_quick = isinstance(request, ResolveRequest) and not request.confirm
        timeout = _READ_TIMEOUT_SECONDS if is_quick else _CHANGE_TIMEOUT_SECONDS
        borrowed = tunnels.write_ids.borrow() if method.is_write and not write_id else None
        write_id = write_id or borrowed
        attempts = Attempts(call, deadline, "", wait=tunnels.wait)
        backoff = Backoff(fan_out, deadline, may_wait=not is_optional)
        try:
            while True:
                addresses, busy = self._nodes.catalog_addresses(), None
                for address in addresses:
                    seconds, is_last = timeout, address == addresses[-1]
                    if not is_last:
                        # Half of what is left, so that a short timeout still gets a second node.
                        seconds = min(seconds, (deadline.at - time.monotonic()) / 2)
                    node_call = NodeCall(address, call, None, "", seconds, write_id, attempts)
                    fan_out.try_once([node_call], deadline)
                    if node_call.error is None:
                        response: Response = node_call.result.head
                        self.learn_from(response, method, request)
                        # The lease must be renewed even if this node fails.
                        if method is methods.GRANT and not self._nodes.are_known:
                            self.refresh_nodes(deadline)
                        return response
                    if not node_call.is_unanswered:
                        raise node_call.error
                    if check:
                        check(node_call.error)
                    if self._finds_other_nodes(node_call.error, request, deadline):
                        break
                    # A dead node is asked last, and must not end the wait for a busy one.
                    busy = busy if is_down(node_call.error) else node_call.error
                    backoff.wait_after(busy or node_call.error, is_exhausted=is_last)
                timeout *= 2
        except NO_ANSWER:
            if method in _UNLINKING:
                self._remembered = {}
            raise
        finally:
            if borrowed:
                tunnels.write_ids.give_back(borrowed)

    def _finds_other_nodes(self, error: TensorTableError, request: Any, deadline: Deadline) -> bool:
        """Whether a node that has lost etcd, and was the only one known, has named others."""
        is_cut_off = error.reason in (Reason.CATALOG_DOWN, Reason.CATCHING_UP)
        is_for_nodes = isinstance(request, ResolveRequest) and not request.resources
        if self._nodes.are_known or is_for_nodes or not is_cut_off:
            return False
        self.refresh_nodes(deadline)
        return self._nodes.are_known

    def learn_from(self, response: Any, method: Method[Any, Any], request: Any) -> None:
        """Takes the catalog's version, and any nodes, from a response."""
        version = getattr(response, "version", 0)
        with self._lock:
            if 0 < version < getattr(request, "least_version", 0):
                # Only a node that has just asked etcd answers so, after etcd was restored.
                self.version, self._changed_at, self._remembered = version, version, {}
            if hasattr(response, "nodes"):
                self._nodes.learn(response.nodes)
            self.version = max(self.version, version)
            if method in _UNLINKING:
                self._changed_at = max(self._changed_at, version)

    def resolve(
        self, refs: Sequence[Ref], deadline: Deadline, *, afresh: bool = False
    ) -> list[ShardMap]:
        """The layout of each Ref, from memory unless `afresh`. A shard refuses a stale one."""
        if self._nodes.need_refresh:
            self.refresh_nodes(deadline)
        keys = [_key_of(ref) for ref in refs]
        if not afresh:
            known = [it for key in keys if (it := self._remembered.get(key))]
            is_current = len(known) == len(keys) and all(
                it.seen_at >= self._changed_at and not it.may_be_stale for it in known
            )
            if is_current and all(map(_suits, refs, known)):
                return known
        distinct = dict(zip(keys, refs, strict=True))
        request = ResolveRequest(resources=map(_unconditional, distinct.values()))
        try:
            answer = self.ask(methods.RESOLVE, request, deadline)
        except TensorTableError as error:
            if not isinstance(error, NO_ANSWER):
                self.forget(refs)
                error._positions = tuple(keys.index([*distinct][at]) for at in error._positions)
            raise
        found = dict(zip(distinct, self.remember(answer, list(distinct.values())), strict=True))
        for ref, key in zip(refs, keys, strict=True):
            if not _suits(ref, found[key]):
                raise fields_added() if ref.HasField("pin") else name_moved(ref.name)
        return [found[key] for key in keys]

    def relocate(
        self, found: Sequence[ShardMap], deadline: Deadline, *, is_optional: bool = False
    ) -> None:
        """Updates the places of these very resources' shards, whatever became of their names."""
        refs = {it.description.uid: it.by_uid for it in found}
        while True:
            request = ResolveRequest(resources=refs.values())
            try:
                answer = self.ask(methods.RESOLVE, request, deadline, is_optional=is_optional)
                break
            except NotFoundError as error:
                if not error._positions:
                    raise
                del refs[request.resources[error._positions[0]].uid]
        layouts = dict(zip(refs, answer.layouts, strict=True))
        with self._lock:
            for shard_map in found:
                if present := layouts.get(shard_map.description.uid):
                    shard_map.move_to(present, answer.version)
                else:
                    shard_map.is_freed = True

    def confirm(self, shard_map: ShardMap, deadline: Deadline) -> None:
        """Returns once no node serves an earlier resource under this one's name."""
        if shard_map.layout.is_unconfirmed and not shard_map.is_pinned:
            self.ask(methods.RESOLVE, ResolveRequest(confirm=True), deadline)

    def remember(self, answer: Layouts, refs: Sequence[Ref]) -> list[ShardMap]:
        """Keeps the layouts for later calls with these Refs, and returns them."""
        if len(self._remembered) > _MAX_REMEMBERED:
            self._remembered = {}
        found = [ShardMap(*pair, answer.version) for pair in zip(answer.layouts, refs, strict=True)]
        for ref, shard_map in zip(refs, found, strict=True):
            if shard_map.shards:
                self._remembered[_key_of(ref)] = shard_map
            else:
                # No shard is there to say that it has been initialised since.
                self.forget([ref])
        return found

    def forget(self, refs: Sequence[Ref]) -> None:
        for ref in refs:
            self._remembered.pop(_key_of(ref), None)

    def version_for(self, found: Sequence[ShardMap]) -> int:
        """The version that nodes must have seen, for a read of these to be consistent."""
        version = self.version
        # Otherwise their own versions do, so a node that is cut off from etcd can still serve.
        return version if any(it.seen_at < version for it in found) else 0

    def lost_nodes(self, shard_map: ShardMap, deadline: Deadline) -> list[str]:
        """The nodes of these shards that do not answer, or that the catalog knows to be down."""
        # They are asked, as the catalog takes a whole lease to notice a node's death.
        call = unary(methods.RESOLVE, ResolveRequest())
        probes = [
            NodeCall(self._nodes.address_of(node), call, None, node, _PROBE_TIMEOUT_SECONDS)
            for node in {node for nodes in shard_map.shards for node in nodes}
        ]
        self._fan_out.try_once(probes, deadline)
        for each in probes:
            if each.error is None:
                self._nodes.learn(each.result.head.nodes)
        return [it.node for it in probes if it.is_unanswered or not self._nodes.is_up(it.node)]

    def refresh_nodes(self, deadline: Deadline) -> None:
        with contextlib.suppress(TensorTableError):
            soon = deadline.within(_READ_TIMEOUT_SECONDS)
            self.ask(methods.RESOLVE, ResolveRequest(), soon, is_optional=True)


# After these, a layout from before may be one that this client knows to be out of date.
_UNLINKING = (
    methods.DELETE,
    methods.RESET,
    methods.PUBLISH,
    methods.COMMIT,
    methods.ADD_FIELDS,
    methods.SET_INITIALIZER,
    methods.REMOVE_PINS,
    methods.REVOKE,
    methods.SWAP,
)


def _key_of(ref: Ref) -> _Key:
    if ref.HasField("pin"):
        return ref.container, ref.name, ref.pin.lease, ref.pin.number
    return ref.container, ref.name, "" if ref.name else ref.uid, -1


def _unconditional(ref: Ref) -> Ref:
    """The Ref without its demands for a uid or a specification."""
    pin = ref.pin if ref.HasField("pin") else None
    return Ref(container=ref.container, name=ref.name, pin=pin, uid="" if ref.name else ref.uid)


def _suits(ref: Ref, shard_map: ShardMap) -> bool:
    """Whether the resource has the uid and the specification that the Ref demands."""
    found = shard_map.description
    is_same = ref.uid in ("", found.uid) or ref.HasField("pin")
    return is_same and ref.spec_id in (0, found.spec_id)
