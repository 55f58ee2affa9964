from tests.server.lifetimes.test_pins import *  # noqa: F403

# It makes plain calls, which a node refuses without a shard.
del test_a_resource_goes_with_its_last_reference  # noqa: F821
# Its proxy is passed over, as a client goes where the nodes say that they are.
del test_dropping_a_handle_that_met_network_faults_ends_its_pin  # noqa: F821
