from tests.client.mirrors.test_live import *  # noqa: F403
