from tests.server.lifetimes.test_publish import *  # noqa: F403
