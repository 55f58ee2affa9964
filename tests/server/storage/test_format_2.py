"""Every later version must open fixtures/format-2. It was written once, and is never made again.

Each mutable resource has state in its snapshot and in its journal. "expiring" was written at the
`clock` fixture's first instant, and 10 s later.
"""

import shutil
from pathlib import Path

import pytest

import tensortable as tt
from tests.client.training.tables import rows_of, state_of
from tests.server.storage.serving import serving

FIXTURE = Path(__file__).parent / "fixtures" / "format-2"


@pytest.fixture
def client(data, clock):
    with serving(shutil.copytree(FIXTURE, data)) as (_, connected):
        yield connected


@pytest.mark.parametrize(
    ("name", "optimizer", "entries"),
    [
        ("sgd", tt.Sgd(0.5, 0.5, True), {"a": (-3, 2), "b": (-1.5, 2)}),
        ("adagrad", tt.Adagrad(0.5, 0, 2), {"a": (-0.5, 4), "b": (-0.25, 4)}),
        ("adam", tt.Adam(0.5, 0, 0, 2), {"a": (-0.5, 2, 4), "b": (-0.25, 2, 4)}),
        ("ftrl", tt.Ftrl(0.5, 0, 0, 0, 0), {"a": (-2, 4, 2), "b": (-1, 4, 2)}),
    ],
)
def test_each_optimizer_has_its_state(client, name, optimizer, entries):
    settings, steps, found = state_of(client.open_table(name))
    assert (settings.optimizer, steps, found) == (optimizer, 2, entries)


def test_the_settings_that_a_table_was_created_with_still_find_it(client):
    table = client.create_table("sgd", key_dtype="str", value_dtype="float16", optimizer=tt.Sgd(1))
    assert rows_of(table) == {"a": -3, "b": -1.5}


def test_an_embedding_has_its_state(client):
    assert state_of(client.open_embedding("matrix"))[1:] == (1, {0: ([1], [0]), 1: ([0], [2])})


def test_rows_expire_and_are_evicted_in_the_order_of_their_writes(client, clock):
    table = client.open_table("expiring")
    assert rows_of(table) == {2: "two", 3: "three", 4: "four"}
    table.insert([5], ["five"])
    clock.advance(65)
    assert rows_of(table) == {4: "four", 5: "five"}


def test_a_static_table_has_its_initializer(client):
    assert client.open_table("static").info().initializer == tt.Uniform(-1, 1, seed=3)
    assert rows_of(client.open_table("static")) == {1: 5}
