"""The checksum of a part of a scan."""

from collections.abc import Sequence

import xxhash

from tensortable_core.arrays import Array, raw_bytes
from tensortable_core.strings import Strings


def scan_checksum(arrays: Sequence[Array]) -> int:
    """See ScanResponse.checksum."""
    digest = xxhash.xxh3_64()
    for array in arrays:
        for numbers in (array.data, array.offsets) if isinstance(array, Strings) else (array,):
            digest.update(raw_bytes(numbers))
    return digest.intdigest()
