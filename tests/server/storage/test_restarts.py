"""What has a name is there after a restart, and what has none leaves no files."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable._transport.retries import Attempts
from tests.server.storage.serving import (
    everything,
    folder_of,
    folders,
    recovered,
    restart,
    serving,
    wait_for_background_work,
)
from tests.server.storage.workload import Workload
from tests.support.processes import PATIENCE, needs_proc, wait_until
from tests.support.proxy import Proxy

TABLES = {
    "numbers": ("int32", "float16", (2,), [0, -1], [[1, 2], [3, 4]]),
    "extremes": ("uint64", "bool", (), [0, 2**64 - 1], [True, False]),
    "strings": ("str", "str", (2,), ["", "é"], [["a", ""], ["b" * 99, "ü"]]),
    "bytes": ("bytes", "bytes", (), [b"a", b"a\0"], [b"\xff", b""]),
    "zero width": ("int64", "float32", (0,), [1, 2], [[], []]),
    "zero-width strings": ("int64", "str", (0,), [1, 2], np.empty((2, 0), object)),
    "records": ("str", {"n": "int8", "s": "str"}, (), ["a", "b"], {"n": [1, 2], "s": ["x", ""]}),
}


def numbers(client, name):
    return client.create_table(name, key_dtype="int64", value_dtype="int64")


@pytest.mark.parametrize("way", ["insert", "assign", "initialize"])
@pytest.mark.parametrize("is_private", [False, True])
def test_every_kind_of_table_comes_back(data, way, is_private):
    with serving(data) as (_, client):
        for name, (key_dtype, value_dtype, shape, keys, values) in TABLES.items():
            table = client.create_table(
                None if is_private else name,
                key_dtype=key_dtype,
                value_dtype=value_dtype,
                value_shape=shape,
                mutable=way != "initialize",
            )
            getattr(table, way)(keys, values)
            if is_private:
                client.publish({name: table})
        before = everything(client)
    assert {name: len(rows) for name, rows in before.items()} == dict.fromkeys(TABLES, 2)
    assert recovered(data) == before


@pytest.mark.parametrize("mutable", [False, True])
def test_every_shape_of_embedding_comes_back(data, mutable):
    shapes = [(3, 2), (2, 2, 2), (3, 0)]
    matrices = {str(shape): np.arange(np.prod(shape)).reshape(shape) for shape in shapes}
    with serving(data) as (_, client):
        for name, matrix in matrices.items():
            client.create_embedding(name, matrix, mutable=mutable)
    assert recovered(data) == {name: dict(enumerate(m.tolist())) for name, m in matrices.items()}


@pytest.mark.usefixtures("frequent_snapshots")
def test_a_restart_after_each_kind_of_write_keeps_it(data):
    workload = Workload(4)
    for step, state in zip(workload.steps, workload.states, strict=False):
        with serving(data) as (_, client):
            assert everything(client) == state
            step(client)
    assert recovered(data) == {}
    assert folders(data) == []


def test_a_map_and_its_copy_go_their_own_ways(data):
    with serving(data) as (_, client):
        original = client.create_map("original")
        original.insert(1, 1)
        original.copy("copy").insert(2, 2)
        original.erase(1)
    assert recovered(data) == {"original": {}, "copy": {1: 1, 2: 2}}


def test_two_names_are_stored_once_until_the_last_reference_goes(data):
    with serving(data) as (server, client):
        first = numbers(client, "first")
        client.publish({"second": first})
        restart(server)
        first.insert([1], [2])
        assert everything(client) == {"first": {1: 2}, "second": {1: 2}}
        uid = first.info().uid
        with first.pin():
            client.reset()
            assert folders(data) == [uid]
        wait_until(lambda: not folders(data), "the files to go")


def test_private_resources_are_never_stored(data):
    with serving(data) as (_, client):
        held = [numbers(client, None), client.create_map(), client.create_embedding(None, [[1]])]
        held[0].insert([1], [2])
        held[1].insert(1, 2)
        assert folders(data) == []


def test_a_pinned_handle_pins_again_only_if_its_resource_has_a_name(data):
    with serving(data) as (server, client):
        named, unnamed = client.pin(numbers(client, "named"), numbers(client, "unnamed"))
        named.insert([1], [2])
        client.open_table("unnamed").delete()
        restart(server)
        assert named.find([1]).tolist() == [2]
        with pytest.raises(tt.NotFoundError):
            unnamed.size()
        client.open_table("named").delete()
        assert named.find([1]).tolist() == [2]


@needs_proc
def test_a_static_resource_is_mapped_and_not_loaded(data):
    matrix = np.arange(1 << 18).reshape(-1, 64)
    with serving(data) as (server, client):
        embedding = client.create_embedding("static", matrix)
        restart(server)
        assert str(folder_of(data, embedding).resolve()) in Path("/proc/self/maps").read_text()
        assert np.array_equal(embedding.export(), matrix)


# A write, and another client's writes after it, which a second performance would undo or trip on.
LOST_REPLIES = {
    "row write": (
        lambda c: c.open_table("table").insert([1], [1]),
        lambda c: [c.open_table("table").insert([1], [n]) for n in range(2, 9)],
    ),
    "assign": (
        lambda c: c.open_table("table").assign([1], [1]),
        lambda c: [c.open_table("table").insert([2], [n]) for n in range(7)],
    ),
    "map insert": (
        lambda c: c.open_map("map").insert(2, 2),
        lambda c: [c.open_map("map").insert(2, n) for n in range(3, 9)],
    ),
    "map erase": (
        lambda c: c.open_map("map").erase(1),
        lambda c: [c.open_map("map").insert(1, n) for n in range(7)],
    ),
    "delete": (lambda c: c.open_map("map").delete(), lambda c: c.create_map("map")),
    "publish": (
        lambda c: c.publish({"alias": c.open_map("map")}),
        lambda c: c.open_map("alias").delete(),
    ),
}


@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize("kind", LOST_REPLIES)
def test_a_write_whose_reply_was_lost_takes_effect_once_across_a_restart(
    data, request, monkeypatch, kind, snapshots
):
    if snapshots:
        request.getfixturevalue("frequent_snapshots")
    write, later_writes = LOST_REPLIES[kind]
    has_restarted, pause_after = threading.Event(), Attempts.pause_after

    def retry_after_the_restart(attempts, error):
        assert has_restarted.wait(PATIENCE)
        return pause_after(attempts, error)

    monkeypatch.setattr(Attempts, "pause_after", retry_after_the_restart)
    with (
        serving(data) as (server, direct),
        ThreadPoolExecutor(1) as pool,
        Proxy(server.address) as proxy,
        tt.connect(proxy.address) as client,
    ):
        numbers(direct, "table")
        direct.create_map("map").insert(1, 1)
        # Opened beforehand, so that the write is the only call whose reply is lost.
        table, tensor_map = client.open_table("table"), client.open_map("map")
        monkeypatch.setattr(client, "open_table", lambda name: table)
        monkeypatch.setattr(client, "open_map", lambda name: tensor_map)
        names = [each.name for each in direct.list_resources()]

        def has_happened():
            if [each.name for each in direct.list_resources()] != names:
                return True
            return kind not in ("delete", "publish") and everything(direct) != before

        before = everything(direct)
        proxy.replies.drop()
        outcome = pool.submit(write, client)
        wait_until(has_happened, "the write")
        proxy.cut()
        later_writes(direct)
        wait_for_background_work(server)
        expected = everything(direct)
        restart(server)
        has_restarted.set()
        outcome.result()
        assert everything(direct) == expected
