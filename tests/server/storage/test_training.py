"""Optimizer state, write times, settings and step counts last as rows do."""

import random

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.kernels import scans as scan_kernel
from tensortable_server.resources import persistence
from tests.client.training.tables import OPTIMIZERS, floats, rows_of, state_of
from tests.server.storage.serving import restart, serving, wait_for_background_work


@pytest.mark.parametrize("later", [{}, {"admit_after": 2, "evict": "least_frequent"}], ids=str)
@pytest.mark.parametrize("has_snapshots", [False, True])
def test_restarts_change_nothing_that_a_server_in_memory_would_show(
    data, client, clock, monkeypatch, has_snapshots, later
):
    if has_snapshots:
        monkeypatch.setattr(persistence, "SLACK_RECORDS", 2)
        # A row at a time, so that writes land amid the snapshots.
        monkeypatch.setattr(scan_kernel, "run_bytes", lambda *_: 1)
    rng = random.Random(has_snapshots)
    options = {"initializer": tt.Normal(1, seed=0), "optimizer": tt.Adam(0.1), "max_rows": 12}
    options |= {**later, "value_dtype": "float16" if later else "float32"}
    with serving(data) as (server, durable):
        twins = [floats(each, "t", key_dtype="str", **options) for each in (client, durable)]
        for turn in range(1, 161):
            keys = [f"key {rng.randrange(20)}" for _ in range(rng.randrange(8))]
            rows = [rng.random() for _ in keys]
            setting = rng.choice(
                [{"optimizer": each} for each in OPTIMIZERS]
                + [{"ttl": each} for each in (None, 3.5, 9.5)]
                + [{"max_rows": each} for each in (None, 5, 12)]
                + [{name: each} for name, value in later.items() for each in (None, value, value)]
            )
            action = rng.choice(["apply_gradients"] * 5 + ["add", "insert", "remove", "configure"])
            for table in twins:
                if action == "configure" and not (table.info().ttl or table.info().max_rows):
                    # Rows that were written without a limit have no order among themselves.
                    table.configure(max_rows=99)
                    table.add(sorted(rows_of(table)), np.zeros(table.size()))
                arguments = {"configure": (), "remove": (keys,)}.get(action, (keys, rows))
                getattr(table, action)(*arguments, **({} if arguments else setting))
            clock.advance(rng.randrange(2))
            if turn % 16 == 0:
                restart(server)
                assert state_of(twins[1]) == state_of(twins[0])


@pytest.mark.usefixtures("frequent_snapshots")
def test_an_embedding_resumes_its_steps(data):
    with serving(data) as (server, client):
        matrix = client.create_embedding("m", np.ones((4, 2), np.float16), mutable=True)
        matrix.configure(optimizer=tt.Adam(0.1))
        for row in range(4):
            matrix.apply_gradients([row, 0], [[1, 2], [3, 4]])
            wait_for_background_work(server)
        matrix.apply_gradients([], [])
        before = state_of(matrix)
        restart(server)
        assert (state_of(matrix), before[1]) == (before, 5)


def test_rows_expire_while_the_server_is_down_and_never_return(data, clock):
    with serving(data) as (server, client):
        table = floats(client, "t", ttl=10)
        for key in range(3):
            table.insert([key], [key])
            clock.advance(4)
        table.configure(ttl=11)
        server.stop()
        clock.advance(4)
        server.start()
        assert rows_of(table) == {2: 2}
        table.configure(ttl=1000)
        clock.advance(-100)
        restart(server)
        assert rows_of(table) == {2: 2}


def test_a_private_table_is_published_with_its_state(data):
    with serving(data) as (server, client):
        table = floats(client, optimizer=tt.Adagrad(1), ttl=1000)
        table.apply_gradients([1], [2])
        client.publish({"t": table})
        before = state_of(table)
        restart(server)
        assert state_of(client.open_table("t")) == before
