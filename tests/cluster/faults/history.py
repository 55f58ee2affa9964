"""Calls as clients saw them, and a check that some order of them explains every read."""

import math
from collections import defaultdict
from typing import NamedTuple


class Operation(NamedTuple):
    """One call's part in one key. A write that failed has no end: it may happen later, or never."""

    # "read", "insert" or "add".
    action: str
    # A read gives None for a key with no row.
    value: float | None
    start: float
    end: float = math.inf
    client: str = ""


class NotLinearizableError(AssertionError):
    pass


class History:
    """Keys are independent, so each is checked alone."""

    def __init__(self):
        self._operations = defaultdict(list)

    def record(self, key, operation):
        self._operations[key].append(operation)

    def __len__(self):
        return sum(map(len, self._operations.values()))

    def check(self):
        for key, operations in self._operations.items():
            check_linearizable(operations, key)


def check_linearizable(operations, key="the key"):
    """Goes through the calls' starts and ends, and keeps every state that the key could be in.

    A state is a value, and those of the open calls that have taken effect.
    """
    starts = [(each.start, False, number) for number, each in enumerate(operations)]
    ends = [(it.end, True, number) for number, it in enumerate(operations) if it.end < math.inf]
    states, writes, reads = {(None, frozenset())}, {}, defaultdict(set)
    for _, is_end, number in sorted(starts + ends):
        operation = operations[number]
        if not is_end:
            if operation.action == "read":
                reads[operation.value].add(number)
            else:
                writes[number] = operation
            continue
        reached = _reachable(states, writes, reads)
        states = {(value, done - {number}) for value, done in reached if number in done}
        if not states:
            raise NotLinearizableError(_explanation(key, operation, operations, reached))
        if operation.action == "read":
            reads[operation.value].remove(number)
        else:
            del writes[number]


def _reachable(states, writes, reads):
    """The states after any of the open writes, in any order."""
    reached, left = set(), list(states)
    while left:
        value, done = left.pop()
        # A read changes nothing, so it may as well take effect as soon as it can.
        if (state := (value, done := done.union(reads.get(value, ())))) in reached:
            continue
        reached.add(state)
        for number in writes.keys() - done:
            action, amount, *_ = writes[number]
            left.append((amount if action == "insert" else (value or 0) + amount, done | {number}))
    return reached


def _explanation(key, read, operations, states):
    earlier = sorted((it for it in operations if it.start <= read.end), key=lambda it: it.start)
    shown = [it for it in earlier if it.action != "read"][-12:]
    values = {value for value, _ in states}
    lines = [f"{key} held one of {values}, so nothing explains", read, "The latest writes:", *shown]
    return "\n".join(map(str, lines))
