"""A forwarded Changes stream: the feeds of all a resource's shards, under one cursor."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context

from tensortable._cluster.feeds import HEARTBEAT_SECONDS, JoinedFeed, feed_call, latest_of_each
from tensortable._cluster.router import Router
from tensortable._transport.deadlines import Deadline
from tensortable_core.limits import DEFAULT_FEED_BYTES, MAX_FEED_BYTES, MAX_SHARDS
from tensortable_core.proto.changes_pb2 import ChangesRequest, ChangesResponse, Cursor, Cursors
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet, parse

# Each idle shard answers twice a second, and the caller is sent about one of those in a second.
_QUIET_SECONDS = 1.8 * HEARTBEAT_SECONDS


def stream_changes(
    router: Router, message: memoryview, deadline: Deadline, count_memory: Callable[[int], None]
) -> Iterator[tuple[Packet[ChangesResponse], bool]]:
    """Yields each response, and if it is the last. A shard is read only as its responses go."""
    given, context = parse(ChangesRequest, bytes(message)), copy_context()

    def ask(request: ChangesRequest, shard: int, node: str) -> Packet[ChangesResponse]:
        request.resource.CopyFrom(given.resource)
        request.resource.shard.number, request.resource.shard.node = shard, node
        request.accepts_packed = given.accepts_packed
        request.accepts_quantized = given.accepts_quantized
        # Another shard's answers must not extend the wait for this one.
        own = deadline.within(deadline.timeout + HEARTBEAT_SECONDS)
        call = feed_call(methods.NEXT_CHANGES, request)
        response: Packet[ChangesResponse] = context.copy().run(router.call, call, own)
        return response

    if given.latest_only:
        heads = latest_of_each(ask)
        latest = _as_one([head.latest for head in heads])
        yield Packet(ChangesResponse(latest=latest, spec=heads[0].spec)), True
        return
    options = ChangesRequest(with_state=given.with_state, with_receipts=given.with_receipts)
    options.max_bytes = min(given.max_bytes or DEFAULT_FEED_BYTES, MAX_FEED_BYTES)
    with contextlib.closing(JoinedFeed(ask, options)) as feed:
        feed.seek(parse(Cursors, given.cursor.shards).shards[:MAX_SHARDS] or [given.cursor])
        sent, sent_at, sizes = ChangesResponse(cursor=given.cursor), 0.0, dict[int, int]()
        while True:
            deadline.renew(1 + HEARTBEAT_SECONDS / deadline.timeout)
            answer = feed.read(wait=given.follow)
            assert answer
            response, head = answer.response, answer.response.head
            parts = [part for each in response.children.values() for part in each]
            # Each shard's next response may wait here, and is taken to be as large as its last.
            sizes[answer.shard] = sum(part.array_bytes for part in parts)
            count_memory(2 * sum(sizes.values()))
            head.cursor.CopyFrom(_as_one(feed.cursors, answer.shard))
            head.latest.CopyFrom(_as_one(feed.latest, answer.shard))
            if not feed.is_complete:
                head.cursor.download.SetInParent()
            head.size = head.size * len(feed.cursors) if head.reset else 0
            if not head.reset and head.cursor.spec_id == sent.cursor.spec_id:
                head.ClearField("spec")
            is_last = feed.has_caught_up and not given.follow
            has_news = (
                parts or head.reset or (head.cursor, head.latest) != (sent.cursor, sent.latest)
            )
            if is_last or has_news or time.monotonic() - sent_at >= _QUIET_SECONDS:
                sent, sent_at = head, time.monotonic()
                yield response, is_last
            if is_last:
                return


def _as_one(shards: Sequence[Cursor], newest: int = 0) -> Cursor:
    """The cursor of the whole. That of the shard `newest` has the present specification."""
    if len(shards) == 1:
        return shards[0]
    own, position = shards[newest], sum(each.position for each in shards) % 2**64
    whole = Cursor(uid=own.uid, position=position, spec_id=own.spec_id, fields=own.fields)
    whole.shards = Cursors(shards=shards).SerializeToString()
    return whole
