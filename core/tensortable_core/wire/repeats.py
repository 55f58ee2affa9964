"""Messages that differ from an earlier one only in the numbers at their end.

A trainer makes the same call over and over with other keys. Between two calls a processor loses
its caches, so code that need not run again saves far more than it takes in a tight loop.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensortable_core.arrays import Array, Numbers, Shape
from tensortable_core.limits import KIB
from tensortable_core.proto.batches_pb2 import BatchRequest, Step
from tensortable_core.wire.codec import Packet, decode, tag_of
from tensortable_core.wire.fields import (
    _start_of_numbers,
    decode_tensor,
    field_header,
    locate_fields,
)
from tensortable_core.wire.frames import start_of_frame

_MAX_START_BYTES = 4 * KIB
_MAX_REMEMBERED = 1024
_STEPS_TAG = tag_of(BatchRequest, "steps")
_KEYS_OF_STEP = {"find": "keys", "lookup": "ids"}


@lru_cache(maxsize=4 * _MAX_REMEMBERED)
def start_of_array(field_tag: int, dtype: np.dtype[Any], shape: Shape) -> bytes:
    """A Tensor field, up to its numbers."""
    return _start_of_numbers(field_tag, dtype, shape)


@lru_cache(maxsize=_MAX_REMEMBERED)
def start_of_answer(field_tag: int, dtype: np.dtype[Any], shape: Shape) -> bytes:
    """The frame of a response that is one small array and nothing else, up to its numbers."""
    start = start_of_array(field_tag, dtype, shape)
    return start_of_frame(len(start) + math.prod(shape) * dtype.itemsize, last=True) + start


def start_of_step(name: str, size: int) -> bytes:
    """What comes before a call of this size in a BatchRequest."""
    inner = field_header(tag_of(Step, name), size)
    return field_header(_STEPS_TAG, len(inner) + size) + inner


def without(packet: Packet[Any], field: str) -> Packet[Any]:
    """It shares the head, but no array, so it keeps no frame alive."""
    rest = Packet(packet.head)
    rest.arrays = {
        name: [array.copy() for array in arrays]
        for name, arrays in packet.arrays.items()
        if name != field
    }
    return rest


def _with(rest: Packet[Any], field: str, array: Array) -> Packet[Any]:
    packet = Packet(rest.head)
    packet.arrays = {**rest.arrays, field: [array]}
    return packet


class _Known(NamedTuple):
    method: str
    # With no array in `field`.
    packet: Packet[Any]
    field: str
    dtype: np.dtype[Any]
    shape: Shape


class KnownRequests:
    """The packets that it gives share their heads."""

    def __init__(self) -> None:
        # By the size of a frame: the size of its start.
        self._start_sizes: dict[int, int] = {}
        self._known: dict[tuple[int, bytes], _Known] = {}

    def recognise(self, frame: bytes) -> tuple[str, Packet[Any]] | None:
        start = self._start_sizes.get(len(frame), 0)
        known = self._known.get((len(frame), frame[:start]))
        if known is None:
            return None
        last: Numbers = np.ndarray(known.shape, known.dtype, frame, start)
        return known.method, _with(known.packet, known.field, last)

    def learn(self, frame: bytes, method: str, packet: Packet[Any]) -> None:
        """`packet` was decoded from the frame, so its arrays are views of it."""
        if not packet.arrays or packet.children:
            return
        *_, (field, arrays) = packet.arrays.items()
        last = arrays[0]
        # Any bytes are valid integers, and those of other dtypes would have to be checked.
        if len(arrays) > 1 or not isinstance(last, np.ndarray) or last.dtype.kind not in "iu":
            return
        start = len(frame) - last.nbytes
        ends_it = last.ctypes.data == np.frombuffer(frame, np.uint8).ctypes.data + start
        if not (ends_it and last.size and start <= _MAX_START_BYTES):
            return
        if len(self._known) >= _MAX_REMEMBERED:
            self._start_sizes, self._known = {}, {}
        rest = without(packet, field)
        self._start_sizes[len(frame)] = start
        self._known[len(frame), frame[:start]] = _Known(method, rest, field, last.dtype, last.shape)


class KnownSteps:
    """Decodes a batch of finds and lookups, whose heads it shares between batches.

    It goes by all that comes before a step's keys, so their number may change each time.
    """

    def __init__(self) -> None:
        # The step's head, the name of its call, and the call without its keys.
        self._known: dict[tuple[bytes, int, bytes, int], tuple[Step, str, Packet[Any]]] = {}

    def decode(self, message: memoryview, most: int) -> Packet[BatchRequest] | None:
        """None for any other batch, or one of over `most` steps."""
        steps = []
        for field_tag, _, start, end in locate_fields(message, most) or ():
            step = self._step(message[start:end]) if field_tag == _STEPS_TAG else None
            if step is None:
                return None
            steps.append(step)
        return Packet(BatchRequest()).holding("steps", steps) if steps else None

    def _step(self, view: memoryview) -> Packet[Step] | None:
        if not (fields := locate_fields(view)):
            return None
        call_tag, call_at, start, _ = fields[-1]
        call = view[start:]
        if not (fields := locate_fields(call)):
            return None
        keys_tag, keys_at, start, _ = fields[-1]
        if call_at + keys_at > _MAX_START_BYTES:
            return None
        signature = bytes(view[:call_at]), call_tag, bytes(call[:keys_at]), keys_tag
        if (known := self._known.get(signature)) is None:
            if (known := _all_but_keys(decode(Step, view), call_tag, keys_tag)) is None:
                return None
            if len(self._known) >= _MAX_REMEMBERED:
                self._known = {}
            self._known[signature] = known
        head, name, rest = known
        field, step = _KEYS_OF_STEP[name], Packet(head)
        step.children = {name: [_with(rest, field, decode_tensor(call[start:], field))]}
        return step


def _all_but_keys(
    step: Packet[Step], call_tag: int, keys_tag: int
) -> tuple[Step, str, Packet[Any]] | None:
    """None unless the last fields, whose tags these are, were its one call and that one's keys."""
    calls = [(name, call) for name, each in step.children.items() for call in each]
    if len(calls) != 1 or calls[0][0] not in _KEYS_OF_STEP:
        return None
    ((name, call),) = calls
    field = _KEYS_OF_STEP[name]
    are_last = (call_tag, keys_tag) == (tag_of(Step, name), tag_of(type(call.head), field))
    is_usual = are_last and len(call.repeated(field)) == 1
    return (step.head, name, without(call, field)) if is_usual else None
