from tests.client.columns.test_types import *  # noqa: F403
