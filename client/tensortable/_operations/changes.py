"""Reads the feed of a table or an embedding, as stored arrays.

Each read is one call, which waits for a while if nothing is new. All of a reader's progress is in
its cursor, so a read is safe to repeat, and no call is open between two reads.
"""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tensortable._operations.target import Resolved, Target
from tensortable._session import Context, Session
from tensortable._transport.calls import Call
from tensortable._transport.deadlines import is_cancelled
from tensortable_core.arrays import Array, concatenate, flatten
from tensortable_core.kernels.changes import Change
from tensortable_core.limits import FEED_PACE_SECONDS, MIB
from tensortable_core.proto.backups_pb2 import JournalRecord
from tensortable_core.proto.changes_pb2 import ChangesRequest, ChangesResponse, Cursor
from tensortable_core.settings import Progress
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.changes import decode_changes, decode_cursor, encode_cursor
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.settings import progress_from_message
from tensortable_core.wire.specs import spec_from_message

# Under the second after which a silent replica is passed over.
HEARTBEAT_SECONDS = 0.5
_RESPONSE_BYTES = 4 * MIB
_CANCELLATION_SECONDS = 0.05


@dataclass(frozen=True)
class Update:
    """What one read gives. Apply `reset`, then `contents`, and then each of `writes`.

    Arrays are read-only views of the response, in the form of `spec.stored_fields`. An embedding's
    keys are its ids. An update with nothing to apply is a heartbeat.
    """

    # New fields come with a reset. Another initializer comes without one.
    spec: Spec
    uid: str
    # Forget all earlier rows.
    reset: bool
    # A part of a reset's rows. Parts may repeat a key, and the last wins. It is also exact to apply
    # all of a reset's parts first, and then all the writes that came between them.
    contents: Change | None
    # Whole writes. Remove a write's `evicted`, which has its expired keys too. Then store its
    # values or, if it has none, remove its keys. Of a repeated key, the last wins.
    writes: list[Change]
    # False from a reset until its contents are complete. Until then the rows are of no one instant.
    is_complete: bool
    cursor: bytes
    # The reader has every write that was acknowledged before this time.monotonic(), or it is None.
    as_of: float | None
    # The shard that it is from, the count of shards, and the epoch of each write.
    shard: int
    shards: int
    epochs: list[int]
    # With state, in the first update of each shard's reset.
    progress: Progress | None

    def cursors(self) -> list[bytes]:
        """The cursor after each write, in an update that has no contents."""
        shards = decode_cursor(self.cursor)
        own, found = shards[self.shard], []
        own.position -= len(self.epochs)
        for epoch in self.epochs:
            own.position, own.epoch = own.position + 1, epoch
            found.append(encode_cursor(shards))
        return found


class _Answer(NamedTuple):
    """One shard's response, and when its request was sent."""

    shard: int
    response: Packet[ChangesResponse]
    sent_at: float


