from tests.client.test_notebooks import *  # noqa: F403
