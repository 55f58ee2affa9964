"""Answers a small read on the spot: no task, lock or generator, and often no decoding."""

from __future__ import annotations

from collections.abc import Mapping
from time import perf_counter
from typing import Any

import numpy as np

from tensortable_core.arrays import raw_bytes
from tensortable_core.wire.codec import Packet, decode, encode, tag_of
from tensortable_core.wire.frames import read_frame, to_frames
from tensortable_core.wire.methods import RUN_BATCH
from tensortable_core.wire.repeats import KnownRequests, KnownSteps, start_of_answer
from tensortable_server.calls.routes import Route
from tensortable_server.memory import UNCOUNTED_TRANSIT_BYTES
from tensortable_server.transport.door import Door

# More would keep other calls waiting.
_MOST_STEPS = 128


class Shortcut:
    def __init__(self, routes: Mapping[str, Route], door: Door) -> None:
        self._routes, self._admission, self._counts = routes, door.admission, door.counts
        self._known = KnownRequests()
        self._known_steps = KnownSteps()

    def answer(self, frame: bytes) -> bytes | None:
        """The frame of the answer. With None, the call has changed nothing, and is to be served."""
        if len(frame) > UNCOUNTED_TRANSIT_BYTES or self._admission.is_full:
            return None
        started = perf_counter() if self._counts else 0
        try:
            request = self._known.recognise(frame) or self._decoded(frame)
            at_once = request and self._routes[request[0]].at_once
            response = at_once(request[1]) if request and at_once else None
        except Exception:
            # Serving it meets the error again, and reports it in the one way.
            return None
        if request is None or response is None:
            return None
        answer = _frame_of(response)
        if self._counts:
            self._counts.record(request[0], started)
        return answer

    def _decoded(self, data: bytes) -> tuple[str, Packet[Any]] | None:
        frame, payload = read_frame(data)
        route = self._routes.get(frame.method)
        if not (route and route.at_once and frame.last and not frame.size):
            return None
        if route.method is RUN_BATCH:
            batch = self._known_steps.decode(payload, _MOST_STEPS)
            return (frame.method, batch) if batch else None
        request = decode(route.method.request, payload)
        self._known.learn(data, frame.method, request)
        return frame.method, request


def _frame_of(response: Packet[Any]) -> bytes:
    """A short cut's response is one part."""
    (field, (array, *more)), *others = response.arrays.items()
    if more or others or response.head.ByteSize() or not isinstance(array, np.ndarray):
        return next(iter(to_frames(encode(response), last=True)))[0]
    start = start_of_answer(tag_of(type(response.head), field), array.dtype, array.shape)
    return b"".join((start, raw_bytes(array)))
