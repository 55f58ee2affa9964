import pytest

from tests.server.lifetimes.test_names import *  # noqa: F403

pytestmark = pytest.mark.long
