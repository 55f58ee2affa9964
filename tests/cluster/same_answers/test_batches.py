from tests.client.test_batches import *  # noqa: F403

# It starts a lone server.
del test_a_batch_holds_its_pins_and_rides_through_a_restart  # noqa: F821
