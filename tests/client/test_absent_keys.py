"""`insert(overwrite=False)` on a table."""

import numpy as np
import pytest

import tensortable as tt
from tensortable._operations import writes
from tests.support.followers import following


@pytest.fixture
def claims(client):
    return client.create_table("claims", key_dtype="int64", value_dtype="int64")


def rows_of(table):
    return dict(zip(*(each.tolist() for each in table.export()), strict=True))


@pytest.mark.parametrize("spelled", [int, str])
def test_only_the_first_occurrence_of_a_key_with_no_row_is_stored(client, spelled):
    table = client.create_table("t", key_dtype=spelled, value_dtype="str")
    assert table.insert([spelled(1)], ["old"]) is None
    keys = [[spelled(key) for key in row] for row in ([2, 1, 2], [3, 3, 4])]
    stored = table.insert(keys, [["a", "b", "c"], ["d", "e", "f"]], overwrite=False)
    assert stored.tolist() == [[True, False, False], [True, False, True]]
    assert rows_of(table) == dict(zip(map(spelled, [1, 2, 3, 4]), ["old", *"adf"], strict=True))


def test_one_key_gives_one_bool_and_no_keys_give_none(claims):
    assert claims.insert(1, 10, overwrite=False)
    assert not claims.insert(1, 11, overwrite=False)
    assert claims.insert([], [], overwrite=False).shape == (0,)
    assert rows_of(claims) == {1: 10}


def test_an_expired_row_is_absent_and_a_refused_key_does_not_live_longer(client, clock):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64", ttl=10)
    table.insert(1, 10)
    clock.advance(6)
    assert table.insert([1, 2], [11, 20], overwrite=False).tolist() == [False, True]
    clock.advance(6)
    assert table.insert([1, 2], [12, 21], overwrite=False).tolist() == [True, False]
    assert rows_of(table) == {1: 12, 2: 20}


def test_a_record_gets_its_nulls_and_a_later_event_time_overwrites_nothing(client):
    fields = {"at": "int64", "note": "str?"}
    table = client.create_table("t", key_dtype="int64", value_dtype=fields, event_time="at")
    table.insert([1], {"at": [5], "note": ["kept"]})
    assert table.insert([1, 2], {"at": [9, 9]}, overwrite=False).tolist() == [False, True]
    assert table.find([1, 2], {"note": "null"}).tolist() == [(5, "kept"), (9, "null")]


def test_of_rivals_for_a_key_just_one_wins(claims, background):
    keys = np.arange(300)
    rivals = [
        background(claims.insert, keys[::n], keys[::n] * 0 + n, overwrite=False) for n in (1, 2, 3)
    ]
    winners = [
        (key, n) for n, rival in enumerate(rivals, 1) for key in keys[::n][rival.result()].tolist()
    ]
    assert sorted(winners) == sorted(rows_of(claims).items())


def test_a_write_in_parts_gives_one_answer(claims, monkeypatch):
    claims.insert([3, 40], [0, 0])
    monkeypatch.setattr(writes, "ATOMIC_BYTES", 200)
    monkeypatch.setattr(writes, "_WRITE_PART_BYTES", 200)
    stored = claims.insert([*range(50), 0], range(51), overwrite=False)
    assert (~stored).nonzero()[0].tolist() == [3, 40, 50]


def test_a_static_table_and_a_flag_that_is_no_bool_are_refused(client, claims):
    static = client.create_table("s", key_dtype="int64", value_dtype="int64", mutable=False)
    with pytest.raises(tt.FailedPreconditionError):
        static.insert(1, 1, overwrite=False)
    with pytest.raises(tt.InvalidArgumentError, match="overwrite must be True or False"):
        claims.insert(1, 1, overwrite="no")


def test_a_feed_gets_only_the_rows_that_were_stored(claims):
    claims.insert(1, 10)
    follower = following(claims)
    claims.insert(1, 11, overwrite=False)
    claims.insert([1, 2], [12, 20], overwrite=False)
    changes = list(claims.changes(follower.cursor, follow=False))
    assert [key for change in changes for key in change.keys.tolist()] == [2]
