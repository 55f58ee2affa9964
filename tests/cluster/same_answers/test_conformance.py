import pytest

from tests.conformance import test_scenarios as alone
from tests.conformance.test_scenarios import SCENARIOS, player  # noqa: F401


@pytest.fixture
def own_server(server):
    return server


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["id"])
def test_answers_match_tensorflow(player, scenario, spread):  # noqa: F811
    if scenario["id"] in ("tables/mutable-import", "tables/vector-change"):
        # They assign.
        spread["shards"] = 1
    alone.test_answers_match_tensorflow(player, scenario)
