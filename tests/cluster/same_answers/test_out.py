from tests.client.test_out import *  # noqa: F403
