"""`copy`, and the scans and uploads that checkpoints are made of."""

import threading

import numpy as np
import pytest

import tensortable as tt
from tensortable import admin
from tensortable._operations import scans
from tensortable_core.dumps import Dump
from tensortable_core.wire.settings import progress_from_message
from tensortable_server import Server
from tests.client.training.tables import OPTIMIZERS, floats, rows_of, scan_with_state, state_of


def trained(client, kind, optimizer):
    if kind == "table":
        handle = floats(client, value_shape=2, optimizer=optimizer, max_rows=3)
    else:
        handle = client.create_embedding(None, np.ones((5, 2)), mutable=True, optimizer=optimizer)
    handle.apply_gradients([2, 1, 0], np.arange(6.0).reshape(3, 2))
    handle.apply_gradients([2], [[1, -1]])
    return handle


def through_a_checkpoint(client, handle):
    spec, responses = scan_with_state(handle)
    responses = list(responses)
    parts = [
        [a for name in ("keys", "values", "state") for a in r.repeated(name)] for r in responses
    ]
    progress = progress_from_message(responses[0].head.progress)
    uploaded = admin.upload(client, Dump(spec, 0, progress, lambda: iter(parts)))
    return type(handle)(uploaded._session, uploaded._target)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=str)
@pytest.mark.parametrize("kind", ["table", "embedding"])
def test_a_mutable_copy_and_a_checkpoint_take_identical_later_steps(client, kind, optimizer):
    original = trained(client, kind, optimizer)
    twins = [original.copy(mutable=True), through_a_checkpoint(client, original)]
    for handle in (original, *twins):
        handle.apply_gradients([4, 2], [[1, 2], [3, 4]])
    assert state_of(original) == state_of(twins[0]) == state_of(twins[1])
    assert original.info().steps == 3


def test_write_times_from_a_clock_that_is_ahead_do_not_outlive_the_ttl(client, clock):
    table = floats(client, ttl=10)
    table.insert([1], [1])
    clock.advance(-1000)
    resumed = through_a_checkpoint(client, table)
    assert resumed.size() == 1
    clock.advance(11)
    assert resumed.size() == 0


def test_a_static_copy_has_no_settings_and_can_be_published(client):
    table = trained(client, "table", tt.Adam(0.1))
    rows = rows_of(table)
    client.publish({"served": table.copy()})
    table.add([1], [[1, 1]])
    served = client.open_table("served")
    info = served.info()
    assert (rows_of(served), info.mutable, info.optimizer, info.steps) == (rows, False, None, 0)
    served.copy(mutable=True).remove([0, 1, 2])
    assert rows_of(served) == rows


def test_a_taken_name_needs_replace_or_the_same_static_rows(client):
    table = floats(client)
    with pytest.raises(tt.FailedPreconditionError, match="empty"):
        table.copy("c")
    table.insert([1], [1])
    assert table.copy("c").info().uid == table.copy("c").info().uid
    table.insert([1], [2])
    with pytest.raises(tt.AlreadyExistsError):
        table.copy("c")
    assert rows_of(table.copy("c", replace=True)) == {1: 2}


@pytest.mark.parametrize("kind", ["table", "embedding"])
def test_a_copy_is_of_one_instant_while_steps_go_on(client, kind):
    shape, keys, done = (8000, 256), np.arange(0, 8000, 97), threading.Event()
    if kind == "table":
        handle = floats(client, value_shape=256, optimizer=tt.Sgd(1))
        handle.insert(np.arange(8000), np.zeros(shape))
    else:
        handle = client.create_embedding(None, np.zeros(shape), mutable=True, optimizer=tt.Sgd(1))

    def train():
        while not done.is_set():
            handle.apply_gradients(keys, -np.ones((len(keys), 256)))

    trainer = threading.Thread(target=train)
    trainer.start()
    try:
        copies = [handle.copy(mutable=True) for _ in range(3)]
    finally:
        done.set()
        trainer.join()
    for copy in copies:
        rows = (copy.find if kind == "table" else copy.lookup)(keys)
        assert set(rows.ravel()) == {copy.info().steps}


def open_instant(table):
    return table._attempt(None, scans.open_scan, at_one_instant=True)[1]


def test_a_paused_scan_of_one_instant_sees_no_later_write(client):
    table, keys = floats(client, value_dtype="bytes", max_rows=4000), np.arange(4000)
    values = [b"%d" % key * 2000 for key in keys]
    table.insert(keys, values)
    responses = open_instant(table)
    table.insert(keys[::7], [b"changed"] * len(keys[::7]))
    table.remove(keys[-5:])
    table.insert(keys[:1000] + 4000, [b"new"] * 1000)
    found = []
    for response in responses:
        found += zip(response.required("keys"), response.required("values").to_bytes(), strict=True)
    assert sorted(found) == list(zip(keys, values, strict=True))


def test_a_scan_with_no_memory_for_old_rows_fails_and_the_writes_do_not():
    with Server(memory_limit="64MiB") as server, tt.connect(server.address) as client:
        matrix = client.create_embedding(None, np.zeros((48, 1 << 17)), mutable=True)
        responses = open_instant(matrix)
        for row in range(48):
            matrix.update([row], np.ones((1, 1 << 17)))
        with pytest.raises(tt.ResourceExhaustedError, match="written meanwhile"):
            list(responses)


def test_a_stored_static_copy_may_be_larger_than_memory(tmp_path):
    with Server(data_dir=tmp_path, memory_limit="8MiB") as server, tt.connect(server.address) as c:
        matrix = np.arange(2_000_000.0).reshape(-1, 100)
        copy = c.create_embedding("large", matrix).copy("copy")
        np.testing.assert_array_equal(copy.export(), matrix)
        with pytest.raises(tt.ResourceExhaustedError):
            copy.copy(mutable=True)
