"""The asyncio client."""

import asyncio
import copy
import inspect
import pickle
import threading

import numpy as np
import pytest

import tensortable as tt
from tensortable import aio
from tensortable._transport.background import MAX_THREADS, Background
from tests.support.processes import PATIENCE
from tests.support.proxy import Proxy

# These make no call.
NOT_AWAITED = {
    "Client": {"batch", "container"},
    "Table": {"changes"},
    "Embedding": {"changes"},
    "Batch": {
        "find",
        "find_with_mask",
        "find_arrow",
        "lookup",
        "pool",
        "apply_gradients",
        "submit",
    },
}


def public(kind):
    return {name: member for name, member in inspect.getmembers(kind) if name[0] != "_"}


@pytest.mark.parametrize("name", sorted(set(aio.__all__) - {"connect"}))
def test_each_class_has_the_blocking_ones_signatures(name):
    ours, theirs = public(getattr(aio, name)), public(getattr(tt, name))
    assert ours.keys() == theirs.keys()
    for member, method in ours.items():
        if isinstance(theirs[member], property):
            assert isinstance(method, property)
            continue
        assert inspect.signature(method).parameters == inspect.signature(theirs[member]).parameters
        is_awaited = inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)
        assert is_awaited == (member not in NOT_AWAITED.get(name, ())), member


def test_every_blocking_class_with_calls_has_its_twin():
    with_calls = {
        name
        for name in tt.__all__
        if inspect.isclass(kind := getattr(tt, name))
        and any(
            inspect.isfunction(method) and "timeout" in inspect.signature(method).parameters
            for method in public(kind).values()
        )
    }
    assert with_calls | {"connect", "Changes"} == set(aio.__all__)
    assert inspect.signature(aio.connect).parameters == inspect.signature(tt.connect).parameters


@pytest.fixture
def proxy(server):
    with Proxy(server.address) as running:
        yield running


@pytest.fixture
def run(proxy, container, client):
    """Runs a scenario on a client behind the proxy, and its table from 1 and 2 to 10 and 20."""

    async def main(scenario):
        async with aio.connect(proxy.address, container=container) as connected:
            table = await connected.create_table("t", key_dtype="int64", value_dtype="int64")
            await table.insert([1, 2], [10, 20])
            await asyncio.wait_for(scenario(connected, table), PATIENCE)

    return lambda scenario: asyncio.run(main(scenario))


def test_handles_go_into_and_come_out_of_calls(run):
    async def scenario(client, table):
        words = await client.create_embedding(None, np.eye(2, dtype="float32"))
        await client.publish({"words": words})
        pinned, matrix = await client.pin(table, await client.open_embedding("words"))
        await client.reset()
        assert (type(pinned), type(matrix)) == (aio.Table, aio.Embedding)
        batch = client.batch().find(pinned, [2, 3], -1).pool(matrix, [[0, 1]], combiner="mean")
        for found, pooled in (await batch.run(), await batch.submit()):
            assert (found.tolist(), pooled.tolist()) == ([20, -1], [[0.5, 0.5]])
        async with await pinned.pin() as again:
            assert (await again.info()).refcount == 2
        assert (await pinned.info()).refcount == 1
        entries = await client.create_map()
        await entries.insert(1, 2.0)
        assert await (await entries.add(await entries.copy())).lookup(1) == 4.0

    run(scenario)


def test_scans_and_mirrors(run, tmp_path):
    async def scenario(client, _):
        table = await client.create_table("s", key_dtype="str", value_dtype="int8", mutable=False)
        await table.initialize(["a", "b", "c"], [1, 2, 3])
        async with await table.mirror(tmp_path) as mirror:
            for source in (table, mirror):
                batches = [values.tolist() async for _, values in source.scan(2)]
                assert batches == [[1, 2], [3]]
            await client.close()
            assert await mirror.find("b") == 2

    run(scenario)


