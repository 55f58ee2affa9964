"""De-duplicates writes, so that a retried one takes effect once (see WriteId)."""

from __future__ import annotations

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial

from tensortable_core import limits
from tensortable_core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    Reason,
    TensorTableError,
    UnavailableError,
    error_from_status,
)
from tensortable_core.limits import MAX_WRITER_BYTES, WRITE_MEMORY_SECONDS
from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.wire.codec import M, Packet, parse
from tensortable_server import work
from tensortable_server.receipts import Receipt


@dataclass(slots=True)
class _LatestWrite:
    """A writer's latest write, with its outcome once it has one."""

    sequence: int
    expires: float
    # While the write runs: a future for each retry that has overtaken it.
    waiters: list[asyncio.Future[None]] | None = None
    reply: bytes | None = None
    refusal: Callable[[], TensorTableError] | None = None

    async def wait(self) -> None:
        """Waits until no attempt at it is running."""
        while self.waiters is not None:
            self.waiters.append(ended := asyncio.get_running_loop().create_future())
            await ended

    def outcome(self, response: type[M]) -> Packet[M] | None:
        """Gives the remembered reply, raises the remembered refusal, or gives None."""
        if self.refusal:
            raise self.refusal()
        return None if self.reply is None else Packet(parse(response, self.reply))


class Deduplicator:
    """Remembers the outcome of each writer's latest write, and gives it to retries."""

    def __init__(self) -> None:
        # By writer, oldest first.
        self._latest: OrderedDict[bytes, _LatestWrite] = OrderedDict()
        self._reply_bytes = 0
        # Until every receipt has been read back, a retry could not be told from a new write.
        self.is_complete = False

    def restore(self, receipts: Iterable[Receipt]) -> None:
        """Takes in the stored receipts at a start. Writes are refused until then."""
        for receipt in sorted(receipts, key=lambda each: (each.expires, each.sequence)):
            known = self._latest.get(receipt.writer)
            if known is None or known.sequence < receipt.sequence:
                expires = time.monotonic() + min(
                    receipt.expires - time.time(), WRITE_MEMORY_SECONDS
                )
                write = _LatestWrite(receipt.sequence, expires, reply=receipt.reply)
                self._forget(receipt.writer)
                self._latest[receipt.writer] = write
                self._reply_bytes += len(receipt.reply)
        self.is_complete = True

    async def earlier(self, write_id: WriteId, response: type[M]) -> Packet[M] | None:
        """The outcome of this write, if it has one already."""
        write = self._entry(write_id)
        await write.wait()
        return write.outcome(response)

    async def once(
        self, write_id: WriteId, response: type[M], perform: Callable[[], Awaitable[Packet[M]]]
    ) -> Packet[M]:
        """Performs the write unless it has an outcome. Once begun, it is never cut short."""
        write = self._entry(write_id)
        if write.waiters is not None:
            await write.wait()
        if reply := write.outcome(response):
            return reply
        write.waiters = []
        return await work.uncancellable(self._record(write_id.writer, write, perform))

    def _entry(self, write_id: WriteId) -> _LatestWrite:
        """Finds or makes a write's entry, and refuses a write that has been superseded."""
        if not self.is_complete:
            raise UnavailableError("the server is still loading its data", Reason.STARTING)
        writer, sequence, latest = write_id.writer, write_id.sequence, self._latest
        if not writer:
            return _LatestWrite(0, 0)
        check_writer(write_id)
        now = time.monotonic()
        while latest and next(iter(latest.values())).expires < now:
            self._forget(next(iter(latest)))
        write = latest.get(writer)
        if not write and len(latest) >= limits.MAX_WRITERS:
            raise _remembers_too_much(f"{limits.MAX_WRITERS:,} writers")
        if not write and self._reply_bytes >= limits.MAX_REPLY_BYTES:
            raise _remembers_too_much(f"{limits.format_bytes(limits.MAX_REPLY_BYTES)} of replies")
        if write and write.sequence > sequence:
            raise superseded()
        if not write or write.sequence < sequence:
            self._forget(writer)
            write = latest[writer] = _LatestWrite(sequence, now)
        write.expires = now + WRITE_MEMORY_SECONDS
        latest.move_to_end(writer)
        return write

    def _forget(self, writer: bytes) -> None:
        if write := self._latest.pop(writer, None):
            self._reply_bytes -= len(write.reply or b"")

    async def _record(
        self, writer: bytes, write: _LatestWrite, perform: Callable[[], Awaitable[Packet[M]]]
    ) -> Packet[M]:
        """Performs the write, and remembers its reply or its refusal."""
        try:
            reply = await perform()
        except TensorTableError as error:
            # A refusal is final, or a delayed copy could succeed after the caller was told of it.
            if error.code is not UnavailableError.code:
                write.refusal = partial(error_from_status, error.code, str(error), error.reason)
            raise
        finally:
            waiters, write.waiters = write.waiters or [], None
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
        write.reply = reply.head.SerializeToString()
        if self._latest.get(writer) is write:
            self._reply_bytes += len(write.reply)
        return reply


def superseded() -> FailedPreconditionError:
    return FailedPreconditionError("its writer has since sent a later write", Reason.SUPERSEDED)


def _remembers_too_much(limit: str) -> UnavailableError:
    return UnavailableError(f"the server remembers its limit of {limit}", Reason.OVERLOADED)


def check_writer(given: WriteId, what: str = "write id") -> None:
    if len(given.writer) > MAX_WRITER_BYTES:
        raise InvalidArgumentError(
            f"a {what}'s writer is at most {MAX_WRITER_BYTES} bytes", Reason.OVER_LIMIT
        )
