from tests.client.test_absent_keys import *  # noqa: F403
from tests.server.test_absent_keys import *  # noqa: F403
