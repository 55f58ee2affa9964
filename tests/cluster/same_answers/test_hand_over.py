from tests.client.training.test_hand_over import *  # noqa: F403
