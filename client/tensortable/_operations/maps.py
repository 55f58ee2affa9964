"""TensorMap operations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tensortable._arguments import checked_destination, checked_flag
from tensortable._arrays.inputs import to_natural
from tensortable._arrays.outputs import to_numpy
from tensortable._arrays.tensor_lists import from_packed
from tensortable._arrays.typed_outputs import NO_DEFAULT
from tensortable._operations.creation import create, make, make_with
from tensortable._operations.target import Resolved, Target, attempt_on_all
from tensortable._session import Context
from tensortable._transport.calls import Call, streamed, unary
from tensortable_core.arrays import Mask, Numbers
from tensortable_core.dtypes import parse_dtype
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.tensor_map import checked_values
from tensortable_core.packed_tensors import checked_list
from tensortable_core.parameters import bad_argument
from tensortable_core.proto import tensor_maps_pb2 as pb
from tensortable_core.proto.resource_pb2 import Destination, Ref
from tensortable_core.spec import MAP_SPEC
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.specs import enum_number
from tensortable_core.wire.stored import stored_from_message

# The keys, and any values.
_Entries = tuple[list[Numbers], list[Numbers]]


def insert(context: Context, resolved: Resolved, key: Any, value: Any, *, overwrite: bool) -> bool:
    keep_existing = not checked_flag(overwrite, "overwrite")
    head = pb.InsertEntryRequest(map=resolved.write_ref, keep_existing=keep_existing)
    request = Packet(head, key=to_natural(key, "key"), value=to_natural(value, "value"))
    return context.ask(methods.INSERT_ENTRY, request, stepwise=True, is_bound=True).head.stored


def lookup(context: Context, resolved: Resolved, key: Any) -> Numbers:
    return _tensor(context.ask(methods.LOOKUP_ENTRY, _entry_request(resolved, key)))


def erase(context: Context, resolved: Resolved, key: Any) -> None:
    request = Packet(pb.EraseEntryRequest(map=resolved.write_ref), key=to_natural(key, "key"))
    context.ask(methods.ERASE_ENTRY, request, is_bound=True)


def has_key(context: Context, resolved: Resolved, key: Any) -> bool:
    return context.ask(methods.HAS_ENTRY, _entry_request(resolved, key)).head.found


def insert_many(
    context: Context, resolved: Resolved, keys: Strings, values: Strings, *, overwrite: bool
) -> Mask:
    checked_values(Change(keys, [values], is_packed=True))
    keep_existing = not checked_flag(overwrite, "overwrite")
    head = pb.InsertEntriesRequest(map=resolved.write_ref, keep_existing=keep_existing)
    request = Packet(head, keys=keys, values=values)
    reply = context.ask(methods.INSERT_ENTRIES, request, stepwise=True, is_bound=True)
    return stored_from_message(reply.head, len(keys))


def lookup_many(context: Context, resolved: Resolved, keys: Strings, default: Any) -> list[Any]:
    def read(responses: Iterable[Packet[pb.LookupEntriesResponse]]) -> list[Any]:
        values = []
        for response in responses:
            values += from_packed(checked_list(response.required("values"), "values"), default)
        if len(values) != len(keys):
            raise malformed("the answer does not have a value for each key")
        return values

    head = pb.LookupEntriesRequest(map=resolved.read_ref, missing_ok=default is not NO_DEFAULT)
    return context.call(Call(methods.LOOKUP_ENTRIES, [Packet(head, keys=keys)].copy, read))


def erase_many(context: Context, resolved: Resolved, keys: Strings, *, missing_ok: bool) -> None:
    missing_ok = checked_flag(missing_ok, "missing_ok")
    request = Packet(
        pb.EraseEntriesRequest(map=resolved.write_ref, missing_ok=missing_ok), keys=keys
    )
    context.ask(methods.ERASE_ENTRIES, request, is_bound=True)


def _entry_request(resolved: Resolved, key: Any) -> Packet[pb.EntryRequest]:
    return Packet(pb.EntryRequest(map=resolved.read_ref), key=to_natural(key, "key"))


def _tensor(response: Packet[pb.TensorResponse]) -> Numbers:
    return to_numpy(response.required("tensor"))


def _read_entries(responses: Iterable[Packet[pb.Entries]]) -> _Entries:
    keys: list[Numbers] = []
    values: list[Numbers] = []
    for response in responses:
        keys += map(to_numpy, response.repeated("keys"))
        values += map(to_numpy, response.repeated("values"))
    return keys, values


def entries(
    context: Context, resolved: Resolved, *, with_values: bool, limit: int | None = None
) -> _Entries:
    request = pb.ListEntriesRequest(map=resolved.read_ref, with_values=with_values, limit=limit)
    keys, values = context.call(streamed(methods.LIST_ENTRIES, request, _read_entries))
    return keys[:limit], values[:limit]


def open_entries(context: Context, resolved: Resolved) -> Iterator[Packet[pb.Entries]]:
    """Starts a download of the entries of one instant."""
    request = pb.ListEntriesRequest(map=resolved.read_ref, with_values=True)
    return context.call(streamed(methods.LIST_ENTRIES, request, None))


def stack_keys(context: Context, resolved: Resolved, key_dtype: Any) -> Numbers:
    dtype = enum_number(parse_dtype(key_dtype, "key_dtype"))
    request = pb.StackKeysRequest(map=resolved.read_ref, key_dtype=dtype)
    return _tensor(context.ask(methods.STACK_KEYS, request))


def copy(context: Context, resolved: Resolved, name: str | None) -> Target:
    destination = checked_destination(resolved.ref.container, name)
    request = pb.CopyMapRequest(map=resolved.read_ref, destination=destination)
    return make_with(context, methods.COPY_MAP, request)


def add(context: Context, left: Target, right: Target) -> Target:
    def with_refs(refs: list[Ref]) -> Target:
        destination = Destination(container=left.container)
        request = pb.AddMapsRequest(map=refs[0], other=refs[1], destination=destination)
        return make_with(context, methods.ADD_MAPS, request)

    return attempt_on_all(context, [left, right], with_refs)


def zeros_like(context: Context, target: Target) -> Target:
    target.describe(context)
    return create(context, Destination(container=target.container), MAP_SPEC)


def encode(context: Context, resolved: Resolved) -> bytes:
    request = pb.EncodeMapRequest(map=resolved.read_ref)
    encoded = context.ask(methods.ENCODE_MAP, request, stepwise=True).required("tensor")
    assert isinstance(encoded, np.ndarray)
    return encoded.tobytes()


def decode(context: Context, container: str, data: bytes) -> Target:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise bad_argument("data", "the bytes from TensorMap.encode()", data)
    head = pb.DecodeMapRequest(destination=Destination(container=container))
    request = Packet(head, encoded=np.frombuffer(bytes(data), np.uint8))
    return make(context, head.destination, unary(methods.DECODE_MAP, request, stepwise=True))[0]
