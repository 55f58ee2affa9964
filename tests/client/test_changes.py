"""Applying a feed's changes in order gives the exact contents."""

import asyncio
import tracemalloc

import numpy as np
import pytest

import tensortable as tt
from tensortable._handles import changes as handles
from tensortable._operations import changes
from tensortable._transport.background import MAX_THREADS
from tests.support.followers import Follower, following, rows_of


def numbers(client, name="t", **options):
    return client.create_table(name, key_dtype="int64", value_dtype="int64", **options)


def shown(change):
    return change.reset, change.keys.tolist(), change.values.tolist(), change.removed.tolist()


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(changes, "_RESPONSE_BYTES", 1)
    monkeypatch.setattr(changes, "MIB", 4)


def test_the_contents_come_first_and_then_each_write_with_its_own_cursor(client):
    table = numbers(client)
    table.insert([1], [10])
    feed = table.changes()
    assert shown(next(feed)) == (True, [1], [10], [])
    table.insert([[2, 2]], [[5, 20]])
    table.add([1], [1])
    table.remove([[2]])
    seen = [next(feed) for _ in range(3)]
    assert list(map(shown, seen)) == [
        (False, [2], [20], []),
        (False, [1], [11], []),
        (False, [], [], [2]),
    ]
    for number, change in enumerate(seen):
        rest = table.changes(change.cursor, follow=False)
        assert list(map(shown, rest)) == list(map(shown, seen[number + 1 :]))


def test_an_empty_table_gives_a_reset_and_a_private_one_can_be_followed_into_its_name(client):
    table = numbers(client, None)
    follower = following(table)
    table.insert([1], [1])
    client.publish({"t": table})
    assert (follower.catch_up(client.open_table("t")), follower.resets) == ({1: 1}, 1)


def test_a_waiting_reader_follows_a_publish_of_a_static_table_and_ends_at_a_delete(
    client, background
):
    table = numbers(client, mutable=False)
    table.initialize([1], [10])
    feed = table.changes()
    next(feed)
    waiting = background(next, feed)
    (new := numbers(client, None, mutable=False)).initialize([2], [20])
    client.publish({"t": new})
    assert shown(waiting.result()) == (True, [2], [20], [])
    waiting = background(next, feed)
    table.delete()
    assert isinstance(waiting.exception(), tt.NotFoundError)


def test_rows_that_expire_on_an_idle_table_are_removed_by_name(client, clock, background):
    table = numbers(client, ttl=10)
    table.insert([1, 2], [1, 2])
    clock.advance(6)
    table.insert([2], [2])
    feed = table.changes()
    next(feed)
    waiting = background(next, feed)
    clock.advance(6)
    assert shown(waiting.result()) == (False, [], [], [1])


def test_an_expired_key_that_is_written_again_is_not_also_removed(client, clock):
    table = numbers(client, ttl=10)
    table.insert([1, 2], [1, 2])
    cursor = following(table).cursor
    clock.advance(11)
    table.insert([2], [7])
    assert list(map(shown, table.changes(cursor, follow=False))) == [(False, [2], [7], [1])]