def test_a_table_is_trained_saved_and_loaded(run, tmp_path):
    async def scenario(client, _):
        pytest.importorskip("pyarrow")
        table = await client.create_table(
            "w", key_dtype="int64", value_dtype="float32", optimizer=tt.Sgd(0.5)
        )
        await client.batch().apply_gradients(table, [7], [2.0]).run()
        await (await table.copy()).save(tmp_path / "w.parquet")
        assert await (await client.load_table("v", tmp_path / "w.parquet")).find(7) == -1

    run(scenario)


def test_errors_are_the_blocking_clients(run):
    async def scenario(client, table):
        with pytest.raises(tt.NotFoundError, match="the key 3"):
            await table.find([3])
        with pytest.raises(tt.InvalidArgumentError, match="timeout"):
            await table.find([1], timeout="soon")
        await client.close()
        with pytest.raises(tt.FailedPreconditionError, match="closed"):
            await table.find([1])

    run(scenario)


@pytest.mark.parametrize("unknown", [None, float("nan")])
def test_keys_of_unknown_size_are_read(run, unknown):
    class LazyKeys:
        shape = (unknown,)

        def __array__(self, *_, **__):
            return np.array([2, 1])

    async def scenario(_, table):
        assert (await table.find(LazyKeys())).tolist() == [20, 10]

    run(scenario)


def test_more_calls_than_threads_all_get_their_own_answers(run):
    async def scenario(_, table):
        answers = await asyncio.gather(*(table.find([0], n) for n in range(3 * MAX_THREADS)))
        assert np.concatenate(answers).tolist() == list(range(3 * MAX_THREADS))

    run(scenario)


def test_a_waiting_call_leaves_the_loop_free_and_can_be_cancelled(run, proxy):
    async def scenario(_, table):
        proxy.replies.hold()
        waiting = asyncio.create_task(table.find([1], timeout=10 * PATIENCE))
        await asyncio.to_thread(proxy.replies.wait_until_holding)
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting
        proxy.replies.open()
        assert await table.find(2) == 20

    run(scenario)


def test_a_task_cancelled_again_and_again_ends_only_after_its_call(run):
    """That is how anyio cancels."""
    has_begun, may_go_on = threading.Event(), threading.Event()

    class SlowKeys:
        def __array__(self, *_, **__):
            has_begun.set()
            may_go_on.wait(PATIENCE)
            return np.array([1])

    async def scenario(_, table):
        writing = asyncio.create_task(table.insert(SlowKeys(), [11]))
        await asyncio.to_thread(has_begun.wait, PATIENCE)
        for _ in range(10):
            writing.cancel()
            await asyncio.sleep(0)
        has_ended_early = writing.done()
        may_go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await writing
        assert not has_ended_early
        assert await table.find(1) == 10

    run(scenario)


def test_a_cancelled_write_is_not_retried(run, proxy, client):
    async def scenario(_, table):
        proxy.requests.hold()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(table.insert([1], [11], timeout=10 * PATIENCE), 0.2)
        proxy.requests.drop()
        proxy.cut()
        await table.insert([2], [22])

    run(scenario)
    assert client.open_table("t").find([1, 2]).tolist() == [10, 22]


def test_a_timeout_covers_the_wait_for_a_thread(run, proxy):
    async def scenario(client, table):
        proxy.replies.hold()
        stuck = [asyncio.create_task(table.size(timeout=10 * PATIENCE)) for _ in range(MAX_THREADS)]
        await asyncio.sleep(0)
        with pytest.raises(tt.DeadlineExceededError, match="was not sent"):
            await table.size(timeout=0.1)
        await client.close()
        errors = await asyncio.gather(*stuck, return_exceptions=True)
        assert {error.reason for error in errors} == {"CLIENT_CLOSED"}

    run(scenario)


def test_copies_borrow_the_pin_and_work_on_another_loop(run):
    async def scenario(_, table):
        pinned = await table.pin()
        for other in (copy.copy(pinned), pickle.loads(pickle.dumps(pinned))):
            assert await asyncio.to_thread(asyncio.run, other.find(1)) == 10
            await other.close()
        assert await pinned.find(2) == 20

    run(scenario)


