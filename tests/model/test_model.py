from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from tensortable_server import Server
from tests.model.machine import Machine

SEEDED = settings(
    max_examples=20,
    stateful_step_count=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def test_tables_maps_and_lifetimes_behave_as_plain_dicts(tmp_path):
    # With a data directory, concurrent writes wait for syncs, and so are committed in groups.
    with Server(data_dir=tmp_path / "data") as server:
        run_state_machine_as_test(lambda: Machine(lambda: server.address), settings=SEEDED)
