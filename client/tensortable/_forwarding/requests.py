"""A plain request, decoded into the steps that each reach one resource."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from tensortable_core.proto.batches_pb2 import BatchRequest, KeysFrom, Step
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.shared_errors import check_step_count
from tensortable_core.spec import ROW_KINDS, Kind
from tensortable_core.wire import methods as m
from tensortable_core.wire.codec import Packet, decode, optional_field, parse, tag_of
from tensortable_core.wire.fields import malformed, split_fields
from tensortable_core.wire.methods import Method

BATCHES = (m.RUN_BATCH, m.RUN_WRITE_BATCH)
# The router finds their resources by itself: of any kind, or not yet committed.
_UNRESOLVED = (m.DESCRIBE, m.WRITE_PART, m.COMMIT_LOAD)
# The kinds of resource that a Ref may mean, by the name of its field.
_KINDS = {
    "table": (Kind.TABLE,),
    "embedding": (Kind.EMBEDDING,),
    **dict.fromkeys(("map", "other"), (Kind.MAP,)),
    **dict.fromkeys(("resource", "resources"), ROW_KINDS),
}
_STEPS_TAG = tag_of(BatchRequest, "steps")
_CALL_FIELDS = {tag_of(Step, field): field for field in m.STEPS}


@dataclass
class Target:
    """One Ref of a request, and the call or the step that it is in."""

    method: Method[Any, Any]
    packet: Packet[Any]
    # A part of the packet's head, so a change to it changes the request.
    ref: Ref
    kinds: tuple[Kind, ...]
    # Its step's place in a batch.
    number: int | None = None
    keys_from: KeysFrom | None = None


def decoded(method: Method[Any, Any], message: memoryview) -> tuple[Packet[Any], list[Target]]:
    """The request, and the resources that it reaches."""
    if method not in BATCHES:
        request = decode(method.request, message)
        return request, [] if method in _UNRESOLVED else _targets_in(method, request)
    encoded, others = split_fields(message, (_STEPS_TAG,))
    check_step_count(len(encoded))
    steps, targets = [], []
    for number, (_, step) in enumerate(encoded):
        calls, rest = split_fields(step, _CALL_FIELDS)
        if len(calls) != 1:
            raise malformed(f"a step must have one call; got {len(calls)}")
        field = _CALL_FIELDS[calls[0][0]]
        if m.STEPS[field].is_write and not method.is_write:
            raise malformed("a step that writes needs RunWriteBatch")
        packet = decode(m.STEPS[field].request, calls[0][1])
        steps.append(Packet(head := parse(Step, b"".join(rest))).holding(field, [packet]))
        (target,) = _targets_in(m.STEPS[field], packet)
        targets.append(replace(target, number=number, keys_from=optional_field(head, "keys_from")))
    return Packet(parse(method.request, b"".join(others))).holding("steps", steps), targets


def _targets_in(method: Method[Any, Any], packet: Packet[Any]) -> list[Target]:
    targets = []
    for field in method.ref_fields:
        given = getattr(packet.head, field)
        for ref in [given] if isinstance(given, Ref) else given:
            targets.append(Target(method, packet, ref, _KINDS[field]))
    return targets
