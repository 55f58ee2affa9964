"""A TensorMap as bytes that users keep, so every version written must stay readable.

Version 1: the magic and the version, any number of Entries messages each led by its length as a
varint, and the CRC-32 of all that, little-endian.
"""

import zlib
from collections.abc import Iterable, Iterator

from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.tensor_map import Entry, Meter, unmetered
from tensortable_core.limits import PART_BYTES
from tensortable_core.proto.tensor_maps_pb2 import Entries
from tensortable_core.wire.codec import Packet, decode, encode, size_of
from tensortable_core.wire.fields import Pieces, read_varint, varint

_MAGIC = b"TTMAP"
_VERSION = 1
_CHECKSUM_BYTES = 4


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
    header = _MAGIC + bytes([_VERSION])
    checksum = zlib.crc32(header)
    yield header
    for packet in entry_packets(entries, with_values=True):
        message = encode(packet)
        pieces: Pieces = [varint(size_of(message)), *message]
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
            yield piece
    yield checksum.to_bytes(_CHECKSUM_BYTES, "little")


def decode_map(data: memoryview, meter: Meter = unmetered) -> Iterator[Entry]:
    """The entries of an encoded map, once its format has been checked."""
    if len(data) <= len(_MAGIC) + _CHECKSUM_BYTES or data[: len(_MAGIC)] != _MAGIC:
        raise _undecodable("they are not from TensorMap.encode()")
    if (version := data[len(_MAGIC)]) != _VERSION:
        raise _undecodable(f"they have version {version}, and this server reads {_VERSION}")
    body = data[:-_CHECKSUM_BYTES]
    if zlib.crc32(body) != int.from_bytes(data[-_CHECKSUM_BYTES:], "little"):
        raise _undecodable("they are damaged or cut short")
    position = len(_MAGIC) + 1
    while position < len(body):
        try:
            size, position = read_varint(body, position)
        except IndexError:
            size = len(body)
        if position + size > len(body):
            raise _undecodable("they end in the middle of an entry")
        packet = decode(Entries, body[position : position + size])
        keys, values = packet.repeated("keys"), packet.repeated("values")
        if len(keys) != len(values):
            raise _undecodable(f"they have {len(keys)} keys for {len(values)} values")
        yield from (Entry(key, value, meter) for key, value in zip(keys, values, strict=True))
        position += size


def _undecodable(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"cannot decode a map from these bytes: {problem}", Reason.BAD_VALUE
    )
