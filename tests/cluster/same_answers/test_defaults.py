import pytest

from tests.client.test_defaults import *  # noqa: F403

pytestmark = pytest.mark.long
