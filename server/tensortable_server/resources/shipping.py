"""Whole contents as records, which a primary sends to a follower that needs a new copy."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensortable_core.arrays import Array
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.contents import Contents
from tensortable_core.kernels.reads import Piece
from tensortable_core.kernels.scans import Scan
from tensortable_core.kernels.tensor_map import Entry, MapContents
from tensortable_core.limits import MIB
from tensortable_core.settings import NO_PROGRESS, Progress
from tensortable_core.spec import Kind, Spec
from tensortable_server import work
from tensortable_server.receipts import Receipt
from tensortable_server.storage.records import Record, encode_record

# Runs a job that reads contents, given its cost.
_Reader = Callable[[int, Callable[[], Piece]], Awaitable[Piece]]


@dataclass(frozen=True)
class Shipment:
    """Contents to send, with all else that a replica has."""

    spec: Spec
    progress: Progress
    receipts: Sequence[Receipt]
    last_write: int
    # Each call yields the records' bodies from the start, some at a time.
    bodies: Callable[[], AsyncIterator[list[bytes]]]
    # Whether it goes to a follower that is out of sync.
    is_repair: bool = False


def shipment_of(
    spec: Spec, contents: Contents, receipts: Sequence[Receipt], last_write: int
) -> Shipment:
    """For contents that do not change meanwhile."""
    if isinstance(contents, MapContents):
        bodies = partial(_entry_bodies, list(contents.entries()))
        return Shipment(spec, NO_PROGRESS, receipts, last_write, bodies)
    scan = Scan(contents, with_state=True, with_expired=True)
    return Shipment(spec, scan.progress, receipts, last_write, partial(row_bodies, spec, scan))


async def row_bodies(
    spec: Spec, scan: Scan, read: _Reader = work.run
) -> AsyncIterator[list[bytes]]:
    start = 0
    while start < scan.count:
        piece = await read(scan.piece_bytes, partial(scan.piece, start, scan.piece_bytes))
        arrays: list[Array] = piece.arrays
        if spec.kind is Kind.EMBEDDING:
            arrays = [np.arange(start, piece.stop), *arrays]
        width = 1 + len(spec.fields)
        yield [_body(Change(arrays[0], arrays[1:width], arrays[width:]))]
        start = piece.stop


async def _entry_bodies(entries: list[Entry]) -> AsyncIterator[list[bytes]]:
    left = iter(entries)

    def take() -> list[bytes]:
        bodies, nbytes = list[bytes](), 0
        while nbytes < MIB and (entry := next(left, None)):
            bodies.append(_body(Change(entry.key, [entry.value])))
            nbytes += entry.nbytes
        return bodies

    while bodies := await work.in_thread(take):
        yield bodies


def _body(change: Change) -> bytes:
    return b"".join(encode_record(Record(change, None, 0, 0)))
