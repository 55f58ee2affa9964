"""The real replication code under seeded faults. `simulate(SEED)` replays a failure."""

import contextlib
import logging
import math
from collections import Counter

import pytest

from tensortable_server.replication import timing
from tensortable_server.replication.census import Census
from tensortable_server.replication.messages import ReplicaSet
from tensortable_server.replication.primary import Primary
from tensortable_server.replication.replica import Replica
from tests.server.replication.simulation import Simulation, StallError, WrongAnswerError, simulate


@pytest.fixture(autouse=True)
def _no_warnings(caplog):
    caplog.set_level(logging.ERROR, "tensortable_server.replication")


@pytest.mark.parametrize("replicas", [2, 3, 5])
def test_no_fault_loses_repeats_or_hides_a_write(replicas):
    assert len(simulate(replicas, replicas=replicas, rounds=15).seen) > 100


def restore_after(monkeypatch, change):
    monkeypatch.setattr(Simulation, "_outdatings", property(lambda it: [getattr(it, change)]))
    for seed in range(3):
        simulate(seed, rounds=1, only="restore_etcd_after_changes")


def restore_unnoticed(simulation, replicas, members):
    simulation.replicas = replicas


@pytest.mark.parametrize(
    "change", ["_rebuild_all", "_lower_min_copies", "_rejoin", "_gain_followers"]
)
def test_a_restore_loses_no_write_only_because_it_is_noticed(monkeypatch, change):
    restore_after(monkeypatch, change)
    monkeypatch.setattr(Simulation, "restore", restore_unnoticed)
    with pytest.raises(WrongAnswerError):
        restore_after(monkeypatch, change)


@pytest.mark.parametrize("change", ["_rebuild_all", "_gain_followers"])
def test_the_checks_catch_a_restore_that_asks_only_the_listed_replicas(monkeypatch, change):
    monkeypatch.setattr(ReplicaSet, "with_copy_on", lambda replicas, node: replicas)
    with pytest.raises(WrongAnswerError):
        restore_after(monkeypatch, change)


def test_a_seed_always_gives_the_same_run():
    first, second = (simulate(7, rounds=3) for _ in range(2))
    assert (first.seen, first.replicas) == (second.seen, second.replicas)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_ten_thousand_faults_lose_repeat_and_hide_no_write():
    faults, writes, stall, seed = Counter(), 0, 0.0, 100
    while faults.total() < 10_000:
        simulation = simulate(seed := seed + 1, replicas=(3, 2, 3, 5)[seed % 4])
        faults, writes = faults + simulation.faults, writes + len(simulation.seen)
        stall = max([stall, *simulation.stalls])
    print(f"{writes:,} writes through {faults.total():,} faults: {dict(faults)}")
    print(f"The longest stall from one fault was {stall:.1f} s.")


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


def lead_unasked(census, node):
    return not census._replicas.is_outdated


def keep_the_restored_primary(census):
    return census._skipping(0).led_by(census._replicas.primary, ())


def hurry(monkeypatch):
    """A follower then takes over long before its lease ends, which only the wait makes safe."""
    monkeypatch.setattr(timing, "TAKEOVER", 0.7)


def test_a_hasty_takeover_is_safe(monkeypatch):
    hurry(monkeypatch)
    simulate(0)


# Each with the first seed that caught it. If the code changes, the test goes on to later seeds.
BUGS = {
    "an early acknowledgement": (0, Primary, "committed", acknowledge_early),
    "a missing lease wait": (0, timing, "PROMISE", 0.0),
    "reads without a lease": (1, Primary, "serves_until", property(serve_without_a_lease)),
    "a takeover from outside the set": (38, Replica, "tick", lead_from_outside_the_set),
    "a follower that grants any epoch": (13, Replica, "hear", follow_any_epoch),
    "trust in a restored set": (3, Census, "led_by_latest", keep_the_restored_primary),
    "a restarted node that asks no other": (4, Census, "clears", lead_unasked),
}


@pytest.mark.parametrize("bug", BUGS)
def test_the_checks_catch_a_planted_bug(monkeypatch, bug):
    first_seed, *patch = BUGS[bug]
    hurry(monkeypatch)
    monkeypatch.setattr(*patch)

    def try_seeds():
        for seed in range(first_seed, first_seed + 100):
            with contextlib.suppress(StallError):
                simulate(seed)

    with pytest.raises(WrongAnswerError):
        try_seeds()
