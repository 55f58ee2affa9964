from tests.server.test_bad_messages import *  # noqa: F403
