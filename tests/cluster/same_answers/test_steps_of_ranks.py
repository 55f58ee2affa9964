from tests.client.training.test_ranks import *  # noqa: F403
