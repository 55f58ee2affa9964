"""The handler of RunWriteBatch, which checks all the steps and then writes each resource once.

RunBatch is served in reads.py.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from tensortable_core.answer_limits import check_answer_size
from tensortable_core.arrays import Array, concatenate
from tensortable_core.errors import (
    NotFoundError,
    Reason,
    TensorTableError,
    UnavailableError,
    error_from_status,
)
from tensortable_core.kernels.deltas import Deltas
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.reads import check_floats, missing_key
from tensortable_core.kernels.rows import KEY_COST
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.words import take_rows
from tensortable_core.kernels.writes import Steps, Write
from tensortable_core.proto.batches_pb2 import WriteBatchRequest
from tensortable_core.proto.instants_pb2 import TakenSteps
from tensortable_core.proto.resource_pb2 import Done
from tensortable_core.sharding import uid_tag
from tensortable_core.shared_errors import check_step_count, read_between_writes
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.write_ids import id_of_batch
from tensortable_server import work
from tensortable_server.calls.deduplication import Deduplicator, check_writer
from tensortable_server.calls.ranks import Rendezvous, check_rank
from tensortable_server.calls.reads import Answer, Batch, ReadCalls, ReadStep, Step, holding
from tensortable_server.calls.routes import Call, Route
from tensortable_server.calls.step_gate import StepGate
from tensortable_server.calls.write_calls import gradients_of
from tensortable_server.receipts import receipt_for
from tensortable_server.resources import writer
from tensortable_server.resources.resource import Resource


class BatchCalls:
    """The route of RunWriteBatch."""

    def __init__(self, reads: ReadCalls, deduplicator: Deduplicator, gate: StepGate) -> None:
        self._reads, self._gate = reads, gate
        self._deduplicator = deduplicator
        self._ranks: Rendezvous[_BatchWrites] = Rendezvous()
        decoder = partial(reads.decode_batch, WriteBatchRequest)
        self.routes = [Route(methods.RUN_WRITE_BATCH, self.run, decoder, streams_responses=True)]

    async def run(self, call: Call, batch: Batch) -> Pieces:
        """Runs the early reads, then the writes once for each write id, and then the late reads."""
        write_id, answer = batch.head.write_id, Answer(call, is_batch=True)
        try:
            self._reads.resolve(batch.steps, may_write=True)
        except NotFoundError as error:
            # A name may have been deleted between an attempt that wrote and this retry of it.
            is_deleted = error.reason == Reason.RESOURCE_NOT_FOUND
            if is_deleted and await self._deduplicator.earlier(write_id, Done):
                raise _after_writing(error) from None
            raise
        writes = _BatchWrites(batch.head, batch.steps, self._gate)
        with holding(batch.steps):
            try:
                await answer.read(writes.early_reads)
                await self._deduplicator.once(write_id, Done, partial(self._write, writes))
                if writes.late_reads:
                    await answer.send_if_full()
                    await answer.read(writes.late_reads)
            except TensorTableError as error:
                # The client tries again after UNAVAILABLE, which finishes the batch.
                if isinstance(error, UnavailableError):
                    raise
                self._gate.give_up_on([(writes.id.writer, writes.id.sequence)])
                if not writes.has_begun:
                    raise
                raise _after_writing(error) from None
        return answer.take()

    async def _write(self, writes: _BatchWrites) -> Packet[Done]:
        if writes.rank is None:
            await writes.commit([writes])
        # The other ranks do not come again for a step that they know to be done.
        elif not writes.is_done:
            await self._ranks.meet(writes.rank, writes.written, writes, writes.commit)
        return Packet(Done())


def _after_writing(error: TensorTableError) -> TensorTableError:
    message = f"{error}; some or all of the batch's gradients were applied"
    return error_from_status(error.code, message, Reason.PARTIAL_WRITE)


class _BatchWrites:
    """A batch's gradient steps by resource, and its reads before and after them."""

    def __init__(self, head: WriteBatchRequest, steps: list[Step], gate: StepGate) -> None:
        self._gate, self._tags = gate, head.resources
        check_writer(head.batch_id if head.batch_id.writer else head.write_id, "batch id")
        check_step_count(len(self._tags))
        self.id = id_of_batch(head)
        self.rank = head.rank if head.HasField("rank") else None
        if self.rank:
            check_rank(self.rank)
        self._has_written = False
        self._writes: dict[Resource, list[Step]] = {}
        # The reads that come before, and after, the writes of their resource.
        self.early_reads: list[ReadStep] = []
        self.late_reads: list[ReadStep] = []
        read_late = set()
        for step in steps:
            resource = step.resource
            if isinstance(step, ReadStep) and resource in self._writes:
                if step.takers:
                    # Gradients are for floats, which cannot be keys. So a source is never late.
                    with self._writes[resource][0]:
                        check_floats(resource.spec, "apply_gradients")
                self.late_reads.append(step)
                read_late.add(resource)
            elif isinstance(step, ReadStep):
                self.early_reads.append(step)
            elif resource in read_late:
                with step:
                    raise read_between_writes()
            else:
                self._writes.setdefault(resource, []).append(step)

    def _is_written(self, resource: Resource) -> bool:
        receipt = receipt_for(self.id, Done())
        return receipt is not None and resource.receipts.has(receipt)

    @property
    def has_begun(self) -> bool:
        """Whether this attempt, or an earlier one, has written anything."""
        return self._has_written or any(map(self._is_written, self._writes))

    @property
    def is_done(self) -> bool:
        return all(map(self._is_committed, self._writes))

    def _is_committed(self, resource: Resource) -> bool:
        receipt = receipt_for(self.id, Done())
        return (
            writer.has_committed(resource, receipt)
            if resource.replica
            else self._is_written(resource)
        )

    @property
    def written(self) -> tuple[tuple[str, int], ...]:
        """Each resource's uid, with the number of its steps."""
        return tuple((resource.uid, len(steps)) for resource, steps in self._writes.items())

    async def commit(self, ranks: list[_BatchWrites]) -> None:
        """Checks the steps of all the ranks, and then commits them as one transaction."""
        gradients: dict[Resource, list[Deltas]] = {resource: [] for resource in self._writes}
        for resource in self._writes:
            for steps in zip(*(rank._writes[resource] for rank in ranks), strict=True):
                with steps[0]:
                    resource.spec.check_mutable()
                    parts = [await gradients_of(resource, step) for step in steps]
                cost = sum(part.rows.nbytes for part in parts[1:])
                gradients[resource].append(await work.run(cost, partial(_joined, parts)))
                await steps[0].take_turns()
        # One rank's read must not refuse the others' step.
        for step in () if self.rank else self.late_reads:
            with step as resource:
                await _check_read(step, resource, gradients[resource])
            await step.take_turns()
        writes: dict[Resource, Write] = {each: Steps(steps) for each, steps in gradients.items()}
        tags = self._tags or [uid_tag(resource.uid) for resource in writes]
        receipt = receipt_for(self.id, TakenSteps.Taken(resources=tags))
        transaction = writer.Transaction(writes, receipt, is_resumable=True)
        try:
            if receipt and self._tags:
                await self._gate.commit(transaction, gradients)
            else:
                await writer.commit(transaction)
        except TensorTableError:
            assert transaction.failed_at
            with self._writes[transaction.failed_at][0]:
                raise
        finally:
            self._has_written = transaction.has_changed_anything


