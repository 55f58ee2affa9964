"""Replays the behaviour recorded from TensorFlow."""

import json
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable_server import Server
from tests.conformance.player import Player, tensor

FAMILIES = ["embedding", "maps", "optimizers", "resources", "tables", "vocab"]
SCENARIOS = [
    json.loads(line)
    for family in FAMILIES
    for line in (Path(__file__).parent / f"{family}.jsonl").read_bytes().splitlines()
]


@pytest.fixture(scope="module")
def own_server():
    """The scenarios choose their own containers, the default one among them."""
    with Server() as running:
        yield running


@pytest.fixture
def player(own_server, tmp_path):
    with tt.connect(own_server.address, casting="no") as client:
        yield Player(client, tmp_path)
        for container in client.list_containers():
            client.container(container).reset()


def sorted_by_first(arrays):
    keys = arrays[0].tolist()
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return [array[order] for array in arrays]


def check_result(result, expect, where):
    got = list(result) if "keys" in expect else [result]
    wanted = [tensor(expect[part]) for part in ("keys", "value") if part in expect]
    if expect.get("unordered"):
        got, wanted = sorted_by_first(got), sorted_by_first(wanted)
    for actual, expected in zip(got, wanted, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
        if expect.get("approx"):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, err_msg=where)
        else:
            # As text, NaN equals NaN and the zeros differ.
            assert repr(actual.tolist()) == repr(expected.tolist()), where


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["id"])
def test_answers_match_tensorflow(player, scenario):
    for number, step in enumerate(scenario["steps"]):
        expect, where = step["expect"], f"step {number} of '{scenario['about']}': {step}"
        result = failure = None
        try:
            result = player.play(step)
        except tt.TensorTableError as error:
            failure = error
        if "error" not in expect:
            assert failure is None, where
            if "value" in expect:
                check_result(result, expect, where)
        else:
            assert failure is not None, where
            assert failure.code.name != "INTERNAL", f"{failure} in {where}"
            assert expect["error"] in ("ANY", failure.code.name), f"{failure} in {where}"
