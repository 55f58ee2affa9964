import numpy as np
import pytest

from tensortable_core.dtypes import DType
from tensortable_core.errors import FailedPreconditionError
from tensortable_core.kernels.index import BLOCK
from tensortable_core.limits import MIB
from tests.core.kernels.tables import ListTable, churn_against_a_dict, spelled

DTYPES = [DType.INT64, DType.BYTES]


@pytest.fixture(params=[(k, v) for k in DTYPES for v in DTYPES], ids=lambda p: f"{p[0]}-{p[1]}")
def table(request):
    return ListTable(*request.param)


def entries(table, numbers):
    return spelled(numbers, table.key_dtype), spelled(numbers, table.value_dtype)


@pytest.mark.parametrize("universe", [6, 500])
def test_churn_agrees_with_a_dict(table, universe):
    churn_against_a_dict(table, universe=universe, steps=60)


def test_endless_churn_does_not_grow_the_table(table):
    first, sizes = 10**6, []
    table.insert(*entries(table, range(first, first + 2000)))
    for start in range(first, first + 60_000, 500):
        table.remove(spelled(range(start, start + 500), table.key_dtype))
        table.insert(*entries(table, range(start + 2000, start + 2500)))
        table.compact_if_wasteful()
        sizes.append(table.contents.nbytes)
    # Strings rise and fall between compactions, so compare the peaks.
    assert max(sizes[60:]) <= 1.05 * max(sizes[:60])
    assert table.contents.end == 2000


def test_compaction_wins_back_removed_rows_and_keeps_the_rest(table):
    keys, values = entries(table, range(20_000))
    table.insert(keys, values)
    before = table.contents
    assert not before.is_wasteful
    table.remove(keys[100:])
    table.compact_if_wasteful()
    assert table.contents.nbytes < before.nbytes / 50
    assert table.contents.same_as(before)
    table.insert(keys[100:200], values[100:200])
    assert table.find(keys[:201]) == [*values[:200], None]


def test_compaction_wins_back_overwritten_strings():
    table = ListTable(DType.INT64, DType.BYTES)
    for step in range(100):
        table.insert([1], [bytes([step]) * 20_000])
        table.compact_if_wasteful()
        assert table.contents.nbytes < 200_000
    assert table.find([1]) == [bytes([99]) * 20_000]


def test_making_room_changes_no_answer_and_stays_within_the_estimate(table):
    table.insert(*entries(table, range(3)))
    items, nbytes = table.items(), table.contents.nbytes
    edit = table.plan_insert(*entries(table, range(5000)))
    edit.prepare()
    edit.grow()
    assert table.items() == items
    edit.apply()
    assert table.contents.size == 5000
    assert table.contents.nbytes <= nbytes + edit.extra_bytes


def test_the_last_of_a_repeated_key_wins_across_the_blocks_of_a_fill(table):
    count = BLOCK + 100
    keys, values = (
        spelled(np.arange(count) % 1000, table.key_dtype),
        entries(table, range(count))[1],
    )
    table.fill(keys, values)
    expected = dict(zip(keys, values, strict=True))
    table.insert(*entries(table, [5000]))
    expected.update(zip(*entries(table, [5000]), strict=True))
    assert table.items() == sorted(expected.items())
    assert table.contents.end == count


def test_a_static_fill_finds_a_conflict_between_blocks():
    table = ListTable(DType.INT64, mutable=False)
    with pytest.raises(FailedPreconditionError, match=f"key 0 .* positions 0 and {BLOCK}"):
        table.fill([*range(BLOCK), 0], list(range(BLOCK + 1)))


def test_one_very_long_key_costs_only_its_own_length():
    table, long = ListTable(DType.BYTES), b"x" * (2 * MIB)
    keys = [*spelled(range(1000), DType.BYTES), long]
    table.insert(keys, list(range(1001)))
    assert table.contents.nbytes < 3 * MIB
    near_misses = [long[:-1], long + b"\0", long[:-1] + b"y"]
    assert table.find([*keys, *near_misses]) == [*range(1001), None, None, None]
