from tests.client.test_parallel_loads import *  # noqa: F403
