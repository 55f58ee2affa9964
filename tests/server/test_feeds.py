"""The feed as a plain gRPC stream, and what its readers cost the server."""

import asyncio
import gc
import tracemalloc

import grpc
import numpy as np
import pytest

import tensortable as tt
from tensortable_core import limits
from tensortable_core.proto.changes_pb2 import ChangesRequest
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.wire import fields
from tensortable_server import Server, service, work
from tensortable_server.access import keyring
from tensortable_server.access.token_edits import revoke_token
from tensortable_server.storage import records
from tensortable_server.storage.journal import Journal
from tensortable_server.transport.dispatcher import ServerCall
from tests.support.followers import following, rows_of
from tests.support.plain import Stubs
from tests.support.processes import PATIENCE, wait_until
from tests.support.tokens import Guarded


def numbers(client, name="t", **options):
    return client.create_table(name, key_dtype="int64", value_dtype="float32", **options)


def request(container="", **options):
    return ChangesRequest(resource=Ref(container=container, name="t"), **options)


def test_a_stream_has_state_progress_and_receipts_only_on_request(server, client, container):
    table = numbers(client, optimizer=tt.Adagrad(1), admit_after=2)
    table.insert([1], [1])
    with Stubs(server.address) as stubs:
        (first,) = stubs.Changes(request(container, with_state=True, with_receipts=True))
        table.apply_gradients([1, 2], [1, 1])
        (plain,) = stubs.Changes(request(container, cursor=first.cursor))
        asked = request(container, cursor=first.cursor, with_state=True, with_receipts=True)
        (full,) = stubs.Changes(asked)
    assert (first.reset, len(first.contents.state), len(first.receipts)) == (True, 1, 1)
    assert first.progress.settings.admit_after == 2
    assert plain.cursor == plain.latest == full.cursor
    names = [{field.name for field, _ in each.records[0].ListFields()} for each in (plain, full)]
    assert names[0] == {"keys", "values", "time", "epoch"}
    assert names[1] - names[0] == {"state", "progress", "buckets", "receipt"}


def test_a_read_that_waits_for_writes_is_not_logged_as_slow(server, client, container, caplog):
    numbers(client)
    with Stubs(server.address) as stubs, caplog.at_level("INFO"):
        cursor = stubs.NextChanges(request(container, latest_only=True)).latest
        idle = stubs.NextChanges(request(container, cursor=cursor, follow=True, wait_seconds=0.12))
        client.list_resources()
    assert idle.waited_seconds >= 0.12
    assert "NextChanges" not in caplog.text


def test_a_reader_s_removal_of_expired_rows_may_wait_behind_new_fields(
    server, client, clock, background
):
    table = client.create_table("t", key_dtype="int64", value_dtype={"a": "int64"}, ttl=10)
    table.insert([1], {"a": [1]})
    follower, loop = following(table), work.shared_loop()
    lock = server._service.catalog._by_uid[table.info().uid].write_lock
    clock.advance(11)
    asyncio.run_coroutine_threadsafe(lock.acquire(), loop).result()
    try:
        background(table.add_fields, {"b": "int64?"})
        wait_until(lambda: len(lock._waiters or ()) == 1)
        reading = background(follower.catch_up, table)
        wait_until(lambda: len(lock._waiters) == 2)
    finally:
        loop.call_soon_threadsafe(lock.release)
    assert reading.result() == {}


def test_a_stream_ends_when_its_token_is_revoked(tmp_path, monkeypatch):
    monkeypatch.setattr(keyring, "FRESH_SECONDS", 0)
    with Guarded(tmp_path) as guarded:
        table, token = numbers(guarded.admin), guarded.token({"ours": "read"}, "reader")
        stream = guarded.stubs(token).Changes(request("ours", follow=True))
        assert next(stream).reset
        revoke_token(guarded.file, "reader")
        table.insert([1], [1])
        with pytest.raises(grpc.RpcError) as refusal:
            next(stream)
        assert refusal.value.code() is grpc.StatusCode.UNAUTHENTICATED


def test_stalled_streams_hold_no_resource_no_call_of_a_scan_and_no_stop(monkeypatch, background):
    monkeypatch.setattr(limits, "MAX_CALLS_IN_FLIGHT", 4)
    monkeypatch.setattr(service, "_DRAIN_SECONDS", 1000)
    with Server() as server, tt.connect(server.address) as client, Stubs(server.address) as stubs:
        table = client.create_embedding("t", np.zeros((4000, 2000), "f"), mutable=True)
        numbers(client, "t2").insert([1], [1])
        streams = [stubs.Changes(request(follow=True)) for _ in range(3)]
        streams.append(stubs.Changes(ChangesRequest(resource=Ref(name="t2"), follow=True)))
        assert all(next(stream).reset for stream in streams)
        assert rows_of(client.open_table("t2")) == {1: 1}
        table.delete()
        wait_until(lambda: server._service.catalog.budget.kept < 1 << 20)
        background(server.stop).result(PATIENCE / 2)


