import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import INTEGER_DTYPES, VALUE_DTYPES, assert_identical, awkward

MATRIX = np.array([[0, 0], [3, 4], [0.3, 0.4]], np.float32)


@pytest.fixture
def embedding(client):
    return client.create_embedding("e", MATRIX, mutable=True)


@pytest.mark.parametrize("dtype", VALUE_DTYPES)
def test_rows_of_any_dtype_come_back_bit_for_bit(client, dtype):
    matrix = awkward(dtype).reshape(3, 1, 2)
    embedding = client.create_embedding(None, matrix, mutable=True)
    assert embedding.info().value_dtype == dtype
    assert_identical(embedding.lookup([[2, 0], [2, 1]]), matrix[[[2, 0], [2, 1]]])
    embedding.update([0, 2], matrix[[2, 0]])
    assert_identical(embedding.export(), matrix[::-1])


@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
def test_ids_have_any_width_and_their_extremes_never_wrap(client, dtype):
    embedding = client.create_embedding(None, np.arange(100).reshape(100, 1))
    assert embedding.lookup(np.array([99, 0], dtype)).tolist() == [[99], [0]]
    for extreme in filter(None, (np.iinfo(dtype).min, np.iinfo(dtype).max)):
        with pytest.raises(tt.InvalidArgumentError, match=f"id {extreme} at position 1"):
            embedding.lookup(np.array([0, extreme], dtype))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (1, 2, 1)], ids=str)
def test_ids_have_any_shape(embedding, shape):
    ids = np.ones(shape, np.int64)
    assert_identical(embedding.lookup(ids), MATRIX[ids])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (2, 0, 2)], ids=str)
def test_a_matrix_may_have_no_elements(client, shape):
    matrix, ids = np.zeros(shape, np.float32), np.arange(shape[0])
    embedding = client.create_embedding(None, matrix)
    assert embedding.size() == shape[0]
    assert_identical(embedding.export(), matrix)
    assert_identical(embedding.lookup(ids, max_norm=1), matrix)
    assert_identical(embedding.pool(ids[None]), matrix.sum(0, keepdims=True))


@pytest.mark.parametrize("bad", [-1, 3])
def test_an_id_outside_the_matrix_fails_the_call_and_is_named(embedding, bad):
    with pytest.raises(tt.InvalidArgumentError, match=rf"id {bad} at position \(1, 0\).* 3 rows"):
        embedding.lookup([[0], [bad]])
    with pytest.raises(tt.InvalidArgumentError, match=f"id {bad} at position 1"):
        embedding.update([0, bad], np.ones((2, 2)))
    assert_identical(embedding.export(), MATRIX)


@pytest.mark.parametrize("ids", [[1.0], [True, False], ["1"], [2**64], None], ids=str)
def test_ids_must_be_integers(embedding, ids):
    with pytest.raises(tt.InvalidArgumentError, match="ids"):
        embedding.lookup(ids)


def test_max_norm_scales_down_long_rows_in_the_answer_alone(embedding):
    rows = embedding.lookup([0, 1, 2], max_norm=1)
    np.testing.assert_allclose(rows[1], [0.6, 0.8], rtol=1e-6)
    assert_identical(rows[::2].copy(), MATRIX[::2])
    assert not embedding.lookup([0, 1], max_norm=0).any()
    assert_identical(embedding.export(), MATRIX)


@pytest.mark.parametrize("max_norm", [-1, np.nan, "1", True])
def test_max_norm_is_a_number_from_zero(embedding, max_norm):
    with pytest.raises(tt.InvalidArgumentError, match="max_norm"):
        embedding.lookup([0], max_norm=max_norm)


def test_max_norm_needs_floats(client):
    with pytest.raises(tt.InvalidArgumentError, match="needs rows of floats"):
        client.create_embedding(None, [[3, 4]]).lookup([0], max_norm=1)


def test_the_last_update_of_a_repeated_id_wins(embedding):
    embedding.update([1, 0, 1], [[1, 1], [2, 2], [3, 3]])
    assert embedding.lookup([0, 1]).tolist() == [[2, 2], [3, 3]]


def test_an_embedding_is_static_unless_asked(client):
    with pytest.raises(tt.FailedPreconditionError, match="static"):
        client.create_embedding(None, MATRIX).update([0], [[1, 1]])


@pytest.mark.parametrize("matrix", [1.0, [1.0], [[1.0], [1.0, 2.0]], [[1j]]], ids=str)
def test_only_a_matrix_is_uploaded(client, matrix):
    with pytest.raises(tt.InvalidArgumentError, match="matrix"):
        client.create_embedding("e", matrix)
    assert client.list_resources() == []


def test_a_taken_name_takes_only_the_same_static_rows_unless_replaced(client):
    first = client.create_embedding("e", MATRIX)
    assert client.create_embedding("e", MATRIX).info().uid == first.info().uid
    for other in (MATRIX[::-1], MATRIX[:2], MATRIX.astype(np.float64)):
        with pytest.raises(tt.AlreadyExistsError, match="replace=True"):
            client.create_embedding("e", other)
    client.create_embedding("e", [[7]], replace=True)
    assert_identical(first.lookup([0]), np.array([[7]]))
