"""What a missing key gets."""

import farmhash
import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import KEY_DTYPES, awkward


@pytest.fixture(params=["int64", "str"])
def spell(request):
    """Numbers as values of the table's dtype."""
    return lambda numbers: np.array(numbers).astype(request.param).tolist()


@pytest.fixture
def pairs(client, spell):
    table = client.create_table(key_dtype="int64", value_dtype=type(spell(0)), value_shape=2)
    table.insert([1], spell([[10, 11]]))
    return table


@pytest.mark.parametrize(
    ("default", "expected"),
    [
        pytest.param(7, [[7, 7], [10, 11], [7, 7]], id="a scalar"),
        pytest.param([7, 88], [[7, 88], [10, 11], [7, 88]], id="one row"),
        pytest.param([[1, 2], [3, 4], [555, 6]], [[1, 2], [10, 11], [555, 6]], id="one for each"),
    ],
)
def test_a_missing_key_gets_the_default_and_is_not_stored(pairs, spell, default, expected):
    assert pairs.find([8, 1, 9], spell(default)).tolist() == spell(expected)
    assert pairs.size() == 1


def test_a_default_shaped_like_both_the_keys_and_a_row_is_a_row(pairs, spell):
    assert pairs.find([8, 9], spell([3, 4])).tolist() == spell([[3, 4], [3, 4]])


@pytest.mark.parametrize("default", [[7], [7, 8, 9], [[7, 8]], [[7], [8], [9]]], ids=str)
def test_a_default_is_never_broadcast_even_if_no_key_needs_it(pairs, spell, default):
    with pytest.raises(tt.InvalidArgumentError, match="default must be a scalar, one row"):
        pairs.find([1, 1, 1], spell(default))


def test_without_a_default_the_first_missing_key_is_named(pairs):
    with pytest.raises(tt.NotFoundError, match=r"key 8 at position \(1, 0\)"):
        pairs.find([[1, 1], [8, 9]])


@pytest.mark.parametrize(
    ("dtype", "default"),
    [("uint8", -1), ("int64", 0.5), ("int64", np.nan), ("float16", 1e6), ("str", 0), ("bool", 2),
     ("float32", ""), ("str", b"\xff")],
)  # fmt: skip
def test_a_default_that_the_dtype_cannot_hold_is_refused(client, dtype, default):
    with pytest.raises(tt.InvalidArgumentError, match="default"):
        client.create_table(key_dtype="int64", value_dtype=dtype).find([1], default)


@pytest.mark.parametrize("dtype", KEY_DTYPES)
def test_oov_buckets_follow_the_size_by_the_fingerprint_of_a_keys_spelling(client, dtype):
    table = client.create_table(key_dtype=dtype, value_dtype="int64", mutable=False)
    keys, count = awkward(dtype).tolist(), 2**62 + 1
    table.initialize(keys[:1] * 2, [-50, -50])
    spellings = [key if dtype == "bytes" else str(key).encode() for key in keys[1:]]
    expected = [-50, *(1 + farmhash.fingerprint64(text) % count for text in spellings)]
    values, found = table.find_with_mask(keys, tt.OovBuckets(count))
    assert values.tolist() == expected
    assert len(set(expected)) == 6
    assert found.tolist() == [True] + [False] * 5


def test_oov_buckets_must_fit_in_the_value_dtype(client):
    table = client.create_table(key_dtype="str", value_dtype="int8", mutable=False)
    table.initialize(["a"], [0])
    assert table.find(list(map(str, range(2000))), tt.OovBuckets(127)).max() == 127
    with pytest.raises(tt.InvalidArgumentError, match="do not fit in int8"):
        table.find(["b"], tt.OovBuckets(128))


@pytest.mark.parametrize(
    ("dtype", "value", "mutable"),
    [("int64", 1, True), ("float32", 1, False), ("int64", [1], False)],
)
def test_oov_buckets_need_a_static_table_of_scalar_integers(client, dtype, value, mutable):
    table = client.create_table(
        key_dtype="str", value_dtype=dtype, value_shape=np.shape(value), mutable=mutable
    )
    (table.insert if mutable else table.initialize)(["a"], [value])
    with pytest.raises(tt.InvalidArgumentError, match="static table of scalar integers"):
        table.find(["a"], tt.OovBuckets(3))


@pytest.mark.parametrize("count", [0, -1, 1.5, True, 2**63])
def test_the_number_of_buckets_is_a_positive_integer(count):
    with pytest.raises(tt.InvalidArgumentError, match="OOV buckets"):
        tt.OovBuckets(count)


@pytest.mark.parametrize("ids", [[1, 2, 3, 4], [0, 1, 2, 6]], ids=["from 1", "with a gap"])
def test_no_unknown_key_gets_a_known_keys_id(client, tmp_path, ids):
    table = client.create_table(key_dtype="str", value_dtype="int64", mutable=False)
    table.initialize(list("abcd"), ids)
    unknown = [str(number) for number in range(50)]
    with table.mirror(tmp_path) as mirror:
        for reader in (table, mirror):
            with pytest.raises(tt.InvalidArgumentError, match=f"the id {ids[-1]}, which a key"):
                reader.find(["a"], tt.OovBuckets(3))
            assert set(reader.find(unknown, tt.OovBuckets(3, start=7))) == {7, 8, 9}


def test_oov_buckets_may_lie_in_a_gap_or_before_the_ids(client):
    table = client.create_table(key_dtype="str", value_dtype="int64", mutable=False)
    table.initialize(["a", "b"], [1, 4])
    unknown = [str(number) for number in range(50)]
    assert set(table.find(unknown, tt.OovBuckets(2))) == {2, 3}
    assert set(table.find(unknown, tt.OovBuckets(1, start=0))) == {0}
