"""Replays steps recorded from FBGEMM 1.5.0 on CPU, with its EXACT_ROWWISE_ADAGRAD.

Its CPU kernel for float32 rows ignores weight decay. So WeightDecayMode.DECOUPLE was recorded on
float16 rows that were rounded to the nearest, which is why that case is less exact.
"""

import numpy as np
import pytest

import tensortable as tt
from tests.client.training.tables import state_of

START = [[0.5, -1, 2, 0.25], [1, 1, -3, 0], [-2, 0.75, 0.5, 4]]
STEPS = [
    ([0, 1, 0], [[1, -2, 0.5, 0], [0.25, 0.25, -1, 3], [2, 1, 0.5, -1]]),
    ([1, 2], [[-1, 0.5, 2, 1], [0.125, 0, -0.25, 0.5]]),
    ([0, 1], [[0, 0, 0, 0], [4, -3, 1, 0.5]]),
]
ACCUMULATORS = (3.0, 10.65625, 0.08203125)
WITHOUT_DECAY = [
    [0.3277892, -0.9425964, 1.9425964, 0.3074036],
    [0.9114056, 1.0514143, -3.0664408, -0.2518351],
    [-2.0421712, 0.75, 0.5843424, 3.8313153],
]
WITH_DECAY = [
    [0.2875977, -0.8481445, 1.7509766, 0.2802734],
    [0.7680664, 0.9116211, -2.6386719, -0.2310791],
    [-1.9423828, 0.7124023, 0.5595703, 3.6308594],
]


@pytest.mark.parametrize(
    ("weight_decay", "expected", "tolerance"), [(0, WITHOUT_DECAY, 1e-6), (0.5, WITH_DECAY, 1e-3)]
)
def test_rowwise_adagrad_matches_fbgemm(client, weight_decay, expected, tolerance):
    optimizer = tt.RowwiseAdagrad(0.1, epsilon=0.01, weight_decay=weight_decay)
    matrix = client.create_embedding(None, np.float32(START), mutable=True, optimizer=optimizer)
    for ids, gradients in STEPS:
        matrix.apply_gradients(ids, gradients)
    rows, accumulators = zip(*state_of(matrix)[2].values(), strict=True)
    np.testing.assert_allclose(rows, expected, rtol=tolerance)
    assert accumulators == ACCUMULATORS
