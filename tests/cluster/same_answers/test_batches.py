import pytest

from tests.client import test_batches as alone
from tests.client.test_batches import *  # noqa: F403

# It starts a lone server.
del test_a_batch_holds_its_pins_and_rides_through_a_restart  # noqa: F821


@pytest.mark.long
def test_a_batch_never_mixes_two_versions(client):
    alone.test_a_batch_never_mixes_two_versions(client)
