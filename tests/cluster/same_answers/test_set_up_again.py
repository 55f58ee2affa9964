from tests.client.training.test_set_up_again import *  # noqa: F403
