"""Runs the reads that may need threads, a resource's lock, counted memory or several parts."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, closing
from functools import partial

from tensortable_core.answer_limits import check_answer_size, needs_a_stream
from tensortable_core.arrays import Array, concatenate, row_spans, run_bytes
from tensortable_core.kernels.reads import Cursor, Piece
from tensortable_core.kernels.scans import Scan
from tensortable_core.limits import ATOMIC_BYTES, MIB, PART_BYTES
from tensortable_core.strings import Strings
from tensortable_server.resources.resource import Resource

# Each message costs about as much as copying half a MiB, and a larger part would need a thread.
_ANSWER_PART_BYTES = 3 * PART_BYTES
# An answer up to this size is not worth a second message.
SINGLE_PART_BYTES = 5 * PART_BYTES
# Reading short strings takes this many times their offsets in temporaries.
_OFFSET_COPIES = 16
_TEXT_STEP_BYTES = 2 * MIB


async def read_whole(resource: Resource, cursor: Cursor, streaming_method: str) -> list[Array]:
    """Returns the cursor's flat arrays, or refuses an answer that is too large for one message."""
    if cursor.count <= 1 or cursor.count * cursor.least_row_bytes <= ATOMIC_BYTES:
        with _piece_memory(resource, cursor, ATOMIC_BYTES):
            piece = await _piece(resource, cursor, 0, ATOMIC_BYTES)
        if piece.stop == cursor.count:
            return piece.arrays
    raise needs_a_stream(streaming_method)


async def read_in_parts(
    resource: Resource, cursor: Cursor, send: Callable[[list[Array]], Awaitable[None]]
) -> None:
    """Gives `send` the cursor's flat arrays in one or more parts, and holds no lock meanwhile."""
    check_answer_size(cursor.count * cursor.least_row_bytes)
    max_bytes = ATOMIC_BYTES if resource.spec.mutable else _ANSWER_PART_BYTES
    start = sent = 0
    with _piece_memory(resource, cursor, max_bytes), resource.memory.share():
        while True:
            with closing(_AtomicRead(resource, cursor, start, max_bytes)) as read:
                while piece := await read.next_piece():
                    check_answer_size(sent := sent + sum(array.nbytes for array in piece.arrays))
                    for part in _in_parts(piece.arrays):
                        await send(part)
                    del piece, part
            if (start := read.stop) >= cursor.count:
                return


class _AtomicRead:
    """Up to `max_bytes` of an answer, with no write in between.

    It reads a part at a time, so that rows are sent while in cache and the client receives during
    the next gather. A write does not wait for the client: it has the rest read at once.
    """

    def __init__(self, resource: Resource, cursor: Cursor, start: int, max_bytes: int) -> None:
        self._resource, self._cursor, self.stop, self._room = resource, cursor, start, max_bytes
        self._pieces: deque[Piece] = deque()
        self._error: Exception | None = None
        self._reading = asyncio.Lock()
        # A write that has begun must not have to finish one new read after another.
        is_whole = resource.write_lock.locked()
        is_whole = is_whole or (cursor.count - start) * cursor.row_bytes <= SINGLE_PART_BYTES
        self._piece_bytes = max_bytes if is_whole else _ANSWER_PART_BYTES
        if not is_whole:
            resource.unfinished_reads.add(self._read)

    async def next_piece(self) -> Piece | None:
        if not self._pieces:
            await self._read(self._piece_bytes)
        if self._error:
            try:
                raise self._error
            finally:
                # Or the cycle through its frames would keep the resource's memory.
                self._error = None
        return self._pieces.popleft() if self._pieces else None

    async def _read(self, max_bytes: int = ATOMIC_BYTES) -> None:
        """Reads a piece, if any is left. It keeps an error for the reader, as a writer may call."""
        async with self._reading:
            if self._room <= 0:
                return
            max_bytes = min(max_bytes, self._room)
            try:
                piece = await _piece(self._resource, self._cursor, self.stop, max_bytes)
            except Exception as error:
                self._error, self._room = error, 0
            else:
                self._pieces.append(piece)
                self.stop = piece.stop
                is_last = max_bytes >= self._room or self.stop >= self._cursor.count
                fields = len(self._cursor.fields) or 1
                self._room = 0 if is_last else self._room - _rows_bytes(piece, fields)
            if self._room <= 0:
                self.close()

    def close(self) -> None:
        self._room = 0
        self._resource.unfinished_reads.discard(self._read)


