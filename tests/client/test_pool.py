"""Pooling as a user calls it. The kernel's tests check the arithmetic."""

import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import FLOAT_DTYPES, assert_identical

MATRIX = np.array([[1, -2], [3, -4], [5, -6]], np.float32)


@pytest.fixture
def embedding(client):
    return client.create_embedding(None, MATRIX)


@pytest.fixture
def table(client):
    table = client.create_table(key_dtype="int64", value_dtype="float32", value_shape=2)
    table.insert([2, 1, 0], MATRIX[::-1])
    return table


@pytest.fixture(params=["embedding", "table"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("combiner", "row"),
    [("sum", [12, -16]), ("mean", [3, -4]), ("sqrtn", [6, -8]), ("max", [5, -2])],
)
def test_each_bag_gives_one_row_and_an_empty_one_zeros(either, combiner, row):
    pooled = either.pool([0, 1, 1, 2, 1], [0, 0, 4, 5, 5], combiner=combiner)
    assert_identical(pooled, np.array([[0, 0], row, [3, -4], [0, 0]], np.float32))
    assert either.pool([[0, 1, 1, 2]], combiner=combiner).tolist() == [row]


def test_rows_are_clipped_then_weighted(either):
    pooled = either.pool([[1, 1]], weights=[[10, 5]], max_norm=1)
    np.testing.assert_allclose(pooled, [[9, -12]], rtol=1e-6)
    assert either.pool([[1]]).tolist() == [[3, -4]]


@pytest.mark.parametrize(
    ("ids", "offsets", "bags"),
    [([], [0], 0), ([], [0, 0], 1), ([[], []], None, 2), (np.zeros((0, 3), int), None, 0)],
)
def test_there_may_be_no_ids_and_no_bags(either, ids, offsets, bags):
    assert_identical(either.pool(ids, offsets, combiner="mean"), np.zeros((bags, 2), np.float32))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_scalars_under_string_keys_pool_in_their_own_dtype(client, dtype):
    table = client.create_table(key_dtype="str", value_dtype=dtype)
    table.insert(["a", "b"], [1.5, 2])
    assert_identical(table.pool([["a", "b"], ["b", "b"]]), np.array([3.5, 4], dtype))


@pytest.mark.parametrize("padding_id", [0, -1, 99])
def test_padding_and_its_weight_are_left_out(embedding, padding_id):
    ids, weights = [[1, padding_id], [padding_id, padding_id]], [[2, np.nan], [1, 1]]
    pooled = embedding.pool(ids, combiner="mean", weights=weights, padding_id=padding_id)
    assert pooled.tolist() == [[3, -4], [0, 0]]


def test_a_negative_padding_id_does_not_wrap_onto_unsigned_ids(embedding):
    with pytest.raises(tt.InvalidArgumentError, match="id 255"):
        embedding.pool(np.array([[255]], np.uint8), padding_id=-1)


def test_a_missing_key_is_an_error_unless_skipped(table):
    with pytest.raises(tt.NotFoundError, match=r"key 9 at position \(0, 1\)"):
        table.pool([[1, 9], [9, 9]])
    pooled = table.pool([[1, 9], [9, 9]], combiner="mean", weights=[[2, 7], [1, 1]], missing="skip")
    assert pooled.tolist() == [[3, -4], [0, 0]]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"offsets": None}, "must be 2-D"),
        ({"offsets": []}, "one more entry"),
        ({"offsets": 2}, "must be 1-D"),
        ({"offsets": [1, 2]}, "start at 0"),
        ({"offsets": [0, 1]}, "end at the number of keys"),
        ({"offsets": [0, 3, 2]}, "never decrease"),
        ({"offsets": np.array([0, 2**64 - 1, 2], np.uint64)}, "never decrease"),
        ({"offsets": [0.0, 2.0]}, "must be integers"),
        ({"weights": [1.0]}, "keys' shape"),
        ({"weights": ["a", "b"]}, "weights"),
        ({"combiner": "avg"}, "combiner"),
    ],
    ids=str,
)
def test_bad_bags_are_refused(either, arguments, problem):
    with pytest.raises(tt.InvalidArgumentError, match=problem):
        either.pool([0, 1], **{"offsets": [0, 2], **arguments})


@pytest.mark.parametrize("dtype", ["int32", "str", {"price": "float32"}], ids=str)
def test_only_floats_pool(client, dtype):
    with pytest.raises(tt.InvalidArgumentError, match="needs rows of floats"):
        client.create_table(key_dtype="int64", value_dtype=dtype).pool([[1]], missing="skip")
