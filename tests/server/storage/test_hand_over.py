"""Group steps, restores, copies and initializers, through restarts."""

import os
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import tensortable as tt
from tensortable.adapters import run_as_rank
from tensortable_server.calls.fill_calls import FillCalls
from tests.client.training.tables import floats, rows_of, state_of
from tests.server.storage.serving import restart, serving, wait_for_background_work
from tests.server.storage.test_exactly_once import failing_appends
from tests.support.processes import wait_until


def test_a_group_step_that_a_restart_cuts_in_two_is_finished_once(data, monkeypatch):
    with serving(data) as (server, client):
        a, b = (floats(client, name, optimizer=tt.Sgd(1)) for name in "ab")
        batch = client.batch().apply_gradients(a, [0], [1]).apply_gradients(b, [0], [1])
        place = {"group": os.urandom(16), "step": 1, "ranks": 2}
        with failing_appends(monkeypatch, b, lambda _: tt.UnavailableError("down")) as failures:
            ranks = [run_as_rank(batch, rank=rank, **place) for rank in (0, 1)]
            wait_until(lambda: failures)
            restart(server)
            assert (rows_of(a), rows_of(b)) == ({0: -2}, {})
        assert [rank.result() for rank in ranks] == [[None, None]] * 2
        restart(server)
        run_as_rank(batch, rank=1, **place).result()
        assert [(rows_of(each), each.info().steps) for each in (a, b)] == [({0: -2}, 1)] * 2


def test_a_restore_a_new_initializer_and_a_copys_record_are_stored(data, tmp_path):
    with serving(data) as (server, client):
        table = floats(client, "t", optimizer=tt.Adam(0.1))
        table.configure(initializer=tt.Normal(1, seed=1))
        table.apply_gradients([1], [1])
        table.save(path := tmp_path / "t.safetensors", state=True)
        saved, initial, copied = state_of(table), table.find(7), table.copy("copy").info()
        table.apply_gradients([1, 2], [1, 1])
        table.restore(path)
        restart(server)
        assert (state_of(floats(client, "t", optimizer=tt.Adam(0.1))), table.find(7)) == (
            saved,
            initial,
        )
        info = client.open_table("copy").info()
        assert (info.copied_at_step, info.copied_at) == (1, copied.copied_at)


@pytest.mark.parametrize("writes", range(5))
def test_the_last_write_is_stored(data, frequent_snapshots, writes):
    with serving(data) as (server, client):
        table = floats(client, "t")
        table.assign([1], [1])
        for key in range(writes):
            table.remove([key])
        written = table.info().last_write
        wait_for_background_work(server)
        restart(server)
        assert table.info().last_write == written > 0


def test_copies_that_a_restart_comes_between_start_over(data, monkeypatch):
    copy, held = FillCalls.copy, []

    async def held_up(calls, request):
        if request.head.resource.name == "b" and held != ["over"]:
            held[:] = ["waiting"]
            raise tt.UnavailableError("not yet")
        return await copy(calls, request)

    monkeypatch.setattr(FillCalls, "copy", held_up)
    monkeypatch.setattr("tensortable_server.service._DRAIN_SECONDS", 0.05)
    with serving(data) as (server, client), ThreadPoolExecutor(1) as meanwhile:
        a, b = (floats(client, name, optimizer=tt.Sgd(1)) for name in "ab")
        step = client.batch().apply_gradients(a, [0], [1]).apply_gradients(b, [0], [1]).run
        step()
        copying = meanwhile.submit(client.copy, a, b)
        wait_until(lambda: held)
        step()
        restart(server)
        held[:] = ["over"]
        assert [rows_of(each) for each in copying.result()] == [{0: -2}] * 2


def test_copies_wait_for_the_retry_of_a_step_that_a_restart_cut_in_two(data, monkeypatch):
    with serving(data) as (server, client), ThreadPoolExecutor(2) as meanwhile:
        a, b = (floats(client, name, optimizer=tt.Sgd(1)) for name in "ab")
        batch = client.batch().apply_gradients(a, [0], [1]).apply_gradients(b, [0], [1])
        with failing_appends(monkeypatch, b, lambda _: tt.UnavailableError("down")) as failures:
            meanwhile.submit(batch.run)
            wait_until(lambda: failures)
            restart(server)
            copying = meanwhile.submit(client.copy, a, b, mutable=True)
            assert not wait([copying], timeout=0.2).done
        assert [rows_of(each) for each in copying.result()] == [{0: -1}] * 2
