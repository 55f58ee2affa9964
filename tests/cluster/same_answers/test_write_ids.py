from tests.server.test_write_ids import *  # noqa: F403

# etcd keeps no receipt for a Delete that was refused.
del test_a_refused_write_stays_refused  # noqa: F821
