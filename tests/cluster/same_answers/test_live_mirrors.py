from tests.client.mirrors.test_live import *  # noqa: F403

# It needs torch.
del test_a_remote_module_reads_it_and_never_learns  # noqa: F821