class FeedReader:
    """Follows a handle's name or pin from a cursor, or with none, from a reset.

    One thread at a time may read. After an error, and in a forked child, reading goes on from the
    same place. If one shard resets, all do.
    """

    def __init__(
        self,
        session: Session,
        target: Target,
        cursor: bytes | None = None,
        *,
        with_state: bool = False,
        until: Sequence[Cursor] = (),
        timeout: float | None = None,
    ) -> None:
        self._session, self._target = session, target
        self._with_state, self._timeout = with_state, session.seconds(timeout)
        # By shard: the node that answered.
        self._nodes: dict[int, str] = {}
        # By shard: a reader that has caught up leaves writes a little time to gather.
        self._not_before: dict[int, float] = {}
        self.seek(cursor, until)

    def seek(self, cursor: bytes | None, until: Sequence[Cursor] = ()) -> None:
        """Has the next read go on from a cursor."""
        self._cursors = [Cursor()] if cursor is None else list(decode_cursor(cursor))
        self._spec: Spec | None = None
        # By shard: when it was last caught up.
        self._as_of: dict[int, float] = {}
        # By shard: the position that `has_caught_up` needs.
        self._ends = {shard: end.position for shard, end in enumerate(until)}
        self._polls = _Polls()

    @property
    def cursor(self) -> bytes:
        return encode_cursor(self._cursors)

    @property
    def has_caught_up(self) -> bool:
        """Whether it has all that each shard had at its first answer, or at its last reset."""
        return all(map(self._has_caught_up, range(len(self._cursors))))

    @property
    def is_complete(self) -> bool:
        """Whether no reset's contents are still to come."""
        return all(each.uid and not each.HasField("download") for each in self._cursors)

    def _has_caught_up(self, shard: int) -> bool:
        cursor, end = self._cursors[shard], self._ends.get(shard)
        return end is not None and cursor.position >= end and not cursor.HasField("download")

    def read(self, *, wait: bool = True) -> Update | None:
        """The next update. With `wait`, an idle shard answers after HEARTBEAT_SECONDS.

        It gives None only if this thread's Cancellation is cancelled. The timeout bounds the time
        for which a server, or any one shard's node, may be away.
        """
        if len(self._cursors) == 1:
            return self._update(self._ask(0, self._request(0, wait)))
        if self._polls.pid != os.getpid():
            self._polls = _Polls()
        shards = range(len(self._cursors))
        behind = [] if wait else [shard for shard in shards if not self._has_caught_up(shard)]
        for shard in behind or shards:
            if shard not in self._polls.running:
                self._polls.start(shard, partial(self._ask, shard, self._request(shard, wait)))
        answer = self._polls.next_answer()
        return answer and self._update(answer)

    def close(self) -> None:
        """Gives up on the calls that wait on other threads, which end by themselves."""
        # Cancelling them would count against their nodes, which other calls would then avoid.
        self._polls = _Polls()

    def _request(self, shard: int, wait: bool) -> ChangesRequest:
        cursor = self._cursors[shard]
        request = ChangesRequest(
            cursor=cursor if cursor.uid else None,
            # The first answer comes at once, to say how far behind the reader is.
            follow=wait and shard in self._ends,
            wait_seconds=HEARTBEAT_SECONDS,
            max_bytes=max(_RESPONSE_BYTES // len(self._cursors), MIB // 4),
            with_state=self._with_state,
        )
        if self._spec is None and cursor.uid:
            request.cursor.spec_id = 0
        return request

    def _ask(self, shard: int, request: ChangesRequest) -> _Answer:
        if request.follow and (pause := self._not_before.get(shard, 0) - time.monotonic()) > 0:
            time.sleep(pause)
        context, sent_at = self._session.begin(self._timeout), time.monotonic()
        context.deadline.at += request.follow * request.wait_seconds
        response = self._target.attempt(context, _ask, request, shard, self._nodes.get(shard, ""))
        return _Answer(shard, response, sent_at)

    def _update(self, answer: _Answer) -> Update:
        """Moves the cursor past a shard's response."""
        head, count = answer.response.head, answer.response.head.shards or 1
        shard, cursor = answer.shard % count, head.cursor
        if head.HasField("spec"):
            spec = spec_from_message(head.spec)
            spec.check_kind(self._target.kind)
            self._spec = spec
        assert self._spec
        begun = [each for each in self._cursors if each.uid]
        reset = head.reset and (
            not begun
            or count != len(self._cursors)
            or bool(self._cursors[shard].uid)
            or (begun[0].uid, begun[0].fields) != (cursor.uid, cursor.fields)
        )
        if reset:
            self.close()
            self._cursors, self._as_of, self._ends = [Cursor() for _ in range(count)], {}, {}
        self._cursors[shard], self._nodes[shard] = cursor, head.node
        self._ends.setdefault(shard, head.latest.position)
        if cursor == head.latest:
            self._as_of[shard] = answer.sent_at + head.waited_seconds
            self._not_before[shard] = answer.sent_at + FEED_PACE_SECONDS
        is_spread = self._spec.kind is Kind.EMBEDDING and count > 1
        change_of = partial(_change_of, (shard, count) if is_spread else None)
        contents, records = (answer.response.children[name] for name in ("contents", "records"))
        return Update(
            self._spec,
            cursor.uid,
            reset,
            change_of(contents[0]) if contents else None,
            list(map(change_of, records)),
            self.is_complete,
            self.cursor,
            min(self._as_of.values()) if len(self._as_of) == count else None,
            shard,
            count,
            [record.head.epoch for record in records],
            progress_from_message(head.progress) if head.HasField("progress") else None,
        )


class _Polls:
    """The calls to a cluster's shards, each on a thread, so that none waits for another."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.running: set[int] = set()
        self._done: queue.SimpleQueue[tuple[int, _Answer | Exception]] = queue.SimpleQueue()

    def start(self, shard: int, ask: partial[_Answer]) -> None:
        def run() -> None:
            try:
                self._done.put((shard, ask()))
            except Exception as error:
                self._done.put((shard, error))

        threading.Thread(target=run, name="tensortable-feed", daemon=True).start()
        self.running.add(shard)

    def next_answer(self) -> _Answer | None:
        while not is_cancelled():
            with contextlib.suppress(queue.Empty):
                shard, outcome = self._done.get(timeout=_CANCELLATION_SECONDS)
                self.running.remove(shard)
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome
        return None


def read_between(
    session: Session,
    target: Target,
    since: bytes,
    until: bytes,
    add: Callable[[Change], None],
    timeout: float | None,
) -> bool:
    """Gives `add` each write between two cursors, with its state. False if the feed has a reset."""
    starts, ends = decode_cursor(since), decode_cursor(until)
    if len(starts) != len(ends) or not all(map(_may_lead_to, starts, ends)):
        return False
    reader = FeedReader(session, target, since, with_state=True, until=ends, timeout=timeout)
    with contextlib.closing(reader):
        while not reader.has_caught_up:
            if (update := reader.read(wait=False)) is None or update.reset:
                return False
            end = ends[update.shard]
            before = decode_cursor(update.cursor)[update.shard].position - len(update.writes)
            count = end.position - before
            # The server may have been restored from a backup since `until` was given.
            if not update.writes or update.epochs[count - 1 : count] not in ([], [end.epoch]):
                return False
            for write in update.writes[:count]:
                add(write)
    return True


def _may_lead_to(start: Cursor, end: Cursor) -> bool:
    if (start.uid, start.fields) != (end.uid, end.fields) or start.HasField("download"):
        return False
    return start.position < end.position or (start.position, start.epoch) == (
        end.position,
        end.epoch,
    )


def present_cursor(context: Context, resolved: Resolved) -> bytes:
    """The cursor of a reader that has every write so far. It takes a small call for each shard."""
    while True:
        first = _ask(context, resolved, ChangesRequest(latest_only=True), 0, "").head
        shards = [first.latest]
        for shard in range(1, first.shards):
            head = _ask(context, resolved, ChangesRequest(latest_only=True), shard, "").head
            shards.append(head.latest)
        if len({each.uid for each in shards}) == 1:
            return encode_cursor(shards)


def has_reached(cursor: bytes, present: bytes) -> bool:
    """Whether a reader at `cursor` has all that present_cursor() stood for.

    It cannot tell once the name has moved again or the server has restarted and been written. So
    also stop waiting at an update whose `as_of` is after the call of present_cursor() began.
    """
    ours, theirs = decode_cursor(cursor), decode_cursor(present)
    return len(ours) == len(theirs) and all(
        (it.uid, it.epoch, it.spec_id) == (end.uid, end.epoch, end.spec_id)
        and it.position >= end.position
        and not it.HasField("download")
        for it, end in zip(ours, theirs, strict=True)
    )


def _ask(
    context: Context, resolved: Resolved, given: ChangesRequest, shard: int, node: str
) -> Packet[ChangesResponse]:
    request = ChangesRequest(resource=resolved.ref, accepts_packed=True, accepts_quantized=True)
    request.MergeFrom(given)
    if resolved.shards:
        request.resource.shard.number, request.resource.shard.node = shard, node
    # With `reads`, the reader gets the response as bytes.
    call = Call(methods.NEXT_CHANGES, [Packet(request)].copy, _only_response, reads=(None,))
    return context.call(call)


def _only_response(messages: Any) -> Packet[ChangesResponse]:
    *_, message = messages
    return decode_changes(message)


def _change_of(spread: tuple[int, int] | None, record: Packet[JournalRecord]) -> Change:
    """`spread` is the shard and the count of shards, if the keys are one shard's row numbers."""
    keys: Any = flatten(record.required("keys"))
    if spread:
        keys = keys * spread[1] + spread[0]
    gone: Sequence[Array] = [*record.repeated("expired"), *record.repeated("evicted")]
    head, buckets = record.head, record.optional("buckets")
    assert not isinstance(buckets, Strings)
    return Change(
        keys,
        record.repeated("values"),
        record.repeated("state"),
        progress_from_message(head.progress) if head.HasField("progress") else None,
        concatenate(gone) if gone else None,
        buckets,
    )
