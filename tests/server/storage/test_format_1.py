"""Every version must open fixtures/format-1. It was written once, and is never made again."""

import shutil
from pathlib import Path

import pytest

from tests.server.storage.serving import everything, recovered, serving

FIXTURE = Path(__file__).parent / "fixtures" / "format-1"
CONTENTS = {
    "table": {-1: [0.5, 1.5], 2: [20.0, 21.0], 3: [6.0, 7.0]},
    "alias": {-1: [0.5, 1.5], 2: [20.0, 21.0], 3: [6.0, 7.0]},
    "records": {"a": (1, "Zürich"), "": (-2, ""), "c": (3, "a longer name of a city")},
    "set": {b"a\0": [], b"\xff": []},
    "static integers": {0: "zero", 7: "seven", 2**64 - 1: "most"},
    "static small integers": {-5: True, 5: False},
    "static strings": {"": 0, "héllo": 1, "a key of more than sixteen bytes": 2},
    "uninitialized": None,
    "static embedding": {0: [1.0, 2.0], 1: [3.0, 4.0]},
    "mutable embedding": {0: [1, 2], 1: [30, 40], 2: [5, 6]},
    "map": {1: [[1, 2], [3, 4]], b"text": [b"x", b"yz"], 2.5: True},
}


@pytest.fixture
def copy(data):
    return shutil.copytree(FIXTURE, data)


def test_every_value_is_read_back(copy):
    with serving(copy) as (_, client):
        assert everything(client) == CONTENTS
        assert everything(client.container("other/container")) == {"naïve/name": {}}
        assert client.open_table("alias").info().uid == client.open_table("table").info().uid


@pytest.mark.parametrize("name", ["static integers", "static small integers", "static strings"])
def test_a_stored_index_still_finds_its_keys(copy, name):
    with serving(copy) as (_, client):
        rows = CONTENTS[name]
        assert client.open_table(name).find(list(rows)).tolist() == list(rows.values())


def test_it_takes_new_writes(copy):
    with serving(copy) as (_, client):
        client.open_table("set").insert([b"new"], [[]])
        client.open_map("map").delete()
    expected = CONTENTS | {"set": CONTENTS["set"] | {b"new": []}}
    del expected["map"]
    assert recovered(copy) == expected


def test_a_server_moves_it_to_the_current_format_even_on_a_full_disk(copy, simulate, tmp_path):
    (copy / "ballast").write_bytes(bytes(4096))
    disk = simulate(tmp_path)
    disk.capacity = disk.used_bytes()
    assert recovered(copy) == CONTENTS
    assert (copy / "FORMAT").read_text() == "tensortable 3\n"
