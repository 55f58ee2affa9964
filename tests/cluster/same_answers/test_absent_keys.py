from tests.client.test_absent_keys import *  # noqa: F403
