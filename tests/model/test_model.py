from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.model.machine import Machine

SEEDED = settings(
    max_examples=20,
    stateful_step_count=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def test_tables_maps_and_lifetimes_behave_as_plain_dicts(server):
    run_state_machine_as_test(lambda: Machine(lambda: server.address), settings=SEEDED)
