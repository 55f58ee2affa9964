"""16-bit rows are rounded stochastically after a step, and after an add of float32 deltas."""

import ml_dtypes
import numpy as np
import pytest

import tensortable as tt

DTYPES = [np.float16, ml_dtypes.bfloat16]
WIDTH = 40_000


def matrix_of(client, dtype, value, seed=0, width=WIDTH):
    rows = np.full((1, width), value, dtype)
    return client.create_embedding(None, rows, mutable=True, optimizer=tt.Sgd(1, seed=seed))


def move(matrix, method, change, width=WIDTH):
    given = np.full((1, width), change if method == "add" else -change, np.float32)
    getattr(matrix, method)([0], given)
    return matrix.export()[0].astype(np.float64)


@pytest.mark.parametrize(
    ("dtype", "start", "gap"),
    [
        (np.float16, 1, 2**-10),
        (np.float16, -2, 2**-10),
        (np.float16, 0, -(2**-24)),
        (np.float16, 2**-14, -(2**-24)),
        (np.float16, 2**-20, 2**-24),
        (ml_dtypes.bfloat16, 1, -(2**-8)),
        (ml_dtypes.bfloat16, -3, -(2**-6)),
        (ml_dtypes.bfloat16, 0, 2**-133),
    ],
)
@pytest.mark.parametrize("share", [1 / 64, 0.75])
def test_a_result_goes_to_one_of_its_two_neighbours_without_bias(client, dtype, start, gap, share):
    moves = (move(matrix_of(client, dtype, start), "apply_gradients", share * gap) - start) / gap
    assert set(moves.tolist()) == {0, 1}
    assert moves.mean() == pytest.approx(share, abs=4 * (share * (1 - share) / WIDTH) ** 0.5)


@pytest.mark.parametrize("method", ["apply_gradients", "add"])
def test_the_same_small_change_adds_up_in_every_element(client, method):
    matrix = matrix_of(client, np.float16, 1, width=64)
    for _ in range(100):
        row = move(matrix, method, 2**-12, width=64)
    gaps = (row - 1) * 2**10
    assert gaps.mean() == pytest.approx(25, abs=2)
    assert 8 < gaps.min() < gaps.max() < 45


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_finite_number_of_the_dtype_stays_as_it_is(client, dtype):
    numbers = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    numbers = numbers[np.isfinite(numbers.astype(np.float32))][None]
    matrix = client.create_embedding(None, numbers, mutable=True, optimizer=tt.Sgd(1))
    matrix.apply_gradients([0], np.zeros(numbers.shape, np.float32))
    assert matrix.export().tobytes() == numbers.tobytes()


@pytest.mark.parametrize(("dtype", "gap"), [(np.float16, 32), (ml_dtypes.bfloat16, 2.0**120)])
def test_whether_a_row_overflows_is_not_up_to_chance(client, dtype, gap):
    largest = float(ml_dtypes.finfo(dtype).max)
    matrix = matrix_of(client, dtype, -largest)
    assert (move(matrix, "add", -0.49 * gap) == -largest).all()
    with pytest.raises(tt.InvalidArgumentError, match="not be finite"):
        move(matrix, "add", -0.51 * gap)


@pytest.mark.parametrize("method", ["apply_gradients", "add"])
def test_the_seed_decides_the_bits(client, method):
    first, same, other = (
        move(matrix_of(client, np.float16, 1, seed), method, 2**-11) for seed in (5, 5, 2**64 - 1)
    )
    assert (first == same).all()
    assert (first == other).mean() == pytest.approx(0.5, abs=0.02)


def test_deltas_of_16_bits_are_added_as_numpy_adds_them(client):
    rows, deltas = np.random.default_rng(0).normal(size=(2, 1, 1000)).astype(np.float16)
    matrix = client.create_embedding(None, rows, mutable=True)
    matrix.add([0], deltas)
    np.testing.assert_array_equal(matrix.export(), rows + deltas)