def _joined(parts: list[Deltas]) -> Deltas:
    """The ranks' gradients as one step, in which a repeated key's are summed."""
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([part.rows for part in parts])
    return replace(parts[0], keys=concatenate([part.keys for part in parts]), rows=rows)


async def _check_read(step: ReadStep, resource: Resource, gradients: list[Deltas]) -> None:
    """Raises now what a read that follows the gradients would be sure to raise later."""
    await work.run(step.nbytes, step.keys)
    with step.cursor_memory():
        cursor = await work.run(step.nbytes, step.open)
    check_answer_size(cursor.count * cursor.least_row_bytes)
    if (keys := cursor.required_keys) is not None:
        check = partial(_check_present, resource.contents_as(TableContents), keys, gradients)
        await resource.read(KEY_COST * len(keys), check)


def _check_present(table: TableContents, keys: Array, gradients: list[Deltas]) -> None:
    """Raises unless each key is in the table, or is about to be."""
    missing = (table.locate(keys) < 0).nonzero()[0]
    if not len(missing):
        return
    both = concatenate([take_rows(keys, missing), *(each.keys for each in gradients)])
    last = KeyBatch(both, table.seed).last_occurrences()
    absent = missing if last is None else missing[last[: len(missing)] < len(missing)]
    if len(absent):
        raise missing_key(
            table.spec, keys, keys.shape, int(absent[0]), "give it a default or an initializer"
        )
