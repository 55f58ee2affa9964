"""TensorMap operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensortable._arguments import checked_flag
from tensortable._arrays.inputs import to_natural
from tensortable._arrays.outputs import to_numpy
from tensortable._plans.call import Call, Plan, ask, perform, then
from tensortable._plans.catalog import create, make
from tensortable._plans.target import Context, Reach, Target, attempt_on_all
from tensortable_core.arrays import Numbers
from tensortable_core.dtypes import parse_dtype
from tensortable_core.parameters import bad_argument
from tensortable_core.proto import tensor_maps_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Destination, Ref
from tensortable_core.spec import MAP_SPEC
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import enum_number


def insert(reach: Reach, key: Any, value: Any, *, overwrite: bool) -> Plan[bool]:
    keep_existing = not checked_flag(overwrite, "overwrite")
    head = pb.InsertEntryRequest(map=reach.write_ref, keep_existing=keep_existing)
    request = Packet(head, key=to_natural(key, "key"), value=to_natural(value, "value"))
    plan = ask(methods.INSERT_ENTRY, request, stepwise=True, is_bound=True)
    return then(plan, lambda response: bool(response.head.stored))


def lookup(reach: Reach, key: Any) -> Plan[Numbers]:
    return then(ask(methods.LOOKUP_ENTRY, _entry_request(reach, key)), _tensor)


def erase(reach: Reach, key: Any) -> Plan[object]:
    request = Packet(pb.EraseEntryRequest(map=reach.write_ref), key=to_natural(key, "key"))
    return ask(methods.ERASE_ENTRY, request, is_bound=True)


def has_key(reach: Reach, key: Any) -> Plan[bool]:
    plan = ask(methods.HAS_ENTRY, _entry_request(reach, key))
    return then(plan, lambda response: bool(response.head.found))


def _entry_request(reach: Reach, key: Any) -> Packet[pb.EntryRequest]:
    return Packet(pb.EntryRequest(map=reach.read_ref), key=to_natural(key, "key"))


def _tensor(response: Packet[pb.TensorResponse]) -> Numbers:
    return to_numpy(response.required("tensor"))


class _EntriesReader:
    def __init__(self) -> None:
        self._keys: list[Numbers] = []
        self._values: list[Numbers] = []

    def add(self, response: Packet[pb.Entries]) -> None:
        self._keys += map(to_numpy, response.repeated("keys"))
        self._values += map(to_numpy, response.repeated("values"))

    def result(self) -> tuple[list[Numbers], list[Numbers]]:
        return self._keys, self._values


def entries(reach: Reach, *, with_values: bool) -> Plan[tuple[list[Numbers], list[Numbers]]]:
    requests = [Packet(pb.ListEntriesRequest(map=reach.read_ref, with_values=with_values))]
    return perform(Call(methods.LIST_ENTRIES, lambda: requests, _EntriesReader, stepwise=True))


def stack_keys(reach: Reach, key_dtype: Any) -> Plan[Numbers]:
    dtype = enum_number(parse_dtype(key_dtype, "key_dtype"))
    return then(
        ask(methods.STACK_KEYS, pb.StackKeysRequest(map=reach.read_ref, key_dtype=dtype)), _tensor
    )


def copy(context: Context, reach: Reach, name: str | None) -> Plan[Target]:
    def call(destination: Destination) -> Plan[Packet[Description]]:
        return ask(methods.COPY_MAP, pb.CopyMapRequest(map=reach.read_ref, destination=destination))

    return make(context, reach.ref.container, name, call)


def add(context: Context, left: Target, right: Target) -> Plan[Target]:
    def with_refs(refs: list[Ref]) -> Plan[Target]:
        def call(destination: Destination) -> Plan[Packet[Description]]:
            request = pb.AddMapsRequest(map=refs[0], other=refs[1], destination=destination)
            return ask(methods.ADD_MAPS, request)

        return make(context, left.container, None, call)

    return attempt_on_all(context, [left, right], with_refs)


def zeros_like(context: Context, target: Target) -> Plan[Target]:
    yield from target.describe(context)
    return (yield from create(context, target.container, None, MAP_SPEC))


def encode(reach: Reach) -> Plan[bytes]:
    plan = ask(methods.ENCODE_MAP, pb.EncodeMapRequest(map=reach.read_ref), stepwise=True)
    return then(plan, lambda response: response.required("tensor").tobytes())


def decode(context: Context, container: str, data: bytes) -> Plan[Target]:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise bad_argument("data", "the bytes from TensorMap.encode()", data)
    encoded = np.frombuffer(bytes(data), np.uint8)

    def call(destination: Destination) -> Plan[Packet[Description]]:
        request = Packet(pb.DecodeMapRequest(destination=destination), encoded=encoded)
        return ask(methods.DECODE_MAP, request, stepwise=True)

    return make(context, container, None, call)