async def scan_in_parts(
    resource: Resource, scan: Scan, *, large: bool
) -> AsyncGenerator[list[Array], None]:
    """Yields a scan's flat arrays. They are not counted, as its client may pause for any time."""
    start = 0
    with resource.memory.share():
        while True:
            piece = await _piece(resource, scan, start, scan.piece_bytes if large else MIB)
            for part in [piece.arrays] if large else _in_parts(piece.arrays):
                yield part
            if (start := piece.stop) >= scan.count:
                return


def _in_parts(arrays: list[Array]) -> Iterator[list[Array]]:
    """Cuts a piece into the parts that are sent as messages."""
    if sum(array.nbytes for array in arrays) <= SINGLE_PART_BYTES:
        yield arrays
        return
    for span in row_spans(arrays, _ANSWER_PART_BYTES):
        yield [array[span] for array in arrays]


def _piece_memory(
    resource: Resource, cursor: Cursor, max_bytes: int
) -> AbstractContextManager[None]:
    """Counts the memory that one of the cursor's pieces takes."""
    rows = min(cursor.count, max_bytes // cursor.row_bytes + 1)
    nbytes = rows * (cursor.row_bytes + 16)
    if cursor.row_bytes > _TEXT_STEP_BYTES:
        # A row is never cut, and a small default can make a large one, so count its temporaries.
        offsets = sum(field.row_bytes for field in cursor.fields if field.dtype.is_string)
        if offsets or cursor.row_bytes > ATOMIC_BYTES:
            nbytes += 3 * cursor.row_bytes + _OFFSET_COPIES * offsets
    return resource.budget.transit(nbytes, is_essential=True)


async def _piece(resource: Resource, cursor: Cursor, start: int, max_bytes: int) -> Piece:
    """Reads one piece under the resource's lock, and counts its hits and misses."""
    rows = min(cursor.count - start, max_bytes // cursor.row_bytes + 1)
    job: Callable[[], Piece] = partial(cursor.piece, start, max_bytes)
    fields = cursor.fields
    step_bytes = run_bytes(_TEXT_STEP_BYTES, 2 * len(fields))
    is_large = min(rows * cursor.row_bytes, max_bytes) > step_bytes
    if is_large and cursor.has_text:
        job = partial(_text_piece, cursor, start, max_bytes, step_bytes, len(fields))
    read = resource.scan if isinstance(cursor, Scan) else resource.read
    piece = await read(rows * cursor.row_cost, job)
    resource.hits += piece.hits
    resource.misses += piece.misses
    return piece


def _text_piece(cursor: Cursor, start: int, max_bytes: int, step_bytes: int, fields: int) -> Piece:
    """Makes a piece of strings in small steps, to keep its temporaries small."""
    steps: list[Piece] = []
    while start < cursor.count:
        step = cursor.piece(start, max(min(max_bytes, step_bytes), 1))
        max_bytes -= _rows_bytes(step, fields)
        if steps and max_bytes < 0:
            break
        steps.append(step)
        start = step.stop
    if len(steps) == 1:
        return steps[0]
    arrays = [concatenate(parts) for parts in zip(*(step.arrays for step in steps), strict=True)]
    hits, misses = sum(step.hits for step in steps), sum(step.misses for step in steps)
    return Piece(arrays, start, hits, misses)


def _rows_bytes(piece: Piece, fields: int) -> int:
    # A mask and each array's extra offset are not part of any row.
    return sum(each.nbytes - 8 * isinstance(each, Strings) for each in piece.arrays[:fields])
