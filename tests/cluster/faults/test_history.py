"""The checker takes every history that one copy of a key could give, and no other."""

import itertools
import math
import random

import pytest

from tests.cluster.faults.history import NotLinearizableError, Operation, check_linearizable

FAILED = math.inf
LEGAL = {
    "a read during a write sees either value": [
        ("insert", 1, 0, 9), ("read", None, 1, 2), ("read", 1, 3, 4),
    ],
    "a failed write never happens": [("insert", 1, 0, 1), ("add", 2, 2, FAILED), ("read", 1, 8, 9)],
    "a failed write happens after a later one": [
        ("add", 2, 0, FAILED), ("insert", 1, 2, 3), ("read", 1, 4, 5), ("read", 3, 6, 7),
    ],
}  # fmt: skip
ILLEGAL = {
    "a lost write": [("insert", 1, 0, 1), ("add", 2, 2, 3), ("read", 1, 4, 5)],
    "a doubled write": [("insert", 1, 0, 1), ("add", 2, 2, FAILED), ("read", 5, 4, 5)],
    "a read that goes back": [("insert", 1, 0, 9), ("read", 1, 1, 2), ("read", None, 3, 4)],
    "a read of the future": [("read", 1, 0, 1), ("insert", 1, 2, 3)],
}


def is_accepted(operations):
    try:
        check_linearizable(operations)
    except NotLinearizableError:
        return False
    return True


@pytest.mark.parametrize("name", [*LEGAL, *ILLEGAL])
def test_a_known_history(name):
    assert is_accepted([Operation(*each) for each in (LEGAL | ILLEGAL)[name]]) == (name in LEGAL)


def explains(order):
    """A failed write that never happened is one that comes last."""
    value = None
    for action, amount, *_ in order:
        if action == "read" and amount != value:
            return False
        value = (value or 0) + amount if action == "add" else amount
    return all(first.start <= second.end for first, second in itertools.combinations(order, 2))


def test_it_agrees_with_trying_every_order():
    rng, verdicts = random.Random(0), []
    for _ in range(300):
        operations = []
        for action in rng.choices(["read", "insert", "add"], k=5):
            start, has_failed = rng.random(), action != "read" and rng.random() < 0.3
            end = FAILED if has_failed else start + rng.random() / 2
            operations.append(Operation(action, rng.randint(1, 3), start, end))
        verdicts.append(any(map(explains, itertools.permutations(operations))))
        assert is_accepted(operations) == verdicts[-1], operations
    assert 50 < sum(verdicts) < 250
