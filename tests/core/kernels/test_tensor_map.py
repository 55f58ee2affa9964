"""Copy-on-write. No answer shows it, so these tests look at the storage."""

import threading
import weakref

import numpy as np
import pytest

from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.tensor_map import MapContents, _Storage
from tensortable_core.packed_tensors import pack


@pytest.fixture
def entry_copies(monkeypatch):
    """Grows by one each time a writer copies a map's entries."""
    copies, copy = [], _Storage.copy

    def counted(storage):
        copies.append(len(storage.entries))
        return copy(storage)

    monkeypatch.setattr(_Storage, "copy", counted)
    return copies


def put(contents, key, value):
    contents.plan(Change(np.array(key), [np.array(value)])).run()


def erase(contents, key):
    contents.plan(Change(np.array(key), [])).run()


def entry_of(contents, key):
    (entry,) = contents.get([pack(np.array(key))])
    assert entry
    return entry


def as_dict(contents):
    return {entry.key.item(): entry.value.item() for entry in contents.entries()}


@pytest.fixture
def original():
    contents = MapContents()
    put(contents, 1, 10)
    put(contents, 2, 20)
    return contents


def test_a_map_that_shares_nothing_is_written_in_place(original):
    entries = original._storage.entries
    put(original, 3, 30)
    erase(original, 1)
    assert original._storage.entries is entries
    assert as_dict(original) == {2: 20, 3: 30}


def test_a_copy_shares_everything_until_a_write(original):
    assert original.copy()._storage is original._storage


@pytest.mark.parametrize("copy_writes", [False, True])
def test_a_writer_copies_the_entries_once_and_never_the_tensors(
    original, copy_writes, entry_copies
):
    copy = original.copy()
    writer, other = (copy, original) if copy_writes else (original, copy)
    put(writer, 1, 11)
    put(writer, 3, 30)
    put(other, 4, 40)
    assert entry_copies == [2]
    assert as_dict(writer) == {1: 11, 2: 20, 3: 30}
    assert as_dict(other) == {1: 10, 2: 20, 4: 40}
    assert entry_of(writer, 2) is entry_of(other, 2)


def test_writes_are_in_place_again_once_the_copy_is_dropped(original, entry_copies):
    copy = original.copy()
    del copy
    put(original, 3, 30)
    assert entry_copies == []


def test_a_sum_shares_the_tensors_that_it_did_not_add(original):
    other = MapContents()
    put(other, 1, 5)
    total = original.add(other)
    assert as_dict(total) == {1: 15, 2: 20}
    assert entry_of(total, 2) is entry_of(original, 2)


def test_nbytes_returns_to_zero_with_the_last_entry(original):
    put(original, 1, np.zeros(1000))
    assert original.nbytes > 8000
    erase(original, 1)
    erase(original, 2)
    assert original.nbytes == 0


def test_the_server_copies_entries_only_while_a_copy_lives(client, entry_copies):
    served = client.create_map("m")
    served.insert(1, 10)
    with served.pin() as same, served.copy() as copy:
        same.insert(2, 20)
        assert (served.size(), copy.size()) == (2, 1)
    assert entry_copies == [1]


@pytest.mark.parametrize("size", [1, 500_000])
@pytest.mark.parametrize("name", [None, "copy"])
def test_the_server_writes_in_place_after_a_copy_is_deleted(
    client, entry_copies, monkeypatch, name, size
):
    dropped, make_copy = threading.Event(), MapContents.copy

    def watched(contents):
        copy = make_copy(contents)
        weakref.finalize(copy, dropped.set)
        return copy

    monkeypatch.setattr(MapContents, "copy", watched)
    served = client.create_map("m")
    served.insert(1, np.zeros(size))
    copy = served.copy(name)
    assert len(copy.items()) == 1
    copy.delete()
    # Large contents are dropped in the background.
    assert dropped.wait(30)
    served.insert(2, 20)
    assert entry_copies == []
