"""Runs a reading under its resource's lock, for one response or for a stream of them."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

from tensortable_core import limits
from tensortable_core.arrays import Array, concatenate, row_spans, run_bytes
from tensortable_core.errors import Reason, ResourceExhaustedError
from tensortable_core.kernels.reads import Cursor, Piece
from tensortable_core.kernels.rows import KEY_COST, RowContents
from tensortable_core.kernels.scans import Scan
from tensortable_core.limits import ATOMIC_BYTES, MIB, PART_BYTES, format_bytes
from tensortable_core.strings import Strings
from tensortable_core.wire.codec import M, Packet
from tensortable_server import work
from tensortable_server.memory import MemoryBudget
from tensortable_server.resources.resource import Resource

T = TypeVar("T")

# Each message costs about as much as copying half a MiB, and a larger part would need a thread.
_ANSWER_PART_BYTES = 3 * PART_BYTES
# An answer a little over that is not worth a second message.
_SINGLE_PART_BYTES = 5 * PART_BYTES
# Cursor short strings takes this many times their offsets in temporaries.
_OFFSET_COPIES = 16
_TEXT_STEP_BYTES = 2 * MIB


async def checked(request: Packet[Any], check: Callable[[], T]) -> T:
    """Runs checks that go through the request's arrays."""
    cost = sum(array.nbytes for arrays in request.arrays.values() for array in arrays)
    return await work.run(cost, check)


async def reading_of(
    resource: Resource, request: Packet[M], make: Callable[[RowContents, Packet[M]], Cursor]
) -> Cursor:
    contents = resource.rows()
    return await checked(request, lambda: make(contents, request))


def is_quick(resource: Resource, reading: Cursor) -> bool:
    """Whether its answer is one part that needs no thread, lock or memory."""
    # The size of an answer of strings is only a guess.
    return not resource.spec.has_text and has_room_at_once(
        resource, reading.count * reading.row_bytes, reading.count * reading.row_cost
    )


def has_room_at_once(resource: Resource, nbytes: int, cost: int) -> bool:
    is_cheap = cost <= work.INLINE_COST
    return is_cheap and not resource.is_being_written and fits_one_part(resource.budget, nbytes)


def fits_one_part(budget: MemoryBudget, nbytes: int) -> bool:
    return nbytes <= _SINGLE_PART_BYTES and budget.is_roomy(nbytes)


def can_answer_at_once(resource: Resource, keys: Array) -> bool:
    """Before any reading is made, for rows of plain numbers."""
    nbytes = keys.size * resource.spec.row_bytes
    cost = nbytes + keys.size * KEY_COST + keys.nbytes
    return not resource.unusable and has_room_at_once(resource, nbytes, cost)


def quick_answer(resource: Resource, reading: Cursor) -> list[Array]:
    piece = reading.piece(0, ATOMIC_BYTES)
    resource.hits += piece.hits
    resource.misses += piece.misses
    return piece.arrays


def answer_at_once(resource: Resource, reading: Cursor) -> list[Array] | None:
    """The reading's flat arrays, if it is quick."""
    return quick_answer(resource, reading) if is_quick(resource, reading) else None


async def whole_answer(resource: Resource, reading: Cursor, instead: str) -> list[Array]:
    """The reading's arrays, shaped like its keys."""
    if reading.count <= 1 or reading.count * reading.least_row_bytes <= ATOMIC_BYTES:
        with _counted(resource, reading, ATOMIC_BYTES):
            piece = await _piece(resource, reading, 0, ATOMIC_BYTES)
        if piece.stop == reading.count:
            return [array.reshape(reading.shape + array.shape[1:]) for array in piece.arrays]
    raise ResourceExhaustedError(
        f"the answer is over the {format_bytes(ATOMIC_BYTES)} of one message; {instead}",
        Reason.ANSWER_TOO_LARGE,
    )


