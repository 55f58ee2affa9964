from tests.client.test_out import *  # noqa: F403

# It needs torch, and runs no code of the cluster's that the others do not.
del test_it_may_be_a_tensor  # noqa: F821