def test_a_reader_needs_no_memory_for_the_rows_of_removed_keys(client, clock):
    table = numbers(client, value_shape=2048, ttl=10)
    table.insert(np.arange(1000), np.zeros((1000, 2048), "int64"))
    *_, last = table.changes(follow=False)
    clock.advance(11)
    table.insert([7], np.ones((1, 2048), "int64"))
    tracemalloc.start()
    try:
        (change,) = table.changes(last.cursor, follow=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (change.keys.tolist(), change.values.min(), len(change.removed)) == ([7], 1, 999)
    # The removed rows had 16 MB.
    assert peak < 4 << 20


def test_a_compaction_loses_no_expired_key(client, clock):
    table = numbers(client, ttl=10)
    table.insert(np.arange(20_000), np.arange(20_000))
    follower, before = following(table), table.info().nbytes
    clock.advance(11)
    table.remove(np.arange(5, 20_000))
    assert table.info().nbytes < before / 10
    assert (follower.catch_up(table), follower.resets) == ({}, 1)


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("meanwhile", ["writes", "compaction", "assign"])
def test_a_reset_is_exact_when_it_is_resumed_from_each_part_amid_writes(client, meanwhile):
    table, follower, rng = numbers(client), Follower(), np.random.default_rng(0)
    table.insert(np.arange(8000), np.arange(8000))
    for step in range(100):
        follower.apply(change := next(table.changes(follower.cursor)))
        if change.complete:
            break
        table.remove(rng.integers(0, 9000, 100))
        table.insert(rng.integers(0, 9000, 100), np.full(100, -step))
        if step == 3 and meanwhile == "compaction":
            table.remove(np.arange(7000))
        if step == 3 and meanwhile == "assign":
            table.assign([1], [1])
        if step >= 5:
            follower.catch_up(table)
            break
    assert step > 3
    assert follower.catch_up(table) == rows_of(table)
    assert follower.resets == 1 + (meanwhile != "writes")


def test_an_embedding_gives_ids_and_a_quantised_one_gives_floats(client):
    matrix = client.create_embedding("e", np.eye(3, dtype="f"), mutable=True, optimizer=tt.Sgd(1))
    follower = following(matrix)
    matrix.apply_gradients([2, 2], np.ones((2, 3), "f"))
    assert (follower.catch_up(matrix), follower.resets) == (rows_of(matrix), 1)
    small = matrix.copy(quantize="int8")
    assert following(small).rows == rows_of(small)


def test_new_fields_come_with_a_reset_and_their_nulls_need_arrow(client):
    pytest.importorskip("pyarrow")
    table = client.create_table("t", key_dtype="str", value_dtype={"a": "int64"})
    table.insert(["x"], {"a": [1]})
    cursor = following(table).cursor
    table.add_fields({"b": "str?"})
    (change,) = table.changes(cursor, follow=False)
    assert change.reset
    assert change.to_arrow().to_pylist() == [{"key": "x", "a": 1, "b": None}]
    with pytest.raises(tt.FailedPreconditionError, match="use to_arrow"):
        _ = change.values


def test_another_initializer_reaches_a_reader_without_a_reset(client):
    table = client.create_table("t", key_dtype="int64", value_dtype="float32")
    reader = changes.FeedReader(table._session, table._target)
    cursor = reader.read().cursor
    table.configure(initializer=tt.Zeros())
    present = table._attempt(None, changes.present_cursor)
    update = reader.read()
    assert (update.reset, update.spec.initializer) == (False, tt.Zeros())
    assert [changes.has_reached(each, present) for each in (cursor, update.cursor)] == [False, True]


@pytest.mark.parametrize("spoil", [bytes.hex, lambda it: it[:-1], lambda it: b"", bytes.swapcase])
def test_a_damaged_cursor_is_refused(client, spoil):
    table = numbers(client)
    with pytest.raises(tt.InvalidArgumentError, match="cursor"):
        table.changes(spoil(following(table).cursor))


def test_waiting_tasks_hold_up_no_call_and_a_cancelled_wait_loses_nothing(
    server, client, container
):
    cursor = following(numbers(client)).cursor

    async def main():
        async with tt.aio.connect(server.address, container=container) as connected:
            table = await connected.open_table("t")
            feeds = [table.changes(cursor) for _ in range(MAX_THREADS + 1)]
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(feeds[0]), 0.02)
            waiting = [asyncio.ensure_future(anext(feed)) for feed in feeds]
            await asyncio.sleep(0)
            await table.insert([1], [2])
            rest = [change async for change in table.changes(cursor, follow=False)]
            return [shown(change) for change in [*await asyncio.gather(*waiting), *rest]]

    assert asyncio.run(main()) == [(False, [1], [2], [])] * (MAX_THREADS + 2)


@pytest.mark.parametrize("is_first", [True, False])
def test_an_interrupt_loses_no_change(client, monkeypatch, is_first):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    table, follower = numbers(client), Follower()
    cursor = None if is_first else following(table).cursor
    table.insert([1], [1])
    feed = table.changes(cursor, follow=False)
    with monkeypatch.context() as patch:
        patch.setattr(handles, "as_read", interrupt)
        with pytest.raises(KeyboardInterrupt):
            list(feed)
    for change in feed:
        follower.apply(change)
    assert (follower.rows, follower.resets) == ({1: 1}, is_first)
