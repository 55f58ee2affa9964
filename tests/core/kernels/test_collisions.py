"""String keys whose hashes are equal, which real hashes almost never are."""

import numpy as np
import pytest

from tensortable_core.dtypes import DType
from tensortable_core.errors import FailedPreconditionError
from tests.core.kernels.tables import ListTable, churn_against_a_dict

KEYS = [b"", b"\0", b"a", b"a\0", b"b", b"12345678", b"12345678a", b"12345678b"]
WEAK_HASHES = {
    "all zero": lambda lengths: np.zeros(len(lengths), np.uint64),
    "all at the last slot": lambda lengths: np.full(len(lengths), 2**64 - 1, np.uint64),
    "by length": lambda lengths: lengths.astype(np.uint64) << np.uint64(62),
}


@pytest.fixture(autouse=True, params=list(WEAK_HASHES))
def _weak_hash(request, monkeypatch):
    weak = WEAK_HASHES[request.param]
    monkeypatch.setattr(
        "tensortable_core.kernels.keys.hash_words", lambda strings, seed: weak(strings.lengths)
    )


def test_a_key_is_not_found_through_another_with_its_hash():
    table = ListTable(DType.BYTES)
    table.insert(KEYS[::2], [0, 2, 4, 6])
    assert len(set(table.contents.index.slots[:, 0].tolist())) < 4
    assert table.find(KEYS) == [0, None, 2, None, 4, None, 6, None]


@pytest.mark.parametrize("gone", range(len(KEYS)))
def test_removing_a_key_spares_those_with_its_hash(gone):
    table = ListTable(DType.BYTES)
    table.insert(KEYS, list(range(8)))
    table.remove([KEYS[gone], b"c", KEYS[gone]])
    assert table.find(KEYS) == [None if n == gone else n for n in range(8)]


@pytest.mark.parametrize("write", ["insert", "fill"])
def test_only_equal_keys_count_as_repeats(write):
    table = ListTable(DType.BYTES)
    getattr(table, write)(KEYS + KEYS[:3], list(range(11)))
    assert table.contents.size == 8
    assert table.find(KEYS) == [8, 9, 10, 3, 4, 5, 6, 7]


def test_only_equal_keys_can_conflict_in_a_static_table():
    table = ListTable(DType.BYTES, mutable=False)
    table.fill(KEYS * 2, list(range(8)) * 2)
    assert table.find(KEYS) == list(range(8))
    with pytest.raises(FailedPreconditionError, match="positions 2 and 8"):
        table.fill([*KEYS, b"a"], list(range(9)))


def test_churn_agrees_with_a_dict():
    churn_against_a_dict(ListTable(DType.BYTES), universe=30, steps=30)
