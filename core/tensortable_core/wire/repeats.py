"""Frames that differ from an earlier one only in the numbers at their end.

A trainer makes the same call over and over with other keys. Between two calls a processor loses
its caches, so code that need not run again saves far more than it takes in a tight loop.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import Message

from tensortable_core.arrays import Numbers, Shape
from tensortable_core.limits import KIB
from tensortable_core.wire.codec import Packet, encode
from tensortable_core.wire.frames import to_frames

_MAX_START_BYTES = 4 * KIB
_MAX_REMEMBERED = 1024


def start_of(packet: Packet[Any], method: str = "") -> bytes:
    """The packet's one frame, but for the data of its last array."""
    ((frame, _),) = to_frames(encode(packet), last=True, method=method)
    *_, arrays = packet.arrays.values()
    return frame[: len(frame) - arrays[-1].nbytes]


def _start_of_answer(kind: type[Message], field: str, dtype: np.dtype[Any], shape: Shape) -> bytes:
    """For a response that is one array of numbers and nothing else."""
    return start_of(Packet(kind(), **{field: np.empty(shape, dtype)}))


start_of_answer: Callable[[Any, str, np.dtype[Any], Shape], bytes]
start_of_answer = lru_cache(maxsize=_MAX_REMEMBERED)(_start_of_answer)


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
        packet = Packet(known.packet.head)
        packet.arrays = {**known.packet.arrays, known.field: [last]}
        return known.method, packet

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
        rest = Packet(packet.head)
        rest.arrays = {
            name: [array.copy() for array in others]
            for name, others in packet.arrays.items()
            if name != field
        }
        self._start_sizes[len(frame)] = start
        self._known[len(frame), frame[:start]] = _Known(method, rest, field, last.dtype, last.shape)
