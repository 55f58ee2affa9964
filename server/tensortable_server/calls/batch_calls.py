"""The handler of RunWriteBatch. RunBatch is served in reads.py."""

from functools import partial

from tensortable_core.errors import (
    NotFoundError,
    Reason,
    TensorTableError,
    UnavailableError,
    error_from_status,
)
from tensortable_core.proto.batches_pb2 import WriteBatchRequest
from tensortable_core.proto.resource_pb2 import Done
from tensortable_core.wire import methods
from tensortable_core.wire.fields import Pieces
from tensortable_server.calls.batch_writes import BatchWrites
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.reads import Answer, Batch, ReadCalls, holding
from tensortable_server.calls.routes import Call, Route


class BatchCalls:
    """The route of RunWriteBatch."""

    def __init__(self, reads: ReadCalls, deduplicator: Deduplicator) -> None:
        self._reads = reads
        self._deduplicator = deduplicator
        decoder = partial(reads.decode_batch, WriteBatchRequest)
        self.routes = [Route(methods.RUN_WRITE_BATCH, self.run, decoder, streams_responses=True)]

    async def run(self, call: Call, batch: Batch) -> Pieces:
        write_id, answer = batch.head.write_id, Answer(call, is_batch=True)
        try:
            self._reads.resolve(batch.steps, may_write=True)
        except NotFoundError as error:
            # A name may have been deleted between an attempt that wrote and this retry of it.
            is_deleted = error.reason == Reason.RESOURCE_NOT_FOUND
            if is_deleted and await self._deduplicator.earlier(write_id, Done):
                raise _after_writing(error) from None
            raise
        writes = BatchWrites(batch.head, batch.steps)
        with holding(batch.steps):
            try:
                await answer.read(writes.early_reads)
                await self._deduplicator.once(write_id, Done, writes.perform)
                if writes.late_reads:
                    await answer.send_if_full()
                    await answer.read(writes.late_reads)
            except TensorTableError as error:
                # The client tries again after UNAVAILABLE, which finishes the batch.
                if isinstance(error, UnavailableError) or not writes.has_begun:
                    raise
                raise _after_writing(error) from None
        return answer.take()


def _after_writing(error: TensorTableError) -> TensorTableError:
    message = f"{error}; some or all of the batch's gradients were applied"
    return error_from_status(error.code, message, Reason.PARTIAL_WRITE)
