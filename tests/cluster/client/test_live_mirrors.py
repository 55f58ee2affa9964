"""A live mirror of a sharded table, while one of its nodes is down."""

import numpy as np

from tests.cluster.client.samples import addresses_of
from tests.cluster.client.test_failures import nodes  # noqa: F401
from tests.support.followers import rows_of
from tests.support.mirrors import cache, fill, vectors  # noqa: F401


def test_it_answers_and_opens_while_a_node_is_down_and_then_catches_up(client, down):
    table, keys = vectors(client, 300, shards=3), np.arange(300)
    with table.mirror(live=True) as mirror:
        with down(addresses_of(client, table)[0][0], "kill"):
            with client.mirror_table("t", live=True, timeout=0.5) as second:
                assert second.size() == mirror.size() == 300
            assert mirror.lag > 0.4
        fill(table, keys[::2], 1)
        table.remove(keys[::3])
        mirror.sync()
        assert rows_of(mirror) == rows_of(table)
