from itertools import pairwise

import numpy as np
import pytest

from tensortable_core.dtypes import DType
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.columns import NumberColumn
from tensortable_core.kernels.matrix import MatrixContents, matrix_spec
from tensortable_core.kernels.pooling import Combiner, Pool
from tensortable_core.kernels.reads import clip_norms

TOLERANCES = {DType.FLOAT16: 1e-3, DType.BFLOAT16: 8e-3, DType.FLOAT32: 1e-4, DType.FLOAT64: 1e-12}
# The longest bag is reduced in several blocks.
LENGTHS = [0, 3, 1, 0, 3, 2500, 7, *[2] * 300, 0]


def pooled(matrix, ids, offsets, combiner, *, weights=None, max_norm=None, padding_id=None):
    spec = matrix_spec(DType[matrix.dtype.name.upper()], matrix.shape, mutable=False)
    contents = MatrixContents(spec, NumberColumn(spec.fields[0], Buffer(matrix)), len(matrix))
    pool = Pool(
        spec, combiner=combiner, max_norm=max_norm, padding_id=padding_id, skip_missing=False
    )
    pieces = pool.open(contents, ids, offsets, weights).pieces(20_000)
    return np.concatenate([piece.arrays[0] for piece in pieces])


def naive(matrix, ids, offsets, combiner, *, weights=None, max_norm=None, padding_id=None):
    result = np.zeros((len(offsets) - 1, *matrix.shape[1:]))
    for bag, (start, stop) in enumerate(pairwise(offsets)):
        rows, scales = [], []
        for at in range(start, stop):
            if ids[at] != padding_id:
                row = matrix[ids[at]].astype(np.float64)
                if max_norm is not None:
                    row *= min(1, max_norm / np.linalg.norm(row))
                scales.append(1.0 if weights is None else float(weights[at]))
                rows.append(row * scales[-1])
        if rows:
            total = np.max(rows, 0) if combiner is Combiner.MAX else np.sum(rows, 0)
            divisors = {Combiner.MEAN: sum(scales), Combiner.SQRTN: np.linalg.norm(scales)}
            result[bag] = total / divisors.get(combiner, 1)
    return result


@pytest.mark.parametrize("with_options", [False, True])
@pytest.mark.parametrize("combiner", Combiner)
@pytest.mark.parametrize("dtype", list(TOLERANCES), ids=str)
def test_ragged_bags_agree_with_a_naive_loop(dtype, combiner, with_options):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(50, 8, 8)).astype(dtype.numpy)
    offsets = np.cumsum([0, *LENGTHS])
    ids = random.integers(0, 50, offsets[-1])
    options = {}
    if with_options:
        ids[random.random(len(ids)) < 0.1] = -1
        weights = random.uniform(0.5, 2, len(ids)).astype(np.float32)
        options = {"weights": weights, "max_norm": 8.0, "padding_id": -1}
    result = pooled(matrix, ids, offsets, combiner, **options)
    assert result.dtype == matrix.dtype
    expected, tolerance = naive(matrix, ids, offsets, combiner, **options), TOLERANCES[dtype]
    np.testing.assert_allclose(result.astype(np.float64), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [DType.FLOAT16, DType.BFLOAT16], ids=str)
def test_16_bit_floats_accumulate_in_32_bits(dtype):
    matrix, ids = np.array([[1, 1024]], dtype.numpy), np.zeros((1, 8192), np.int64)
    assert pooled(matrix, ids, None, Combiner.SUM)[0, 0] == 8192
    assert pooled(matrix, ids, None, Combiner.MEAN).tolist() == [[1, 1024]]


def test_max_of_negative_rows_is_negative_and_padding_is_no_zero():
    matrix, ids = np.array([[9.0], [-3.0], [-2.0]]), np.array([[1, 2], [1, 0], [0, 0]])
    assert pooled(matrix, ids, None, Combiner.MAX, padding_id=0).tolist() == [[-2], [-3], [0]]


def test_weights_that_cancel_give_zeros_for_a_mean():
    matrix, weights = np.array([[1.0], [5.0]]), np.array([[1.0, -1.0]])
    result = pooled(matrix, np.array([[0, 1]]), None, Combiner.MEAN, weights=weights)
    assert result.tolist() == [[0]]


def test_a_nan_stays_in_its_own_bag():
    result = pooled(np.array([[np.nan], [1.0]]), np.array([[1, 0], [1, 1]]), None, Combiner.MAX)
    np.testing.assert_array_equal(result, [[np.nan], [1]])


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_clipping_works_where_squares_would_overflow_or_vanish(scale):
    rows = np.array([[3.0, 4.0], [0.3, -0.4], [0.0, 0.0]]) * scale
    clip_norms(rows, scale)
    np.testing.assert_allclose(rows / scale, [[0.6, 0.8], [0.3, -0.4], [0, 0]])


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("combiner", Combiner)
@pytest.mark.parametrize(("width", "bags_of_each_length"), [(1, 8), (64, 1), (64, 8)])
def test_a_bag_has_the_same_bits_alone_and_among_others(
    width, bags_of_each_length, combiner, is_weighted
):
    random = np.random.default_rng(0)
    lengths = random.permutation([*range(30), 300, 1500]).repeat(bags_of_each_length)
    matrix, offsets = random.normal(size=(50, width)), np.cumsum([0, *lengths])
    ids = random.integers(0, 50, offsets[-1])
    weights = random.uniform(0.5, 2, len(ids)) if is_weighted else None
    together = pooled(matrix, ids, offsets, combiner, weights=weights)
    for bag, (start, stop) in enumerate(pairwise(offsets)):
        own = weights[start:stop] if is_weighted else None
        alone = pooled(matrix, ids[start:stop], np.array([0, stop - start]), combiner, weights=own)
        assert alone.tobytes() == together[bag].tobytes()
