from tests.client.columns.test_loads import *  # noqa: F403
