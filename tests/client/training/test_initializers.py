"""An initial row depends on the seed and the key alone."""

import hashlib

import numpy as np
import pytest

import tensortable as tt
from tests.client.training.tables import floats

NORMAL, UNIFORM = tt.Normal(0.5, seed=7), tt.Uniform(-1, 3, seed=2**64 - 1)


@pytest.mark.parametrize(
    ("initializer", "keys", "first", "digest"),
    [
        (NORMAL, "int64", -0.8757521879895465, "25b7223faa61af4d"),
        (NORMAL, "str", 0.7802456093815577, "f99effd6ea65a59d"),
        (UNIFORM, "int64", 2.830918229526216, "17605f25a7e89101"),
        (UNIFORM, "str", 1.7886882446195442, "11c54b4a5c4cc4de"),
    ],
)
def test_these_rows_never_change(client, initializer, keys, first, digest):
    keys = np.arange(-500, 500) if keys == "int64" else [f"key {n}" * (n % 4) for n in range(1000)]
    dtype = "str" if isinstance(keys, list) else "int64"
    table = floats(
        client, key_dtype=dtype, value_dtype="float64", value_shape=200, initializer=initializer
    )
    rows = table.find(keys)
    assert (rows[0, 0], hashlib.sha256(rows.tobytes()).hexdigest()[:16]) == (first, digest)


def test_a_row_is_the_same_whatever_is_asked_beside_it_and_whatever_the_dtypes(client):
    wide = floats(client, value_dtype="float64", value_shape=20_000, initializer=NORMAL)
    narrow = floats(client, key_dtype="int32", value_shape=(2, 3), initializer=NORMAL)
    expected = wide.find([5, -1, 9])[1, :6].astype(np.float32).reshape(2, 3)
    np.testing.assert_array_equal(narrow.find(-1), expected)
    assert wide.size() == narrow.size() == 0


def test_the_distributions_are_as_asked_and_seeds_are_independent(client):
    keys = np.arange(4000)
    first, second, uniform = (
        floats(client, value_shape=50, initializer=each).find(keys)
        for each in (tt.Normal(2, seed=0), tt.Normal(2, seed=1), UNIFORM)
    )
    assert (first.mean(), first.std()) == pytest.approx((0, 2), abs=0.02)
    assert np.mean(abs(first) < 2) == pytest.approx(0.6827, abs=0.005)
    assert (uniform.mean(), uniform.var()) == pytest.approx((1, 4 / 3), abs=0.02)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.01
    assert not set(map(bytes, first)) & set(map(bytes, second))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_rounding_never_leaves_a_uniform_range(client, dtype):
    table = floats(
        client, value_dtype=dtype, value_shape=50, initializer=tt.Uniform(0.7, 1, seed=0)
    )
    rows = table.find(np.arange(1000)).astype(np.float64)
    assert 0.7 <= rows.min() < 0.71
    assert 0.99 < rows.max() < 1


@pytest.mark.parametrize("keys", [[1, 2, 3, 2], ["one", "two", "", "two"]])
def test_every_read_gets_them_and_none_stores_them(client, tmp_path, keys):
    table = floats(client, key_dtype=type(keys[0]), value_shape=2, initializer=NORMAL)
    rows = table.find(keys)
    table.insert(keys[:1], [[5, 6]])
    rows[0] = [5, 6]
    static = table.copy("static")
    for source in (table, static, static.mirror(tmp_path)):
        np.testing.assert_array_equal(source.find(keys), rows)
        assert source.find(keys, 0)[1].tolist() == [0, 0]
        assert source.find_with_mask(keys, None)[1].tolist() == [True, False, False, False]
        np.testing.assert_allclose(source.pool(keys, [0, 2, 4]), rows.reshape(2, 2, 2).sum(1))
        assert source.pool(keys, [0, 4], missing="skip").tolist() == [[5, 6]]
    np.testing.assert_array_equal(client.batch().find(table, keys).run()[0], rows)
    assert table.size() == 1


def test_zeros_suit_any_rows(client):
    table = floats(client, value_dtype={"n": "int8", "city": "str"}, initializer=tt.Zeros())
    assert table.find([1]).tolist() == [(0, "")]
    assert floats(client, initializer=tt.Zeros()).pool([[1, 2]]).tolist() == [0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda c: tt.Normal(-1, seed=0), "std must be"),
        (lambda c: tt.Normal(1, seed=1.5), "seed must be an integer"),
        (lambda c: tt.Uniform(1, 1, seed=0), "above low"),
        (lambda c: floats(c, initializer="normal"), "initializer must be"),
        (lambda c: floats(c, value_dtype="int32", initializer=NORMAL), "rows of floats"),
        (
            lambda c: floats(c, value_dtype="float16", initializer=tt.Normal(3e4, seed=0)),
            "too large",
        ),
    ],
)
def test_a_bad_initializer_is_refused(client, make, message):
    with pytest.raises(tt.InvalidArgumentError, match=message):
        make(client)
