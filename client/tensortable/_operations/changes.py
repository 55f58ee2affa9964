"""Reads the feed of a table or an embedding, as stored arrays.

Each read is one call, which waits for a while if nothing is new. All of a reader's progress is in
its cursor, so a read is safe to repeat, and no call is open between two reads.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tensortable._cluster.feeds import JoinedFeed, feed_call, latest_of_each
from tensortable._operations.target import Resolved, Target
from tensortable._session import Context, Session
from tensortable_core.arrays import Array, concatenate, flatten
from tensortable_core.kernels.changes import Change
from tensortable_core.limits import MIB
from tensortable_core.proto.backups_pb2 import JournalRecord
from tensortable_core.proto.changes_pb2 import ChangesRequest, ChangesResponse, Cursor
from tensortable_core.spec import Spec
from tensortable_core.wire import methods
from tensortable_core.wire.changes import decode_cursor, encode_cursor
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import spec_from_message

_RESPONSE_BYTES = 4 * MIB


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
    # The shard that it is from, and the epoch of each write.
    shard: int
    epochs: list[int]

    def cursors(self) -> list[bytes]:
        """The cursor after each write, in an update that has no contents."""
        shards = decode_cursor(self.cursor)
        own, found = shards[self.shard], []
        own.position -= len(self.epochs)
        for epoch in self.epochs:
            own.position, own.epoch = own.position + 1, epoch
            found.append(encode_cursor(shards))
        return found


class FeedReader:
    """Follows a handle's name or pin from a cursor, or with none, from a reset.

    One thread at a time may read. After an error, and in a forked child, reading goes on from the
    same place.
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
        seconds = session.seconds(timeout)

        def ask(request: ChangesRequest, shard: int, node: str) -> Packet[ChangesResponse]:
            context = session.begin(seconds)
            context.deadline.at += request.follow * request.wait_seconds
            response = target.attempt(context, _ask, request, shard, node)
            if response.head.HasField("spec"):
                spec_from_message(response.head.spec).check_kind(target.kind)
            return response

        options = ChangesRequest(max_bytes=_RESPONSE_BYTES, with_state=with_state)
        self._feed = JoinedFeed(ask, options)
        self.seek(cursor, until)

    def seek(self, cursor: bytes | None, until: Sequence[Cursor] = ()) -> None:
        """Has the next read go on from a cursor."""
        self._feed.seek([Cursor()] if cursor is None else decode_cursor(cursor), until)

    @property
    def cursor(self) -> bytes:
        return encode_cursor(self._feed.cursors)

    @property
    def has_caught_up(self) -> bool:
        return self._feed.has_caught_up

    @property
    def is_complete(self) -> bool:
        return self._feed.is_complete

    def read(self, *, wait: bool = True) -> Update | None:
        """The next update, as JoinedFeed.read gives it.

        The timeout bounds the time for which a server, or any one shard's node, may be away.
        """
        feed = self._feed
        if (answer := feed.read(wait=wait)) is None:
            return None
        assert feed.spec
        head = answer.response.head
        contents, records = (answer.response.children[name] for name in ("contents", "records"))
        return Update(
            feed.spec,
            head.cursor.uid,
            head.reset,
            _change_of(contents[0]) if contents else None,
            list(map(_change_of, records)),
            feed.is_complete,
            self.cursor,
            feed.as_of,
            answer.shard,
            [record.head.epoch for record in records],
        )

    def close(self) -> None:
        self._feed.close()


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
    return encode_cursor(each.latest for each in latest_of_each(partial(_ask, context, resolved)))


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
    return context.call(feed_call(methods.NEXT_CHANGES, request))


def _change_of(record: Packet[JournalRecord]) -> Change:
    """Its rows. An increment takes the progress and the admission counts from a scan instead."""
    gone: Sequence[Array] = [*record.repeated("expired"), *record.repeated("evicted")]
    return Change(
        flatten(record.required("keys")),
        record.repeated("values"),
        record.repeated("state"),
        evicted=concatenate(gone) if gone else None,
    )
