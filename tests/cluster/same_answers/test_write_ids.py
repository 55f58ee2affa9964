from tests.server.test_write_ids import *  # noqa: F403
