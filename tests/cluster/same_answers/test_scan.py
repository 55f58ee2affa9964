from tests.client.test_scan import *  # noqa: F403
