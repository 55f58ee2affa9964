"""The real replication code under seeded faults. `simulate(SEED)` replays a failure."""

import logging
import math
from collections import Counter

import pytest

from tensortable_server.replication import timing
from tensortable_server.replication.messages import ReplicaSet
from tensortable_server.replication.primary import Primary
from tensortable_server.replication.replica import Replica
from tests.server.replication.simulation import ViolationError, simulate


@pytest.fixture(autouse=True)
def _no_warnings(caplog):
    caplog.set_level(logging.ERROR, "tensortable_server.replication")


@pytest.mark.parametrize("replicas", [2, 3, 5])
def test_no_fault_loses_repeats_or_hides_a_write(replicas):
    for seed in range(3):
        assert len(simulate(seed, replicas=replicas).seen) > 100


def test_a_seed_always_gives_the_same_run():
    first, second = (simulate(7, rounds=3) for _ in range(2))
    assert (first.seen, first.replicas) == (second.seen, second.replicas)


@pytest.mark.long
def test_ten_thousand_faults_lose_repeat_and_hide_no_write():
    faults, writes, seed = Counter(), 0, 100
    while faults.total() < 10_000:
        simulation = simulate(seed := seed + 1, replicas=(3, 2, 3, 5)[seed % 4])
        faults, writes = faults + simulation.faults, writes + len(simulation.seen)
    print(f"{writes:,} writes through {faults.total():,} faults: {dict(faults)}")


async def acknowledge_early(primary):
    return True


def serve_without_a_lease(primary):
    return math.inf if primary.is_active else -math.inf


def lead_from_outside_the_set(replica, tick=Replica.tick):
    if not replica.leading:
        replicas = replica.replicas
        replica.replicas = ReplicaSet(**vars(replicas) | {"in_sync": replicas.followers})
    tick(replica)


def follow_any_epoch(replica, epoch, *, wants_lease, hear=Replica.hear):
    hear(replica, epoch, wants_lease=wants_lease)
    return epoch


BUGS = {
    "an early acknowledgement": (Primary, "committed", acknowledge_early),
    "a missing lease wait": (timing, "PROMISE", 0.0),
    "reads without a lease": (Primary, "serves_until", property(serve_without_a_lease)),
    "a takeover from outside the set": (Replica, "tick", lead_from_outside_the_set),
    "a follower that grants any epoch": (Replica, "hear", follow_any_epoch),
    "trust in a restored set": (ReplicaSet, "is_outdated", False),
}


@pytest.mark.parametrize("bug", BUGS)
def test_the_checks_catch_a_planted_bug(monkeypatch, bug):
    monkeypatch.setattr(*BUGS[bug])
    for seed in range(40):
        try:
            simulate(seed)
        except ViolationError as e:
            print(bug, e)
            if "lacks" in str(e):
                return
    assert 0
