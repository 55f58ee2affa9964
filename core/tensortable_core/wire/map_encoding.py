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
from tensortable_core.proto.tensor_maps_pb2 import Entries
from tensortable_core.wire.codec import Packet, decode, encode, size_of
from tensortable_core.wire.fields import Pieces, read_varint, varint

_MAGIC = b"TTMAP"
_VERSION = 1
HEADER = _MAGIC + bytes([_VERSION])
_CHECKSUM_BYTES = 4
# The CRC-32 of any bytes that end in the CRC-32 of the others.
_CHECKSUM_OF_WHOLE = 0x2144DF1C
_MAX_VARINT_BYTES = 10


def entry_packets(entries: Iterable[Entry], *, with_values: bool) -> Iterator[Packet[Entries]]:
    """The entries in one or more messages of a modest size."""
    packet, size = Packet(Entries(), keys=[], values=[]), 0
    for entry in entries:
        if size and size + entry.nbytes > PART_BYTES:
            yield packet
            packet, size = Packet(Entries(), keys=[], values=[]), 0
        packet.arrays["keys"].append(entry.key)
        if with_values:
            packet.arrays["values"].append(entry.value)
        size += entry.nbytes
    yield packet


def encode_map(entries: Iterable[Entry]) -> Iterator[bytes | memoryview]:
    """The encoding, piece by piece."""
    return encode_packets(entry_packets(entries, with_values=True))


def encode_packets(packets: Iterable[Packet[Entries]]) -> Iterator[bytes | memoryview]:
    """The encoding of the entries in these messages, piece by piece."""
    checksum = zlib.crc32(HEADER)
    yield HEADER
    for packet in packets:
        message = encode(Packet(Entries(), **packet.arrays))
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
