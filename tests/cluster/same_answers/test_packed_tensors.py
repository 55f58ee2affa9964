from tests.server.test_packed_tensors import *  # noqa: F403
