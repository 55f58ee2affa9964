from tests.client.test_notebooks import *  # noqa: F403

# It needs torch.
del test_torch_takes_a_handle_for_no_sequence  # noqa: F821
