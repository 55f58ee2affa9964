from tests.client.test_many_entries import *  # noqa: F403
