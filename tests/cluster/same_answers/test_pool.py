from tests.client.test_pool import *  # noqa: F403
