from tests.client.columns.test_keys import *  # noqa: F403
