from tests.client.columns.test_upserts import *  # noqa: F403
