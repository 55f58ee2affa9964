"""Which of a write's keys it stored. The server remembers this reply, so it is kept small."""

import numpy as np

from tensortable_core.arrays import Mask
from tensortable_core.proto.tables_pb2 import Stored
from tensortable_core.wire.fields import malformed


def stored_to_message(is_stored: Mask) -> Stored:
    count = int(np.count_nonzero(is_stored))
    if count in (0, len(is_stored)):
        return Stored(count=count)
    return Stored(count=count, bits=np.packbits(is_stored, bitorder="little").tobytes())


def stored_from_message(message: Stored, key_count: int) -> Mask:
    if message.count in (0, key_count):
        return np.full(key_count, bool(message.count))
    bits = np.frombuffer(message.bits, np.uint8)
    if len(bits) != (key_count + 7) // 8:
        raise malformed("the reply does not have a bit for each key")
    return np.unpackbits(bits, count=key_count, bitorder="little").view(np.bool_)
