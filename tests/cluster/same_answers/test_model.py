import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import rule, run_state_machine_as_test

from tests.model.machine import Machine, choices, key_numbers, values
from tests.model.test_model import SEEDED


class ShardedMachine(Machine):
    """Without `assign` and `max_rows`, which need a table of one shard."""

    @rule(choice=choices, numbers=key_numbers, first=values, replace_all=st.just(False))
    def insert_or_assign(self, choice, numbers, first, replace_all):
        super().insert_or_assign(choice, numbers, first, replace_all)

    @rule(choice=choices, clears=st.booleans())
    def configure(self, choice, clears):
        super().configure(choice, None, clears)


@pytest.mark.parametrize(
    ("shards", "examples"),
    [
        (3, 4),
        pytest.param(3, 20, marks=pytest.mark.long),
        pytest.param(1, 20, marks=pytest.mark.long),
    ],
)
@pytest.mark.timeout(600)
def test_a_cluster_behaves_as_plain_dicts(server, spread, shards, examples):
    spread["shards"] = shards
    machine = ShardedMachine if shards > 1 else Machine
    run_state_machine_as_test(
        lambda: machine(lambda: server.address), settings=settings(SEEDED, max_examples=examples)
    )
