from tests.server.test_plain_calls import *  # noqa: F403
