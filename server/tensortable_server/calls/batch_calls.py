"""The Batches service."""

from contextlib import ExitStack, aclosing
from functools import partial

from tensortable_core.errors import (
    NotFoundError,
    Reason,
    TensorTableError,
    UnavailableError,
    error_from_status,
)
from tensortable_core.proto import batches_pb2 as pb
from tensortable_core.proto.resource_pb2 import Done
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed
from tensortable_server.calls.batch_steps import Answers, resolve_steps
from tensortable_server.calls.batch_writes import BatchWrites
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.routes import Responses, Route, download
from tensortable_server.calls.usual_batches import batch_at_once
from tensortable_server.catalog.catalog import Catalog


class BatchCalls:
    def __init__(self, catalog: Catalog, deduplicator: Deduplicator) -> None:
        self._catalog = catalog
        self._deduplicator = deduplicator
        self.routes: list[Route] = [
            download(methods.RUN_BATCH, self.run, at_once=partial(batch_at_once, catalog)),
            download(methods.RUN_WRITE_BATCH, self.run_with_writes),
        ]

    async def run(self, request: Packet[pb.BatchRequest]) -> Responses[pb.BatchResponse]:
        answers = Answers()
        with ExitStack() as holds:
            steps = resolve_steps(self._catalog, request, holds)
            if not all(step.make_reading for step in steps):
                raise malformed("a step that writes needs RunWriteBatch")
            async with aclosing(answers.of(steps)) as responses:
                async for response in responses:
                    yield response
        yield answers.rest()

    async def run_with_writes(
        self, request: Packet[pb.WriteBatchRequest]
    ) -> Responses[pb.BatchResponse]:
        answers = Answers()
        with ExitStack() as holds:
            try:
                writes = BatchWrites(request.head, resolve_steps(self._catalog, request, holds))
            except NotFoundError as error:
                # A name was deleted between an attempt that wrote and this retry of it.
                is_deleted = error.reason == Reason.RESOURCE_NOT_FOUND
                if is_deleted and await self._deduplicator.earlier(request.head.write_id, Done):
                    raise _after_writing(error) from None
                raise
            try:
                async with aclosing(answers.of(writes.early_reads)) as responses:
                    async for response in responses:
                        yield response
                await self._deduplicator.once(request.head.write_id, Done, writes.perform)
                async with aclosing(answers.of(writes.late_reads)) as responses:
                    async for response in responses:
                        yield response
            except TensorTableError as error:
                # The client tries again after UNAVAILABLE, which finishes the batch.
                if isinstance(error, UnavailableError) or not writes.has_begun:
                    raise
                raise _after_writing(error) from None
        yield answers.rest()


def _after_writing(error: TensorTableError) -> TensorTableError:
    message = f"{error}; some or all of the batch's gradients were applied"
    return error_from_status(error.code, message, Reason.PARTIAL_WRITE)
