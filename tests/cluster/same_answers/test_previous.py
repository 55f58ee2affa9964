from tests.client.test_previous import *  # noqa: F403
