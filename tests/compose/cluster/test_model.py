"""The model believes only what could have happened. This needs no Docker."""

import pytest

from tests.compose.cluster.workload.model import Lane


@pytest.fixture
def lane():
    """Of two shards, after adding 5 and then failing to add 2."""
    lane = Lane({10: 0, 11: 0, 12: 1})
    lane.acknowledged(5)
    lane.failed(7)
    return lane


def test_a_failed_write_may_reach_each_shard_late_but_is_never_undone(lane):
    for values in ([5, 5, 5], [5, 5, 7], [7, 7, 7]):
        lane.check(values)
    with pytest.raises(AssertionError, match="shard 1"):
        lane.check([7, 7, 5])


@pytest.mark.parametrize(
    "values", [[5, 5, None], [9, 9, 7], [5, 7, 7]], ids=["lost", "doubled", "torn"]
)
def test_a_wrong_state_is_caught(lane, values):
    with pytest.raises(AssertionError):
        lane.check(values)