def test_memory_is_bounded_and_a_busy_table_leaves_a_quiet_ones_changes_alone():
    with Server(feed_memory="64KiB") as server, tt.connect(server.address) as client:
        quiet, busy = numbers(client), numbers(client, "busy")
        followers = [following(quiet), following(busy)]
        quiet.insert([1], [1])
        for number in range(20):
            busy.insert(np.arange(1000), np.full(1000, number))
        rings = server._service.catalog.store.rings
        assert 0 < rings.nbytes <= 64 << 10
        for follower, table, resets in zip(followers, (quiet, busy), (1, 2), strict=True):
            assert (follower.catch_up(table), follower.resets) == (rows_of(table), resets)
        client.reset()
        assert rings.nbytes == 0


def test_a_reader_that_keeps_up_reads_no_journal_and_leaves_little_in_memory(tmp_path, monkeypatch):
    def write(numbers):
        for number in numbers:
            table.insert([0], np.full((1, 5 << 17), number, "f"))

    with Server(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        table, rings = numbers(client, value_shape=5 << 17), server._service.catalog.store.rings
        feed = table.changes()
        next(feed)
        write([0])
        next(feed)
        with monkeypatch.context() as patch:
            patch.setattr(Journal, "read", None)
            write([1])
            # A response has one of these writes, so the reader is always one behind.
            for number in range(1, 7):
                write([number + 1])
                assert next(feed).values[0, 0] == number
        write(range(8, 13))
        assert rings.nbytes <= 12 << 20
        assert [next(feed).values[0, 0] for _ in range(7, 13)] == list(range(7, 13))


def test_a_kept_write_does_not_hold_the_rest_of_its_batch_s_request():
    with Server() as server, tt.connect(server.address) as client:
        small = numbers(client, optimizer=tt.Sgd(1))
        large = numbers(client, "large", value_shape=256, optimizer=tt.Sgd(1))
        keys, follower, held = np.arange(4096), following(small), []
        batch = client.batch().apply_gradients(small, keys, np.ones(4096, "f"))
        batch = batch.apply_gradients(large, keys, np.ones((4096, 256), "f"))
        tracemalloc.start()
        try:
            for _ in range(8):
                batch.run()
                held.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
        # Each request has 4 MiB.
        assert min(held[-2:]) - held[0] < 12 << 20
        assert (follower.catch_up(small), follower.resets) == (rows_of(small), 1)


@pytest.mark.parametrize("transport", ["grpc", "direct"])
@pytest.mark.parametrize("rows", [100, 1000, 20_000])
def test_later_writes_do_not_change_the_writes_that_are_kept(
    server, container, tmp_path, transport, rows
):
    """The sizes are those of a request in one read, in one frame and in several."""
    draw, keys, expected = np.random.default_rng(0), np.arange(rows), []
    values = np.empty((rows, 96), "f")
    with tt.connect(server.address, container=container, transport=transport) as client:
        table = numbers(client, value_shape=96, optimizer=tt.Sgd(1, momentum=0.5))
        cursor = following(table).cursor
        for write in [table.insert, table.apply_gradients, table.add] * 2:
            write(keys, draw.random(out=values, dtype="f"))
            expected.append((keys.copy(), table.find(keys)))
            draw.shuffle(keys)
        for change, pair in zip(table.changes(cursor, follow=False), expected, strict=True):
            assert all(map(np.array_equal, (change.keys, change.values), pair))


def test_a_kept_write_of_many_fields_takes_the_memory_that_is_counted():
    row = {"long": ["x" * 17_000]} | {f"f{number}": ["ab"] for number in range(300)}
    with Server() as server, tt.connect(server.address) as client:
        table = client.create_table("t", key_dtype="int64", value_dtype=dict.fromkeys(row, "str"))
        table.insert([1], row)
        following(table)
        rings = server._service.catalog.store.rings
        tracemalloc.start()
        try:
            for _ in range(10):
                table.insert([1], row)
            gc.collect()
            counted, snapshot = rings.nbytes, tracemalloc.take_snapshot()
        finally:
            tracemalloc.stop()
    # Nearly all that is left of what these two modules allocated is in the ring.
    filters = [tracemalloc.Filter(True, module.__file__) for module in (records, fields)]
    held = sum(trace.size for trace in snapshot.filter_traces(filters).traces)
    assert 0.5 * counted < held < 1.3 * counted


def test_a_write_is_answered_before_the_reader_that_waits_for_it(
    server, client, container, monkeypatch, background
):
    def send(call, *arguments):
        answered.append(call.route.method.name)
        return real_send(call, *arguments)

    table, answered, real_send = numbers(client), [], ServerCall.send
    feed = server._service.catalog._by_uid[table.info().uid].feed
    with Stubs(server.address) as stubs:
        cursor = stubs.NextChanges(request(container, latest_only=True)).latest
        asked = request(container, cursor=cursor, follow=True, wait_seconds=10)
        monkeypatch.setattr(ServerCall, "send", send)
        waiting = background(stubs.NextChanges, asked)
        wait_until(lambda: feed._waiters)
        table.insert([1], [1])
        assert waiting.result().records
    assert answered.index("Insert") < answered.index("NextChanges")


def test_a_cursor_from_before_the_restart_of_a_server_in_memory_gets_a_reset():
    with Server() as server, tt.connect(server.address) as client:
        numbers(client).insert([1], [1])
        follower = following(client.open_table("t"))
        server.stop()
        server.start()
        numbers(client).insert([2], [2])
        assert follower.catch_up(client.open_table("t")) == {2: 2}
