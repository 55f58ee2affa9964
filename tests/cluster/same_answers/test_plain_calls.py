"""Each call goes through a balancer to another node."""

import pytest

from tests.server import test_plain_calls as alone
from tests.server.test_plain_calls import *  # noqa: F403
from tests.support.plain import RPCS

# It starts a lone server.
del test_every_rpc_has_a_route_of_its_streaming_shape  # noqa: F821
# A node has all of so small an answer, or its error, before it sends a part.
del test_a_stream_that_fails_after_some_responses_still_gives_its_reason  # noqa: F821

OF_CLUSTERS = {
    name for name, rpc in RPCS.items() if rpc.containing_service.name in alone.SERVICES_OF_CLUSTERS
}
REFUSED = {"Backup"}


@pytest.mark.parametrize("name", sorted(RPCS.keys() - {*alone.UNDEMANDING, *OF_CLUSTERS, *REFUSED}))
def test_every_rpc_refuses_a_request_for_nothing_with_a_reason(stubs, name):
    alone.test_every_rpc_refuses_a_request_for_nothing_with_a_reason(stubs, name)


def test_a_table_is_assigned_in_parts_and_scans_back(stubs, ref, client):
    table = client.create_table("t", key_dtype="int64", value_dtype="float32", shards=1)
    alone.test_a_table_is_assigned_in_parts_and_scans_back(stubs, ref, table)