def test_a_mirrors_reads_never_wait_behind_calls(run, proxy, tmp_path):
    async def scenario(client, table):
        mirror = await (await client.create_embedding("e", [[7]])).mirror(tmp_path)
        # Pickled together, the two share a client, and the mirror has yet to open its copy.
        for handle, local in ((table, mirror), pickle.loads(pickle.dumps((table, mirror)))):
            proxy.replies.hold()
            stuck = asyncio.gather(
                *(handle.size(timeout=10 * PATIENCE) for _ in range(MAX_THREADS))
            )
            await asyncio.sleep(0)
            assert await local.lookup(0) == [7]
            proxy.replies.open()
            await stuck

    run(scenario)


def test_a_cancelled_submit_is_not_retried(run, proxy, client):
    async def scenario(connected, _):
        table = await connected.create_table(
            "w", key_dtype="int64", value_dtype="float32", optimizer=tt.Sgd(1)
        )
        proxy.requests.hold()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(
                connected.batch().apply_gradients(table, [1], [1.0]).submit(), 0.2
            )
        proxy.requests.drop()
        proxy.cut()
        await asyncio.sleep(0.2)
        assert await table.size() == 0

    run(scenario)


@pytest.fixture
def threadless(monkeypatch):
    """Call it to make any later use of the client's threads fail."""

    def refuse(*_):
        raise AssertionError("a thread was used")

    return lambda: monkeypatch.setattr(Background, "submit", refuse)


@pytest.mark.parametrize("rows", [3, 100_000])
def test_direct_reads_use_no_thread(server, container, client, threadless, rows):
    matrix = np.random.default_rng(0).random((rows, 32), np.float32)
    ids, out = np.arange(rows)[::-1], np.empty_like(matrix)

    async def main():
        connected = aio.connect(server.address, container=container, transport="direct")
        words = await connected.create_embedding("e", matrix)
        threadless()
        assert np.array_equal(await words.lookup(ids), matrix[ids])
        assert await words.lookup(ids, out=out) is out
        (pooled,) = await connected.batch().pool(words, [[1]]).run()
        assert np.array_equal(pooled, matrix[1:2])
        with pytest.raises(tt.InvalidArgumentError, match="-1"):
            await words.lookup([-1])

    asyncio.run(main())
    assert np.array_equal(out, matrix[ids])


def test_a_mirror_reads_few_keys_in_place(server, container, client, threadless, tmp_path):
    async def main():
        words = await aio.connect(server.address, container=container).create_embedding("e", [[7]])
        mirror = await words.mirror(tmp_path)
        threadless()
        assert (await mirror.lookup([0] * 1024)).sum() == 7 * 1024
        with pytest.raises(AssertionError, match="a thread"):
            await mirror.lookup([0] * 1025)

    asyncio.run(main())


def test_a_read_times_out_in_flight_and_while_it_waits_its_turn(run, proxy):
    async def scenario(client, table):
        proxy.replies.hold()
        with pytest.raises(tt.DeadlineExceededError):
            await table.find([1], timeout=0.1)
        proxy.replies.open()
        await table.find([1])
        proxy.replies.hold()
        stuck = [asyncio.create_task(table.find(1, timeout=PATIENCE)) for _ in range(MAX_THREADS)]
        await asyncio.sleep(0)
        with pytest.raises(tt.DeadlineExceededError, match="was not sent"):
            await table.find([1], timeout=0.1)
        await client.close()
        errors = await asyncio.gather(*stuck, return_exceptions=True)
        assert {error.reason for error in errors} == {"CLIENT_CLOSED"}

    run(scenario)


def test_a_read_goes_on_after_a_broken_connection_and_a_publish(run, proxy, client):
    async def scenario(_, table):
        proxy.replies.hold()
        waiting = asyncio.create_task(table.find(1))
        await asyncio.to_thread(proxy.replies.wait_until_holding)
        proxy.cut()
        proxy.replies.open()
        assert await waiting == 10
        newer = client.create_table(key_dtype="str", value_dtype="int8")
        newer.insert(["a"], [5])
        client.publish({"t": newer})
        assert await table.find("a") == 5

    run(scenario)
