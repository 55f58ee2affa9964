from tests.client.test_repeated_batches import *  # noqa: F403
