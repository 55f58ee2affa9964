"""Joins the feeds of a resource's shards into one. A lone server's resource is one shard."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from tensortable._transport.calls import Call
from tensortable._transport.deadlines import is_cancelled
from tensortable_core.limits import FEED_PACE_SECONDS, MIB
from tensortable_core.proto.changes_pb2 import ChangesRequest, ChangesResponse, Cursor
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.changes import decode_changes
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import spec_from_message

# Makes a NextChanges call. It gets the request, the shard, and the node that answered for it last.
Ask: TypeAlias = Callable[[ChangesRequest, int, str], Packet[ChangesResponse]]

# Under the second after which a silent replica is passed over.
HEARTBEAT_SECONDS = 0.5
_LEAST_SHARE_BYTES = MIB // 4
_CANCELLATION_SECONDS = 0.05


class Answer(NamedTuple):
    """One shard's response, and when its request was sent."""

    shard: int
    response: Packet[ChangesResponse]
    sent_at: float


class JoinedFeed:
    """A reader's place in each shard's feed. If one shard resets, all do.

    It holds at most one response of each shard. `options` are those of every request, and their
    `max_bytes` is divided among the shards.
    """

    def __init__(self, ask: Ask, options: ChangesRequest) -> None:
        self._ask, self._options = ask, options
        # By shard: the node that answered.
        self._nodes: dict[int, str] = {}
        # By shard: a reader that has caught up leaves writes a little time to gather.
        self._not_before: dict[int, float] = {}
        self.seek([Cursor()])

    def seek(self, cursors: Sequence[Cursor], until: Sequence[Cursor] = ()) -> None:
        """Has the next read go on from these cursors, of which an empty one is yet to begin."""
        self.cursors = list(cursors)
        self.spec: Spec | None = None
        # By shard: the place of a reader that has everything, as of the shard's last answer.
        self.latest = [Cursor() for _ in cursors]
        # By shard: when it was last caught up.
        self._as_of: dict[int, float] = {}
        # By shard: the position that `has_caught_up` needs.
        self._ends = {shard: end.position for shard, end in enumerate(until)}
        self._polls = _Polls()

    @property
    def has_caught_up(self) -> bool:
        """Whether it has all that each shard had at its first answer, or at its last reset."""
        return all(map(self._has_caught_up, range(len(self.cursors))))

    @property
    def is_complete(self) -> bool:
        """Whether no reset's contents are still to come."""
        return all(each.uid and not each.HasField("download") for each in self.cursors)

    @property
    def as_of(self) -> float | None:
        """It has every write that was acknowledged before this time.monotonic(), or it is None."""
        return min(self._as_of.values()) if len(self._as_of) == len(self.cursors) else None

    def _has_caught_up(self, shard: int) -> bool:
        cursor, end = self.cursors[shard], self._ends.get(shard)
        return end is not None and cursor.position >= end and not cursor.HasField("download")

    def read(self, *, wait: bool) -> Answer | None:
        """The next answer, or None if this thread's Cancellation is cancelled.

        Its `reset` is that of the whole resource, and an embedding's keys in it are ids. With
        `wait`, an idle shard answers after HEARTBEAT_SECONDS.
        """
        while answer := self._next_answer(wait):
            head = answer.response.head
            if head.reset or (head.shards or 1) == len(self.cursors):
                return self._take(answer)
            # A static resource's new shards accept the old ones' cursors, and have other rows.
            self.seek([Cursor()])
        return None

    def close(self) -> None:
        """Gives up on the calls that wait on other threads, which end by themselves."""
        # Cancelling them would count against their nodes, which other calls would then avoid.
        self._polls = _Polls()

    def _next_answer(self, wait: bool) -> Answer | None:
        if len(self.cursors) == 1:
            return self._poll(0, self._request(0, wait))
        if self._polls.pid != os.getpid():
            self._polls = _Polls()
        shards = range(len(self.cursors))
        behind = [] if wait else [shard for shard in shards if not self._has_caught_up(shard)]
        for shard in behind or shards:
            if shard not in self._polls.running:
                self._polls.start(shard, partial(self._poll, shard, self._request(shard, wait)))
        return self._polls.next_answer()

    def _request(self, shard: int, wait: bool) -> ChangesRequest:
        cursor, most = self.cursors[shard], self._options.max_bytes
        request = ChangesRequest(cursor=cursor if cursor.uid else None)
        request.MergeFrom(self._options)
        # The first answer comes at once, to say how far behind the reader is.
        request.follow, request.wait_seconds = wait and shard in self._ends, HEARTBEAT_SECONDS
        request.max_bytes = max(most // len(self.cursors), min(most, _LEAST_SHARE_BYTES))
        if self.spec is None and cursor.uid:
            request.cursor.spec_id = 0
        return request

    def _poll(self, shard: int, request: ChangesRequest) -> Answer:
        if request.follow and (pause := self._not_before.get(shard, 0) - time.monotonic()) > 0:
            time.sleep(pause)
        sent_at = time.monotonic()
        return Answer(shard, self._ask(request, shard, self._nodes.get(shard, "")), sent_at)

    def _take(self, answer: Answer) -> Answer:
        """Moves the cursor past a shard's response."""
        head, count = answer.response.head, answer.response.head.shards or 1
        shard, cursor = answer.shard % count, head.cursor
        spec = spec_from_message(head.spec) if head.HasField("spec") else self.spec
        assert spec
        begun = [each for each in self.cursors if each.uid]
        head.reset = head.reset and (
            not begun
            or count != len(self.cursors)
            or bool(self.cursors[shard].uid)
            or (begun[0].uid, begun[0].fields) != (cursor.uid, cursor.fields)
        )
        if head.reset:
            self.seek([Cursor() for _ in range(count)])
        self.spec, self._nodes[shard] = spec, head.node
        # They are copied, as the response's own may be replaced by those of the whole.
        self.cursors[shard], self.latest[shard] = copy(cursor), copy(head.latest)
        self._ends.setdefault(shard, head.latest.position)
        if cursor == head.latest:
            self._as_of[shard] = answer.sent_at + head.waited_seconds
            self._not_before[shard] = answer.sent_at + FEED_PACE_SECONDS
        if spec.kind is Kind.EMBEDDING and count > 1:
            for record in chain(*answer.response.children.values()):
                rows: Any = record.required("keys")
                record.arrays["keys"] = [rows * count + shard]
        return answer._replace(shard=shard)


class _Polls:
    """The calls to a cluster's shards, each on a thread, so that none waits for another."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.running: set[int] = set()
        self._done: queue.SimpleQueue[tuple[int, Answer | Exception]] = queue.SimpleQueue()

    def start(self, shard: int, ask: partial[Answer]) -> None:
        def run() -> None:
            try:
                self._done.put((shard, ask()))
            except Exception as error:
                self._done.put((shard, error))

        threading.Thread(target=run, name="tensortable-feed", daemon=True).start()
        self.running.add(shard)

    def next_answer(self) -> Answer | None:
        while not is_cancelled():
            with contextlib.suppress(queue.Empty):
                shard, outcome = self._done.get(timeout=_CANCELLATION_SECONDS)
                self.running.remove(shard)
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome
        return None


def latest_of_each(ask: Ask) -> list[ChangesResponse]:
    """Each shard's answer to `latest_only`, all from one resource."""
    while True:
        heads = [ask(ChangesRequest(latest_only=True), 0, "").head]
        for shard in range(1, heads[0].shards):
            heads.append(ask(ChangesRequest(latest_only=True), shard, "").head)
        if len({each.latest.uid for each in heads}) == 1:
            return heads


def feed_call(
    method: methods.Method[Any, Any], request: ChangesRequest
) -> Call[Packet[ChangesResponse]]:
    """A call that has one response of a feed, whose contents and records are its children."""
    # With `reads`, the reader gets the response as bytes.
    return Call(method, [Packet(request)].copy, _only_response, reads=(None,))


def _only_response(messages: Any) -> Packet[ChangesResponse]:
    *_, message = messages
    return decode_changes(message)
