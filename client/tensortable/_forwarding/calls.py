"""The course of a forwarded call: it is checked against its layouts, and then routed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any, TypeAlias

from tensortable._cluster.allocation import Allocator
from tensortable._cluster.loads import located
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.router import Router
from tensortable._cluster.uploads import CannotRepeatError
from tensortable._errors import NO_ANSWER
from tensortable._forwarding.checks import WRITE_CHECKS, check_creation
from tensortable._forwarding.memory import GiveUpError, Memory
from tensortable._forwarding.reads import OPERATIONS, PlainRead, batch_responses
from tensortable._forwarding.requests import BATCHES, Target, decoded
from tensortable._forwarding.uploads import Upload, is_upload
from tensortable._forwarding.write_targets import first_targets
from tensortable._transport.calls import Call, only_response
from tensortable._transport.deadlines import Deadline
from tensortable_core.errors import Reason, TensorTableError, UnavailableError, error_from_status
from tensortable_core.proto.resource_pb2 import Done, Ref
from tensortable_core.shared_errors import in_step, not_initialized
from tensortable_core.wire import methods as m
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method

_Responses: TypeAlias = Iterator[Packet[Any]]


def forward(
    router: Router,
    method: Method[Any, Any],
    messages: Iterator[memoryview],
    deadline: Deadline,
    count_memory: Callable[[int], None],
    is_download: bool,
) -> _Responses:
    """Yields the one or more responses that a lone server would give to these requests."""
    try:
        yield from _Forwarded(
            router, method, messages, deadline, Memory(count_memory), is_download
        ).run()
    except GiveUpError as failure:
        error = failure.error
        if method is m.RUN_WRITE_BATCH:
            message = f"{error}; the batch's gradients may have been applied"
            error = error_from_status(error.code, message, Reason.PARTIAL_WRITE)
        raise error from None
    except CannotRepeatError:
        raise UnavailableError(
            "a node failed or the name changed during the upload; send it again", Reason.UNREACHABLE
        ) from None


class _Forwarded:
    """One call, from its first request on."""

    def __init__(
        self,
        router: Router,
        method: Method[Any, Any],
        messages: Iterator[memoryview],
        deadline: Deadline,
        memory: Memory,
        is_download: bool,
    ) -> None:
        self._method, self._deadline, self._memory = method, deadline, memory
        self._reader = None if is_download else only_response
        memory.for_request(len(first := next(messages)))
        self._request, self._targets = decoded(method, first)
        # As the caller gave them. Each attempt adds its conditions to the request's own.
        self._refs = [deepcopy(target.ref) for target in self._targets]
        self._upload = is_upload(method) and Upload(method, self._request, messages, memory)
        head, write_id = self._request.head, None
        if method.is_write:
            # Two shards on one node would take each other's parts for retries.
            write_id = deepcopy(head.write_id) if head.write_id.writer else None
            head.ClearField("write_id")
        self._router = router.forwarding(write_id, memory.meter)

    def run(self) -> _Responses:
        if hasattr(self._request.head, "destination"):
            return self._create()
        if self._method is m.RUN_WRITE_BATCH:
            return self._write_batch()
        return self._write() if self._router.write_id else self._route()

    def _create(self) -> _Responses:
        head, router = self._request.head, self._router
        check_creation(self._method, head)
        if router.write_id is None:
            return self._route()
        first_targets(router, [], self._deadline)
        try:
            return self._route()
        except TensorTableError as error:
            if isinstance(error, NO_ANSWER) or self._method is m.OPEN_LOAD:
                raise
            # What an earlier attempt made may be the very cause, as when it has the name.
            allocator = Allocator(router, self._deadline)
            if created := allocator.created_earlier(head.destination.container):
                return iter([Packet(created)])
            raise

    def _write(self) -> _Responses:
        self._refs = [*first_targets(self._router, self._refs, self._deadline)]
        try:
            return self._route()
        except TensorTableError as error:
            is_freed = error.reason == Reason.RESOURCE_NOT_FOUND and bool(self._refs)
            if not (is_freed and self._method.response is Done):
                raise
            # The resource was there at the first attempt, and nobody can tell what it held since.
            return iter([Packet(Done())])

    def _write_batch(self) -> _Responses:
        head, router = self._request.head, self._router
        head.ClearField("resources")
        if router.write_id:
            self._keep_to_first_targets()
        borrowed = router.fan_out.tunnels.write_ids.borrow()
        if not head.batch_id.writer:
            head.batch_id.CopyFrom(router.write_id or borrowed)
        try:
            return self._route()
        finally:
            router.fan_out.tunnels.write_ids.give_back(borrowed)

    def _keep_to_first_targets(self) -> None:
        """Points a batch's steps at the resources that its first attempt was to write."""
        keys = [ref.SerializeToString() for ref in self._refs]
        steps = zip(keys, self._refs, self._targets, strict=True)
        written = {key: ref for key, ref, target in steps if target.method.is_write}
        found = first_targets(self._router, [*written.values()], self._deadline)
        firsts = dict(zip(written, found, strict=False))
        # With other names to read, these are still checked, or the batch could mix two versions.
        reads_others = not firsts.keys() >= set(keys)
        for key, ref in zip(keys, self._refs, strict=True):
            if key in firsts and reads_others:
                ref.uid = firsts[key].uid
            elif key in firsts:
                ref.CopyFrom(firsts[key])

    def _route(self) -> _Responses:
        """Checks and makes the call, and again if the layouts that it was checked on were old."""
        found = self._resolve()
        while True:
            is_checked = False
            try:
                reads: list[PlainRead | None] = []
                for target, given, shard_map in zip(self._targets, self._refs, found, strict=False):
                    reads.append(self._check(target, given, shard_map, reads))
                is_checked = True
                return self._make(found, reads)
            except TensorTableError as error:
                if is_checked and error.reason not in (Reason.NAME_MOVED, Reason.FIELDS_ADDED):
                    raise
                if not (newer := self._router.newer(found, self._refs, self._deadline)):
                    raise
                found = newer

    def _resolve(self) -> list[ShardMap]:
        resolver, deadline = self._router.resolver, self._deadline
        if self._method is m.WRITE_PART:
            return [located(self._router, self._request.head.table, deadline)]
        if not self._refs:
            return []
        try:
            # An upload cannot be sent again, so it must not start on a remembered layout.
            return resolver.resolve(self._refs, deadline, afresh=bool(self._upload))
        except TensorTableError as error:
            number = self._targets[error._positions[0]].number if error._positions else None
            raise in_step(number, error) from None

    def _check(
        self, target: Target, given: Ref, shard_map: ShardMap, earlier: list[PlainRead | None]
    ) -> PlainRead | None:
        """Checks a step against a layout, and has its Ref demand what the checks relied on."""
        method, spec, found = target.method, shard_map.spec, shard_map.description
        target.ref.CopyFrom(given)
        target.ref.spec_id = found.spec_id
        try:
            spec.check_kind(*target.kinds)
            if method in OPERATIONS:
                if not shard_map.shards:
                    raise not_initialized()
                return PlainRead(target, shard_map, earlier)
            if method in (m.RESTORE, m.OPEN_INSTANT, *WRITE_CHECKS):
                spec.check_mutable()
                # An embedding's size is no part of its specification.
                target.ref.uid = found.uid
            if method in WRITE_CHECKS:
                target.packet.arrays = WRITE_CHECKS[method](spec, found.size, target.packet)
        except TensorTableError as error:
            raise in_step(target.number, error.about(shard_map.label)) from None
        return None

    def _make(self, found: list[ShardMap], reads: list[PlainRead | None]) -> _Responses:
        """Makes the call, and returns once its first response has come."""
        method, requests = self._method, [self._request].copy
        if method in BATCHES:
            self._memory.for_answer(sum(each.least_bytes for each in reads if each))
            prepared = [each.read if each else None for each in reads]
            return batch_responses(self._call(Call(method, requests, None, reads=prepared)))
        if reads and reads[0]:
            return reads[0].run(self._call, self._memory)
        if self._upload:
            parts = partial(self._upload.requests, found[0] if found else None)
            result = self._call(Call(method, parts, only_response, stepwise=True))
        else:
            result = self._call(Call(method, requests, self._reader))
        return iter([result] if isinstance(result, Packet) else result)

    def _call(self, call: Call[Any]) -> Any:
        # Its meter starts afresh, as the answer to any earlier call has been passed on.
        router = self._router.forwarding(self._router.write_id, self._memory.meter)
        try:
            return router.call(call, self._deadline)
        except UnavailableError as error:
            # These reasons promise that nothing happened, which is true of only one shard.
            if call.method.is_write and error.reason in (Reason.OVERLOADED, Reason.STARTING):
                raise UnavailableError(str(error), Reason.UNREACHABLE) from None
            raise
