import pytest

from tests.client.test_maps import *  # noqa: F403

pytestmark = pytest.mark.long
