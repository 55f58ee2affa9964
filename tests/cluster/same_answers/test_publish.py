import pytest

from tests.server.lifetimes import test_publish as alone
from tests.server.lifetimes.test_publish import *  # noqa: F403


@pytest.mark.long
def test_readers_never_pin_a_mixed_pair(client):
    alone.test_readers_never_pin_a_mixed_pair(client)
