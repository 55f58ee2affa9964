from tests.client.mirrors.test_releases import *  # noqa: F403
