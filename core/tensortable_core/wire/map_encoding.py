"""A TensorMap as bytes that users keep, so every version written must stay readable.

Version 1: the magic and the version, any number of Entries messages each led by its length as a
varint, and the CRC-32 of all that, little-endian.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator

from tensortable_core.arrays import Array
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.tensor_map import Entry, Meter, unmetered
from tensortable_core.limits import PART_BYTES
from tensortable_core.packed_tensors import unpack
from tensortable_core.proto.tensor_maps_pb2 import Entries
from tensortable_core.strings import Strings
from tensortable_core.wire.codec import decode, size_of, tag_of
from tensortable_core.wire.fields import Pieces, read_varint, tensor_field, varint

_MAGIC = b"TTMAP"
_VERSION = 1
HEADER = _MAGIC + bytes([_VERSION])
_CHECKSUM_BYTES = 4
# The CRC-32 of any bytes that end in the CRC-32 of the others.
_CHECKSUM_OF_WHOLE = 0x2144DF1C
_MAX_VARINT_BYTES = 10


def entry_messages(entries: Iterable[Entry], *, with_values: bool) -> Iterator[Pieces]:
    """The entries in one or more serialised Entries messages of a modest size."""
    keys, values, size = _Fields("keys"), _Fields("values"), 0
    for entry in entries:
        if size and size + entry.nbytes > PART_BYTES:
            yield keys.pieces() + values.pieces()
            keys, values, size = _Fields("keys"), _Fields("values"), 0
        keys.add(entry.packed_key)
        if with_values:
            values.add(entry.packed_value)
        size += entry.nbytes
    yield keys.pieces() + values.pieces()


class _Fields:
    """Turns packed tensors into one repeated Tensor field, without unpacking each."""

    def __init__(self, name: str) -> None:
        self._tag, self._size = tag_of(Entries, name), 0
        self._pieces: Pieces = []
        # What goes before and after the data, which a header and a length mostly decide.
        self._frames: dict[tuple[bytes, int], tuple[bytes, bytes]] = {}

    def add(self, packed: bytes) -> None:
        start, length = 2 + 8 * packed[1], len(packed)
        self._size += length
        if frame := self._frames.get((packed[:start], length)):
            self._pieces += frame[0], packed[start:], frame[1]
            return
        pieces = tensor_field(self._tag, array := unpack(packed))
        self._pieces += pieces
        if not isinstance(array, Strings) or array.size == 1:
            before, _, *after = pieces
            self._frames[packed[:start], length] = bytes(before), b"".join(after)

    def pieces(self) -> Pieces:
        """They are joined, unless that would copy a large tensor."""
        return [b"".join(self._pieces)] if self._size <= PART_BYTES else self._pieces


def encode_map(entries: Iterable[Entry]) -> Iterator[bytes | memoryview]:
    """The encoding, piece by piece."""
    return encode_messages(entry_messages(entries, with_values=True))


def encode_messages(messages: Iterable[Pieces]) -> Iterator[bytes | memoryview]:
    """The encoding of these serialised Entries messages, piece by piece."""
    checksum = zlib.crc32(HEADER)
    yield HEADER
    for message in messages:
        pieces: Pieces = [varint(size_of(message)), *message]
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
            yield piece
    yield checksum.to_bytes(_CHECKSUM_BYTES, "little")


def decode_map(data: memoryview, meter: Meter = unmetered) -> Iterator[Entry]:
    """The entries of an encoded map, once its format has been checked."""
    rest = data

    def read(count: int) -> memoryview:
        nonlocal rest
        taken, rest = rest[:count], rest[count:]
        return taken

    for keys, values in decode_parts(read, checked_size([data])):
        yield from (Entry.of(key, value, meter) for key, value in zip(keys, values, strict=True))


def checked_size(blocks: Iterable[bytes | memoryview]) -> int:
    """Checks an encoding's header and checksum, and gives its size.

    It comes in blocks, of which only the last may be shorter than the header.
    """
    size, checksum = 0, 0
    for block in blocks:
        if not size:
            _check_header(block)
        size, checksum = size + len(block), zlib.crc32(block, checksum)
    if size < len(HEADER) + _CHECKSUM_BYTES:
        raise _undecodable("they are not from TensorMap.encode()")
    if checksum != _CHECKSUM_OF_WHOLE:
        raise _undecodable("they are damaged or cut short")
    return size


def _check_header(start: bytes | memoryview) -> None:
    if len(start) < len(HEADER) or start[: len(_MAGIC)] != _MAGIC:
        raise _undecodable("they are not from TensorMap.encode()")
    if (version := start[len(_MAGIC)]) != _VERSION:
        raise _undecodable(f"they have version {version}, and this release reads {_VERSION}")


def decode_parts(
    read: Callable[[int], bytes | memoryview], size: int
) -> Iterator[tuple[list[Array], list[Array]]]:
    """The keys and values in each message of a checked encoding, which is read from its start."""
    left = size - len(read(len(HEADER))) - _CHECKSUM_BYTES
    while left:
        prefix = bytes(read(1))
        while prefix[-1:] >= b"\x80" and len(prefix) < _MAX_VARINT_BYTES and (byte := read(1)):
            prefix += byte
        try:
            length = read_varint(memoryview(prefix), 0)[0]
        except IndexError:
            length = size
        if (left := left - len(prefix) - length) < 0:
            raise _undecodable("they end in the middle of an entry")
        packet = decode(Entries, read(length))
        keys, values = packet.repeated("keys"), packet.repeated("values")
        if len(keys) != len(values):
            raise _undecodable(f"they have {len(keys)} keys for {len(values)} values")
        yield keys, values


def _undecodable(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"cannot decode a map from these bytes: {problem}", Reason.BAD_VALUE
    )
