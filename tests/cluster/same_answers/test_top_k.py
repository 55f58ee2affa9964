import numpy as np
import pytest

from tests.client.serving.test_quantized_copies import assert_same_bits, normal, table_of
from tests.client.serving.test_top_k import *  # noqa: F403


@pytest.mark.parametrize("metric", ["dot", "cosine"])
def test_any_number_of_shards_gives_the_same_keys_and_bits(client, metric):
    # The rows differ only in their last bits, so there are near-ties at every cut.
    rows = normal(1, 40) * (1 + normal(3000, 40) * np.float32(1e-7))
    for source in (client.create_embedding(None, rows), table_of(client, np.arange(3000), rows)):
        first, *others = (
            source.copy(shards=count).top_k(normal(5, 40), 20, metric, [[n] for n in range(5)])
            for count in (1, 2, 7)
        )
        for keys, scores in others:
            assert_same_bits(keys, first[0])
            assert_same_bits(scores, first[1])
