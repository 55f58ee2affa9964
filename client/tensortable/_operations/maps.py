"""TensorMap operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensortable._arguments import checked_flag
from tensortable._arrays.inputs import to_natural
from tensortable._arrays.outputs import to_numpy
from tensortable._operations.catalog import create, make
from tensortable._operations.target import Resolved, Target, attempt_on_all
from tensortable._session import Context
from tensortable._transport.calls import Call, Reader
from tensortable_core.arrays import Numbers
from tensortable_core.dtypes import parse_dtype
from tensortable_core.parameters import bad_argument
from tensortable_core.proto import tensor_maps_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Destination, Ref
from tensortable_core.spec import MAP_SPEC
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import enum_number


def insert(context: Context, resolved: Resolved, key: Any, value: Any, *, overwrite: bool) -> bool:
    keep_existing = not checked_flag(overwrite, "overwrite")
    head = pb.InsertEntryRequest(map=resolved.write_ref, keep_existing=keep_existing)
    request = Packet(head, key=to_natural(key, "key"), value=to_natural(value, "value"))
    return context.ask(methods.INSERT_ENTRY, request, stepwise=True, is_bound=True).head.stored


def lookup(context: Context, resolved: Resolved, key: Any) -> Numbers:
    return _tensor(context.ask(methods.LOOKUP_ENTRY, _entry_request(resolved, key)))


def erase(context: Context, resolved: Resolved, key: Any) -> object:
    request = Packet(pb.EraseEntryRequest(map=resolved.write_ref), key=to_natural(key, "key"))
    return context.ask(methods.ERASE_ENTRY, request, is_bound=True)


def has_key(context: Context, resolved: Resolved, key: Any) -> bool:
    return context.ask(methods.HAS_ENTRY, _entry_request(resolved, key)).head.found


def _entry_request(resolved: Resolved, key: Any) -> Packet[pb.EntryRequest]:
    return Packet(pb.EntryRequest(map=resolved.read_ref), key=to_natural(key, "key"))


def _tensor(response: Packet[pb.TensorResponse]) -> Numbers:
    return to_numpy(response.required("tensor"))


class _EntriesReader(Reader[tuple[list[Numbers], list[Numbers]]]):
    """Gathers a map's keys and any values."""

    def __init__(self) -> None:
        self._keys: list[Numbers] = []
        self._values: list[Numbers] = []

    def add(self, response: Packet[pb.Entries]) -> None:
        self._keys += map(to_numpy, response.repeated("keys"))
        self._values += map(to_numpy, response.repeated("values"))

    def result(self) -> tuple[list[Numbers], list[Numbers]]:
        return self._keys, self._values


def entries(
    context: Context, resolved: Resolved, *, with_values: bool
) -> tuple[list[Numbers], list[Numbers]]:
    requests = [Packet(pb.ListEntriesRequest(map=resolved.read_ref, with_values=with_values))]
    return context.call(Call(methods.LIST_ENTRIES, lambda: requests, _EntriesReader, stepwise=True))


def stack_keys(context: Context, resolved: Resolved, key_dtype: Any) -> Numbers:
    dtype = enum_number(parse_dtype(key_dtype, "key_dtype"))
    return _tensor(
        context.ask(methods.STACK_KEYS, pb.StackKeysRequest(map=resolved.read_ref, key_dtype=dtype))
    )


def copy(context: Context, resolved: Resolved, name: str | None) -> Target:
    def call(destination: Destination) -> Packet[Description]:
        return context.ask(
            methods.COPY_MAP, pb.CopyMapRequest(map=resolved.read_ref, destination=destination)
        )

    return make(context, resolved.ref.container, name, call)


def add(context: Context, left: Target, right: Target) -> Target:
    def with_refs(refs: list[Ref]) -> Target:
        def call(destination: Destination) -> Packet[Description]:
            request = pb.AddMapsRequest(map=refs[0], other=refs[1], destination=destination)
            return context.ask(methods.ADD_MAPS, request)

        return make(context, left.container, None, call)

    return attempt_on_all(context, [left, right], with_refs)


def zeros_like(context: Context, target: Target) -> Target:
    target.describe(context)
    return create(context, target.container, None, MAP_SPEC)


def encode(context: Context, resolved: Resolved) -> bytes:
    request = pb.EncodeMapRequest(map=resolved.read_ref)
    encoded = context.ask(methods.ENCODE_MAP, request, stepwise=True).required("tensor")
    assert isinstance(encoded, np.ndarray)
    return encoded.tobytes()


def decode(context: Context, container: str, data: bytes) -> Target:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise bad_argument("data", "the bytes from TensorMap.encode()", data)
    encoded = np.frombuffer(bytes(data), np.uint8)

    def call(destination: Destination) -> Packet[Description]:
        request = Packet(pb.DecodeMapRequest(destination=destination), encoded=encoded)
        return context.ask(methods.DECODE_MAP, request, stepwise=True)

    return make(context, container, None, call)