async def answer_in_parts(resource: Resource, reading: Cursor) -> AsyncIterator[list[Array]]:
    """The reading's flat arrays, in one or more parts. No lock is held while a part is sent."""
    # What cannot change is read in small pieces, which stay in cache and overlap with sending.
    max_bytes = ATOMIC_BYTES if resource.spec.mutable else _ANSWER_PART_BYTES
    check_answer_size(reading.count * reading.least_row_bytes)
    start = sent = 0
    with _counted(resource, reading, max_bytes), resource.memory.share():
        while True:
            piece = await _piece(resource, reading, start, max_bytes)
            check_answer_size(sent := sent + sum(array.nbytes for array in piece.arrays))
            for part in _in_parts(piece.arrays):
                yield part
            if (start := piece.stop) >= reading.count:
                return
            del piece, part


async def scan_in_parts(
    resource: Resource, scan: Scan, *, large: bool
) -> AsyncIterator[list[Array]]:
    """The same for a scan. Its pieces are not counted, as its reader may keep one for any time."""
    start = 0
    with resource.memory.share():
        while True:
            piece = await _piece(resource, scan, start, scan.piece_bytes if large else MIB)
            for part in [piece.arrays] if large else _in_parts(piece.arrays):
                yield part
            if (start := piece.stop) >= scan.count:
                return


def _in_parts(arrays: list[Array]) -> Iterator[list[Array]]:
    if sum(array.nbytes for array in arrays) <= _SINGLE_PART_BYTES:
        yield arrays
        return
    for span in row_spans(arrays, _ANSWER_PART_BYTES):
        yield [array[span] for array in arrays]


def _counted(resource: Resource, reading: Cursor, max_bytes: int) -> AbstractContextManager[None]:
    rows = min(reading.count, max_bytes // reading.row_bytes + 1)
    nbytes = rows * (reading.row_bytes + 16)
    if reading.row_bytes > _TEXT_STEP_BYTES:
        # A row cannot be cut, and a default makes one from nothing, so its temporaries count too.
        offsets = sum(field.row_bytes for field in resource.spec.fields if field.dtype.is_string)
        if offsets or reading.row_bytes > ATOMIC_BYTES:
            nbytes += 3 * reading.row_bytes + _OFFSET_COPIES * offsets
    return resource.budget.transit(nbytes, is_essential=True)


def check_answer_size(nbytes: int) -> None:
    if nbytes > limits.MAX_ANSWER_BYTES:
        raise ResourceExhaustedError(
            f"the answer is over the limit of {format_bytes(limits.MAX_ANSWER_BYTES)}",
            Reason.ANSWER_TOO_LARGE,
        )


async def _piece(resource: Resource, reading: Cursor, start: int, max_bytes: int) -> Piece:
    rows = min(reading.count - start, max_bytes // reading.row_bytes + 1)
    job: Callable[[], Piece] = partial(reading.piece, start, max_bytes)
    fields = resource.spec.fields
    step_bytes = run_bytes(_TEXT_STEP_BYTES, 2 * len(fields))
    is_large = min(rows * reading.row_bytes, max_bytes) > step_bytes
    if is_large and resource.spec.has_text:
        job = partial(_text_piece, reading, start, max_bytes, step_bytes, len(fields))
    piece = await resource.read(rows * reading.row_cost, job)
    resource.hits += piece.hits
    resource.misses += piece.misses
    return piece


def _text_piece(reading: Cursor, start: int, max_bytes: int, step_bytes: int, fields: int) -> Piece:
    """As reading.piece(), but made in small steps, to keep its temporaries small."""
    steps: list[Piece] = []
    while start < reading.count:
        step = reading.piece(start, max(min(max_bytes, step_bytes), 1))
        # A mask and each array's extra offset are not part of any row.
        max_bytes -= sum(
            each.nbytes - 8 * isinstance(each, Strings) for each in step.arrays[:fields]
        )
        if steps and max_bytes < 0:
            break
        steps.append(step)
        start = step.stop
    if len(steps) == 1:
        return steps[0]
    arrays = [concatenate(parts) for parts in zip(*(step.arrays for step in steps), strict=True)]
    hits, misses = sum(step.hits for step in steps), sum(step.misses for step in steps)
    return Piece(arrays, start, hits, misses)
