"""New shards for a resource that is in use: `reshard`, and `assign` on several shards."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from typer.testing import CliRunner

import tensortable as tt
from tensortable import adapters, admin
from tensortable._cluster import successors
from tensortable._cluster.fan_out import FanOut
from tensortable_cli.main import app
from tensortable_core.wire import methods
from tensortable_server.cluster import resharding_calls
from tests.cluster.client.samples import KEYS, ONES, SHARDS, counters, repeating
from tests.support.processes import wait_until


@pytest.fixture
def before_the_fence(monkeypatch):
    """Has a function called once, when the new shards have been filled and are about to follow."""

    def arrange(job):
        jobs, read_old = [job], successors.Successor.read_old

        def read_later(*arguments):
            while jobs:
                jobs.pop()()
            return read_old(*arguments)

        monkeypatch.setattr(successors.Successor, "read_old", read_later)

    return arrange


@pytest.mark.parametrize("replicas", [1, 3])
def test_writers_lose_nothing_and_double_nothing(client, other, replicas):
    table, done = counters(client, "t", shards=2, replicas=replicas), []
    matrix = client.create_embedding(
        "e", np.zeros((60, 1)), mutable=True, optimizer=tt.Sgd(1), shards=2, replicas=replicas
    )
    pinned = table.pin()
    batch = client.batch().apply_gradients(table, KEYS, -ONES)
    batch = batch.apply_gradients(matrix, KEYS, -(KEYS[:, None] + 1.0)).find(table, KEYS)
    jobs = (
        lambda: done.append(pinned.add(KEYS, ONES)),
        lambda: done.append(len(batch.run())),
        lambda: table.find(KEYS),
    )
    with repeating(*jobs, pause=0.05) as run_more:
        for name, shards in (("t", 1), ("e", 5), ("t", 3)):
            run_more(3)
            assert admin.reshard(other, name, shards).shards == shards
        run_more(3)
    steps = done.count(3)
    assert set(pinned.find(KEYS)) == {len(done)}
    assert np.array_equal(matrix.export()[:, 0], steps * (KEYS + 1))
    assert (table.info().steps, matrix.info().steps) == (steps, steps)
    wait_until(lambda: len(admin.cluster_status(client).resources) == 2, "the old shards to go")


def test_training_goes_on_as_on_one_server(client, lone, before_the_fence):
    rng = np.random.default_rng(3)
    options = {"key_dtype": "str", "value_dtype": "float32", "value_shape": (4,), "ttl": 600}
    options |= {"optimizer": tt.Adam(0.1), "admit_after": 3, "initializer": tt.Normal(1.0, seed=1)}
    options |= {"max_rows": 10_000, "evict": "least_frequent"}
    tables = client.create_table("t", shards=3, **options), lone.create_table("t", **options)

    def train():
        for _ in range(4):
            keys, gradients = rng.integers(200, size=80).astype(str), rng.normal(size=(80, 4))
            for table in tables:
                table.apply_gradients(keys, gradients)
                table.remove(keys[:3])

    train()
    before_the_fence(train)
    admin.reshard(client, "t", 2)
    train()
    ours, theirs = (dict(zip(*each.export(), strict=True)) for each in tables)
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("more", [0, 1])
def test_writes_during_the_copy_fill_a_share_but_never_overflow_it(client, before_the_fence, more):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64", max_rows=30)
    keys = KEYS[SHARDS == 0][: 10 + more]
    table.insert(keys[:9], keys[:9])
    before_the_fence(lambda: table.insert(keys[4:], keys[4:]))
    if more:
        with pytest.raises(tt.FailedPreconditionError, match=r"is as it was.* at least 33,"):
            admin.reshard(client, "t", 3)
    else:
        admin.reshard(client, "t", 3)
    assert (sorted(table.export()[1]), table.info().shards) == (keys.tolist(), 1 if more else 3)


def test_rows_keep_their_write_times(client, before_the_fence):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64", ttl=600, shards=2)
    table.insert(KEYS[:20], KEYS[:20])

    def write_and_wait():
        table.insert(KEYS[20:40], KEYS[20:40])
        time.sleep(0.3)
        written.append(time.monotonic())

    written = []
    before_the_fence(write_and_wait)
    admin.reshard(client, "t", 3)
    assert table.size() == 40
    table.configure(ttl=time.monotonic() - written[0] + 0.29)
    assert table.size() == 0


def test_feeds_and_live_mirrors_start_again_on_the_new_shards(client):
    table = counters(client, "t")
    with table.mirror(live=True) as mirror:
        admin.reshard(client, "t", 2)
        table.add(KEYS, ONES)
        wait_until(lambda: set(mirror.find(KEYS, 0)) == {1})


def test_the_command_reshards(client, nodes, container):
    counters(client, "t")
    run = ["cluster", "reshard", "t", "2", "--address", nodes.address, "--container", container]
    assert CliRunner().invoke(app, run).output == "t has 60 rows in 2 shards.\n"
    as_json = CliRunner().invoke(app, [*run, "--json"]).output
    assert as_json == '{"name": "t", "size": 60, "shards": 2}\n'


def test_clients_that_assign_at_once_all_succeed(client):
    table = counters(client, "t")
    with ThreadPoolExecutor(7) as pool:
        list(pool.map(lambda value: table.assign(KEYS, value * ONES), range(7)))
    assert len(set(table.find(KEYS))) == 1


def test_a_static_resource_keeps_its_rows_and_replicas(client, other):
    matrix = np.arange(120.0).reshape(60, 2)
    words = client.create_embedding("e", matrix, shards=2, replicas=2)
    assert np.array_equal(words.lookup(KEYS), matrix)
    admin.reshard(other, "e", 3)
    assert np.array_equal(words.lookup(KEYS), matrix)
    assert (words.info().shards, words.info().replicas) == (3, 2)


@pytest.mark.parametrize("is_reply_lost", [False, True])
@pytest.mark.parametrize("write", ["add", "apply_gradients"])
def test_a_write_that_one_old_shard_took_ends_on_the_new_ones(
    client, other, monkeypatch, write, is_reply_lost
):
    table, try_once, cut = counters(client, "t"), FanOut.try_once, []

    def reshard_midway(fan_out, node_calls, deadline):
        if cut or not node_calls[0].call.method.is_write:
            return try_once(fan_out, node_calls, deadline)
        cut.append(True)
        try_once(fan_out, node_calls[:1], deadline)
        admin.reshard(other, "t", 2)
        try_once(fan_out, node_calls[1:], deadline)
        if is_reply_lost:
            fan_out.fail(node_calls[0], tt.UnavailableError("lost", "UNREACHABLE"), deadline)
        return None

    monkeypatch.setattr("tensortable_server.calls.step_gate._CATCH_UP_SECONDS", 0.05)
    monkeypatch.setattr(FanOut, "try_once", reshard_midway)
    getattr(table, write)(KEYS, ONES)
    assert (set(abs(table.find(KEYS))), table.info().shards) == ({1}, 2)


def test_ranks_meet_on_the_new_shards_although_one_has_no_key_left(client, other, monkeypatch):
    table, try_once, cut = counters(client, "t"), FanOut.try_once, set()
    midway = threading.Barrier(2, lambda: admin.reshard(other, "t", 2))

    def reshard_midway(fan_out, node_calls, deadline):
        if len(cut) == 2 or node_calls[0].call.method is not methods.RUN_WRITE_BATCH:
            return try_once(fan_out, node_calls, deadline)
        try_once(fan_out, node_calls[:1], deadline)
        cut.add(threading.get_ident())
        midway.wait()
        return try_once(fan_out, node_calls[1:], deadline)

    def step(rank, is_own):
        batch = client.batch().apply_gradients(table, KEYS[is_own], -ONES[is_own])
        return adapters.run_as_rank(batch, group=b"group", step=1, rank=rank, ranks=2)

    monkeypatch.setattr("tensortable_server.calls.step_gate._CATCH_UP_SECONDS", 0.05)
    monkeypatch.setattr(FanOut, "try_once", reshard_midway)
    for each in [step(0, SHARDS == 0), step(1, SHARDS != 0)]:
        each.result()
    assert (set(table.find(KEYS)), table.info().steps) == ({1}, 1)


def test_a_client_that_dies_behind_its_fence_leaves_the_resource_writable(
    client, other, background, monkeypatch
):
    table, is_fenced, wake = counters(client, "t"), threading.Event(), threading.Event()
    swap = successors.Successor.swap

    def freeze(*arguments):
        is_fenced.set()
        wake.wait()
        swap(*arguments)

    monkeypatch.setattr(resharding_calls, "_FENCE_SECONDS", 1.0)
    monkeypatch.setattr(successors.Successor, "swap", freeze)
    resharding = background(admin.reshard, other, "t", 2)
    is_fenced.wait()
    try:
        table.add(KEYS, ONES)
        assert table.info().shards == 3
        monkeypatch.undo()
    finally:
        wake.set()
    assert resharding.result().shards == 2
    assert set(table.find(KEYS)) == {1}


@pytest.mark.parametrize(
    "change",
    [lambda it: it.configure(ttl=99), lambda it: it.assign(KEYS, ONES)],
    ids=["ttl", "assign"],
)
def test_a_change_that_the_feed_cannot_bring_starts_the_copy_again(
    client, before_the_fence, change
):
    table, seen = counters(client, "t"), []
    before_the_fence(lambda: seen.append((change(table), table.find(KEYS), table.info().ttl)))
    assert admin.reshard(client, "t", 2).shards == 2
    np.testing.assert_equal([(None, table.find(KEYS), table.info().ttl)], seen)


def test_bad_counts_and_kinds_are_refused(client, lone):
    client.create_table("t", key_dtype="int64", value_dtype="int64", max_rows=3)
    client.create_map("m")
    counters(lone, "t", shards=1)
    refusals = (
        (client, "t", 0, "BAD_ARGUMENT"),
        (client, "t", 4, "SHARDED"),
        (client, "m", 2, "WRONG_KIND"),
        (client, "absent", 2, "RESOURCE_NOT_FOUND"),
        (lone, "t", 2, "NOT_A_CLUSTER"),
    )
    for each, name, shards, reason in refusals:
        with pytest.raises(tt.TensorTableError) as caught:
            admin.reshard(each, name, shards)
        assert caught.value.reason == reason


def test_readers_see_an_assign_on_all_shards_or_on_none(client, other):
    table = counters(client, "t", replicas=2)
    table.apply_gradients(KEYS, 0 * ONES)
    reader, seen = other.open_table("t").pin(), set()
    with repeating(lambda: seen.add(len(set(reader.find(KEYS[:50])))), pause=0.005) as run_more:
        for value in (1, 2, 3):
            table.assign(KEYS[:50], value * ONES[:50])
            run_more(2)
    assert seen == {1}
    assert (set(reader.export()[1]), table.size(), table.info().steps) == ({3}, 50, 1)


def test_an_assign_that_fails_changes_no_shard(client, monkeypatch):
    table = counters(client, "t")

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(successors.Successor, "swap", interrupt)
    with pytest.raises(KeyboardInterrupt):
        table.assign(KEYS, ONES)
    assert not table.find(KEYS, timeout=2).any()
