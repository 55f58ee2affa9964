"""Scans a resource while writes to it go on."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from tensortable_core.arrays import Array
from tensortable_core.errors import Reason, ResourceExhaustedError
from tensortable_core.kernels.scans import PointInTimeScan, Scan
from tensortable_core.limits import format_bytes
from tensortable_core.spec import Spec
from tensortable_server.memory import Account
from tensortable_server.resources.resource import Resource

# What a PointInTimeScan keeps for each row number.
_BYTES_PER_ROW = 8


@asynccontextmanager
async def scanning(
    resource: Resource,
    spec: Spec,
    *,
    at_one_instant: bool,
    with_state: bool = False,
    with_expired: bool = False,
) -> AsyncIterator[Scan]:
    """Starts a scan of the fields in `spec`, and counts its memory for as long as it is in use."""
    contents = resource.rows()
    if not (resource.spec.mutable and (at_one_instant or with_state)):
        yield await resource.scan(resource.expiry_cost, lambda: Scan(contents, spec))
        return
    # It may use the share of calls in transit, so that a full server can still be saved.
    nbytes = _BYTES_PER_ROW * contents.end + with_state * contents.waiting.live_bytes
    if not resource.budget.has_room_for(nbytes):
        raise ResourceExhaustedError(
            f"reading it at one instant needs {format_bytes(nbytes)}, which the server's "
            "memory limit does not leave",
            Reason.MEMORY_LIMIT,
        )
    # A write in a thread may be saving rows, and so reserving, just as the scan ends.
    account, guard, is_over = Account(resource.budget), threading.Lock(), False

    def reserve(nbytes: int) -> None:
        with guard:
            if not is_over:
                account.reserve(nbytes)

    # A cancelled read drops its result, so the scan is kept here, to be closed in any case.
    made: list[PointInTimeScan] = []
    with resource.memory.share(), account:
        account.correct_to(nbytes)
        try:
            await resource.scan(
                4 * nbytes + with_state * contents.waiting.nbytes,
                lambda: made.append(
                    PointInTimeScan(
                        contents, reserve, spec, with_state=with_state, with_expired=with_expired
                    )
                ),
            )
            resource.check_usable()
            yield made[0]
        finally:
            with guard:
                is_over = True
            for scan in made:
                scan.close()


async def pieces_of(resource: Resource, scan: Scan) -> AsyncIterator[list[Array]]:
    """Yields the arrays of each of a scan's pieces, and lets writes run between them."""
    start, nbytes = 0, scan.piece_bytes
    while start < scan.count:
        piece = await resource.scan(nbytes, partial(scan.piece, start, nbytes))
        yield piece.arrays
        start = piece.stop
