"""Real processes go through faults, while clients record histories that must be linearizable."""

import random
import time

import pytest

from tests.cluster.faults import faults, node
from tests.cluster.faults.history import NotLinearizableError
from tests.cluster.faults.testbed import Testbed
from tests.cluster.faults.workload import Workload

QUICK = [faults.kill, faults.pause, faults.mute, faults.isolate, faults.kill_etcd, faults.wipe]
ALL = [
    *QUICK,
    *(faults.stop, faults.deafen, faults.mute_to_peers, faults.block_one_link),
    *(faults.pause_etcd, faults.kill_machine, faults.pause_machine),
]

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch, _no_settings_from_the_shell):
    monkeypatch.setenv("TENSORTABLE_CACHE_DIR", str(tmp_path / "cache"))


def go_through(schedule, folder, seed, *, plants=(), seconds=(3,)):
    """Each fault strikes a primary. It lasts for one of `seconds`, and until all clients go on.

    The seed fixes the faults and each client's calls, but not their timing.
    """
    rng = random.Random(seed)
    with Testbed(folder, plants) as bed, Workload(bed.address, seed) as workload:
        workload.start()
        workload.wait_for_progress()
        for fault in schedule:
            bed.wait_until_whole()
            victim, struck_at = rng.choice(bed.primaries()), time.time()
            with fault(bed, victim, rng):
                time.sleep(rng.choice(seconds))
                workload.wait_for_progress()
                workload.move_to_new_keys()
            bed.start_all()
            workload.wait_for_progress()
            stall = workload.take_longest_stall()
            print(f"{struck_at:.2f} {fault.__name__} {victim}: the longest call took {stall:.1f} s")
            if workload.problems:
                break
        if not (plants or workload.problems):
            bed.wait_until_whole()
        workload.check()
        print(f"{len(workload.history)} operations, {workload.doubtful_writes} calls in doubt")


def test_no_fault_loses_doubles_or_hides_a_write_or_fails_a_patient_call(tmp_path):
    go_through(QUICK, tmp_path, seed=0)


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", range(1, 4))
def test_nor_does_any_fault_of_any_length_in_any_order(tmp_path, seed):
    schedule = random.Random(seed).sample(2 * ALL, 2 * len(ALL))
    # The longest outlasts every lease.
    go_through(schedule, tmp_path, seed, seconds=(0, 1, 2, 3, 5, 8, 35))


def test_an_early_acknowledgement_is_caught(tmp_path):
    with pytest.raises(NotLinearizableError):
        go_through([faults.isolate], tmp_path, 0, plants=[node.early_acknowledgement])


def test_a_missing_lease_wait_is_caught(tmp_path):
    plants = [node.long_leases, node.missing_lease_wait]
    with pytest.raises(NotLinearizableError):
        go_through([faults.isolate], tmp_path, 0, plants=plants)


@pytest.mark.long
def test_long_leases_alone_are_safe(tmp_path):
    go_through([faults.isolate], tmp_path, 0, plants=[node.long_leases])
