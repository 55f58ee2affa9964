"""Steps that several ranks send together."""

import os
from concurrent.futures import wait

import numpy as np
import pytest

import tensortable as tt
from tensortable.adapters import run_as_rank
from tensortable_server.calls import ranks
from tests.client.training.tables import floats, rows_of, state_of


@pytest.fixture
def group():
    return os.urandom(16)


def send(client, group, step, rank, gradients, count=3, lr=None):
    batch = client.batch()
    for table, (keys, rows) in gradients.items():
        batch.apply_gradients(table, keys, rows, lr=lr)
    return run_as_rank(batch, group=group, step=step, rank=rank, ranks=count)


def test_the_ranks_take_one_step_with_the_sum_and_the_first_ranks_lr(client, group):
    a, b, alone = (floats(client, optimizer=tt.Adam(1)) for _ in range(3))
    parts = [([1, 2], [1, 2]), ([], []), ([2, 9], [0.5, -4])]
    for step in (1, 2):
        futures = [
            send(client, group, step, rank, {a: parts[rank], b: ([rank], [1])}, lr=0.5 + rank)
            for rank in (2, 0, 1)
        ]
        assert [future.result() for future in futures] == [[None, None]] * 3
        alone.apply_gradients([1, 2, 9], [1, 2.5, -4], lr=0.5)
    assert state_of(a) == state_of(alone)
    assert (b.size(), b.info().steps) == (3, 2)


def test_nothing_applies_until_a_late_rank_comes(client, group, monkeypatch):
    monkeypatch.setattr(ranks, "_WAIT_SECONDS", 0.02)
    table = floats(client, optimizer=tt.Sgd(1))
    first = send(client, group, 1, 0, {table: ([1], [1])}, count=2)
    assert not wait([first], timeout=0.1).done
    assert table.info().steps == 0
    monkeypatch.undo()
    send(client, group, 1, 1, {table: ([1], [2])}, count=2).result()
    first.result()
    assert rows_of(table) == {1: -3}


def test_a_rank_that_repeats_a_step_needs_no_other_and_changes_nothing(client, group):
    table = floats(client, optimizer=tt.Sgd(1))
    for future in [send(client, group, 1, rank, {table: ([1], [1])}) for rank in range(3)]:
        future.result()
    send(client, group, 1, 2, {table: ([1], [1])}).result()
    assert (rows_of(table), table.info().steps) == ({1: -3}, 1)


def test_every_rank_hears_of_a_refusal(client, group):
    table = floats(client, optimizer=tt.Sgd(1))
    futures = [send(client, group, 1, rank, {table: ([1], [2e38])}) for rank in range(3)]
    for future in futures:
        with pytest.raises(tt.InvalidArgumentError, match="not be finite"):
            future.result()
    assert table.size() == 0


def test_a_timeout_names_the_absent_ranks(server, container, group, monkeypatch):
    # As with the real wait, the time runs out during an attempt, and not between two.
    monkeypatch.setattr(ranks, "_WAIT_SECONDS", 0.8)
    with tt.connect(server.address, container=container, timeout=2) as client:
        table = client.create_table(
            key_dtype="int64", value_dtype="float32", optimizer=tt.Sgd(1), timeout=30
        )
        error = send(client, group, 1, 1, {table: ([1], np.ones(1))}).exception()
    assert "ranks [0, 2] of 3 have not sent" in str(error)


def test_a_rank_outside_its_group_is_refused(client, group):
    table = floats(client, optimizer=tt.Sgd(1))
    with pytest.raises(tt.InvalidArgumentError, match="got rank 3 of 3"):
        send(client, group, 1, 3, {table: ([1], [1])}).result()
