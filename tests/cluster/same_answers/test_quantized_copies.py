import numpy as np
import pytest

from tests.client.serving.test_quantized_copies import *  # noqa: F403
from tests.client.serving.test_quantized_copies import assert_same_bits, normal, table_of


@pytest.mark.parametrize("form", ["int8", "int4", "float16"])
def test_rows_keep_their_bits_on_any_shards_and_replicas(client, form):
    rows, ids = normal(50, 7), np.arange(50)
    for source in (client.create_embedding(None, rows), table_of(client, ids, rows)):
        in_place = source.copy(quantize=form, replicas=1)
        copies = [
            source.copy(quantize=form, shards=1, replicas=1),
            in_place.copy(shards=2, replicas=2),
            in_place.copy(replicas=1),
            in_place.copy(shards=1, mutable=True),
        ]
        for copy in copies:
            assert_same_bits(copy.pool(ids[:, None]), in_place.pool(ids[:, None]))
        assert [copy.info().quantize for copy in copies] == [form, form, form, None]


@pytest.mark.parametrize("name", ["copy", None])
def test_a_shard_names_a_row_that_it_cannot_quantise_by_its_id(client, name):
    rows = normal(12, 2)
    rows[10] = np.nan
    with pytest.raises(ValueError, match="id 10 cannot be quantised"):
        client.create_embedding(None, rows).copy(name, quantize="int8", replicas=1)
