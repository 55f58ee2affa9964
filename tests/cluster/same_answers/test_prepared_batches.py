from tests.client.test_prepared_batches import *  # noqa: F403
