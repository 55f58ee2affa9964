"""Reading the responses of a scan."""

from collections.abc import Iterable, Iterator
from itertools import chain

from tensortable_core.arrays import Array
from tensortable_core.errors import DataLossError, Reason
from tensortable_core.proto.rows_pb2 import ScanResponse
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.reads import scan_checksum


def scanned_arrays(response: Packet[ScanResponse]) -> list[Array]:
    """Any keys, then the values, and then any state."""
    return [array for name in ("keys", "values", "state") for array in response.repeated(name)]


def head_and_parts(
    responses: Iterable[Packet[ScanResponse]],
) -> tuple[ScanResponse, Iterator[list[Array]]]:
    """What the first response says of the whole scan, and the arrays of every response."""
    rest = iter(responses)
    first = next(rest)
    # An iterator lets go of its list at the end, so the first response is not kept throughout.
    return first.head, map(scanned_arrays, chain(iter([first]), rest))


def check_checksum(response: Packet[ScanResponse]) -> None:
    arrays = response.repeated("keys") + response.repeated("values")
    if scan_checksum(arrays) != response.head.checksum:
        raise DataLossError("a part of the download was damaged on its way", Reason.DAMAGED)


def check_row_count(received: int, size: int) -> None:
    if received != size:
        raise DataLossError(f"the download had {received:,} rows of {size:,}", Reason.DAMAGED)
