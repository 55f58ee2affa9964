"""Remembered replies, which make a retried write take effect once (see WriteId)."""

from __future__ import annotations

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from grpc import StatusCode

from tensortable_core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    Reason,
    TensorTableError,
    error_from_status,
)
from tensortable_core.limits import WRITE_MEMORY_SECONDS
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.wire.codec import M, Packet, parse
from tensortable_server import work

_MAX_WRITER_BYTES = 64


@dataclass
class _LatestWrite:
    sequence: int
    expires: float
    # Held while the write runs, so that a retry which overtakes it waits for its outcome.
    running: asyncio.Lock = field(default_factory=asyncio.Lock)
    reply: bytes | None = None
    refusal: tuple[StatusCode, str, str] | None = None

    def outcome(self, response: type[M]) -> Packet[M] | None:
        if self.refusal:
            raise error_from_status(*self.refusal)
        return None if self.reply is None else Packet(parse(response, self.reply))


class Replies:
    def __init__(self) -> None:
        # By writer, oldest first.
        self._latest: OrderedDict[bytes, _LatestWrite] = OrderedDict()

    async def earlier(self, write_id: WriteId, response: type[M]) -> Packet[M] | None:
        """The outcome of this write, if it has one already."""
        if not write_id.writer:
            return None
        write = self._entry(write_id)
        async with write.running:
            return write.outcome(response)

    async def once(
        self, write_id: WriteId, response: type[M], perform: Callable[[], Awaitable[Packet[M]]]
    ) -> Packet[M]:
        """Performs the write unless it has an outcome. Once begun, it is never cut short."""
        if not write_id.writer:
            return await work.to_the_end(perform())
        write = self._entry(write_id)
        async with write.running:
            return write.outcome(response) or await work.to_the_end(_record(write, perform))

    def _entry(self, write_id: WriteId) -> _LatestWrite:
        if len(write_id.writer) > _MAX_WRITER_BYTES:
            raise InvalidArgumentError(
                f"a write id's writer is at most {_MAX_WRITER_BYTES} bytes", Reason.OVER_LIMIT
            )
        now = time.monotonic()
        while self._latest and next(iter(self._latest.values())).expires < now:
            self._latest.popitem(last=False)
        write = self._latest.get(write_id.writer)
        if write and write.sequence > write_id.sequence:
            raise FailedPreconditionError(
                "its writer has since sent a later write", Reason.SUPERSEDED
            )
        if not write or write.sequence < write_id.sequence:
            write = self._latest[write_id.writer] = _LatestWrite(write_id.sequence, now)
        write.expires = now + WRITE_MEMORY_SECONDS
        self._latest.move_to_end(write_id.writer)
        return write


async def _record(write: _LatestWrite, perform: Callable[[], Awaitable[Packet[M]]]) -> Packet[M]:
    try:
        reply = await perform()
    except TensorTableError as error:
        # Remembered too, or a delayed copy could succeed after the caller was told of a refusal.
        if error.code is not StatusCode.UNAVAILABLE:
            write.refusal = (error.code, str(error), error.reason)
        raise
    write.reply = reply.head.SerializeToString()
    return reply
