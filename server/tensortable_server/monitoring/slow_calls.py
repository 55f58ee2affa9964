"""The log of slow calls. It names their resources and traces, and never a key."""

from __future__ import annotations

import logging
import re
from collections import deque
from collections.abc import Iterator
from time import monotonic
from typing import Any

from google.protobuf.message import Message

from tensortable_core.errors import quoted
from tensortable_core.names import DEFAULT_CONTAINER, label
from tensortable_core.proto.resource_pb2 import Destination, Ref
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import PACKAGE, Method

_log = logging.getLogger(__name__)
# An overload makes every call slow, and must not flood the log too.
_MOST_LINES, _PERIOD_SECONDS = 10, 10.0
_MOST_RESOURCES = 3
# Later versions of the W3C format may add parts. No id is all zeros.
_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})(?P<trace_id>[0-9a-f]{32})-"
    r"(?!0{16})(?P<span_id>[0-9a-f]{16})-[0-9a-f]{2}(-|\Z)"
)


class SlowCalls:
    """Logs the calls that took `seconds` or more, up to a number of lines in any period."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._logged_at: deque[float] = deque(maxlen=_MOST_LINES)
        self._left_out = 0

    def note(
        self, method: Method[Any, Any], request: Packet[Any], seconds: float, traceparent: str
    ) -> None:
        now, earlier = monotonic(), self._logged_at
        if len(earlier) == _MOST_LINES and now - earlier[0] < _PERIOD_SECONDS:
            self._left_out += 1
            return
        earlier.append(now)
        name, resources = method.path.removeprefix(f"/{PACKAGE}."), _shown(request)
        ids = match.groupdict() if (match := _TRACEPARENT.match(traceparent)) else {}
        fields = {"method": name, "resource": resources, "seconds": round(seconds, 6), **ids}
        parts = [f"slow call: {name} took {seconds:.3f} s"]
        parts += [f"on {resources}"] * bool(resources)
        parts += [f"{key}={value}" for key, value in ids.items()]
        if self._left_out:
            parts.append(f"({self._left_out:,} earlier slow calls were not logged)")
            fields["not_logged"], self._left_out = self._left_out, 0
        _log.info("%s", " ".join(parts), extra={"fields": fields})


def _shown(request: Packet[Any]) -> str:
    heads = [step.head for step in request.children.get("steps", ())] or [request.head]
    labels = list(dict.fromkeys(each for head in heads for each in _labels_in(head)))
    more = f" and {len(labels) - _MOST_RESOURCES:,} more" if len(labels) > _MOST_RESOURCES else ""
    return ", ".join(labels[:_MOST_RESOURCES]) + more


def _labels_in(head: Any) -> Iterator[str]:
    """What a request names: by Refs and Destinations, or by a container of its own."""
    container, name = getattr(head, "container", ""), getattr(head, "name", "")
    if name or isinstance(head, Ref | Destination):
        yield label("resource", container or DEFAULT_CONTAINER, name)
    elif container:
        yield f"container {quoted(container)}"
    else:
        for field, value in head.ListFields():
            if field.message_type in (Ref.DESCRIPTOR, Destination.DESCRIPTOR):
                for each in [value] if isinstance(value, Message) else value:
                    yield from _labels_in(each)
