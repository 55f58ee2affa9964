"""Lost networks, dead clients and a memory limit, as only containers can give them."""

from functools import partial

import numpy as np
import pytest

import tensortable as tt
from tests.compose.harness.commands import ROOT, attempt
from tests.compose.harness.project import DEPLOY, Project
from tests.support.processes import wait_until

pytestmark = pytest.mark.compose

MIB = 2**20


@pytest.fixture(scope="module")
def stack(image):
    with Project(image, DEPLOY / "compose.yaml", ROOT / "tests/compose/cramped.yaml") as project:
        project.up("server")
        yield project


@pytest.fixture
def start_trainer(stack, tensortable_container):
    return partial(stack.start_function, "trainer", TENSORTABLE_CONTAINER=tensortable_container)


def train_through_an_outage():
    import time

    import tensortable as tt

    table = tt.connect().create_table("steps", key_dtype="int64", value_dtype="int64")
    table.insert(1, 42)
    print("connected")
    try:
        while table.find(1, timeout=2) == 42:
            answered = time.monotonic()
            time.sleep(0.05)
    except (tt.UnavailableError, tt.DeadlineExceededError) as error:
        print("cut off:", error)
    else:
        raise AssertionError("a wrong answer")
    # Far above the timeout, and far below what TCP or gRPC would take to notice.
    assert time.monotonic() - answered < 10
    table.insert(1, 43, timeout=50)
    print("recovered with", table.find(1))


@pytest.mark.parametrize(
    ("victim", "fault"), [("trainer", "disconnected"), ("server", "paused")], ids=str
)
def test_a_client_that_is_cut_off_gets_a_timely_error_and_recovers(
    stack, start_trainer, victim, fault
):
    trainer = start_trainer(train_through_an_outage)
    trainer.wait_for_log("connected")
    with getattr(trainer if victim == "trainer" else stack["server"], fault)():
        trainer.wait_for_log("cut off")
        assert "server:7433" in trainer.logs()
    assert "recovered with 43" in trainer.output()


def hold_a_private_table():
    import signal

    import numpy as np

    import tensortable as tt

    table = tt.connect().create_table(key_dtype="int64", value_dtype="uint8", value_shape=(2**20,))
    table.insert(np.arange(100), np.ones((100, 2**20), "uint8"))
    print("holding")
    signal.pause()


def test_a_killed_clients_private_table_is_freed(start_trainer, tensortable_client):
    """Two such tables do not fit in the server, so the second shows when the first has gone."""
    trainer = start_trainer(hold_a_private_table)
    trainer.wait_for_log("holding")

    def fits():
        try:
            rows = np.ones((100, MIB), "uint8")
            tensortable_client.create_embedding(None, rows, mutable=True).close()
        except tt.ResourceExhaustedError:
            return False
        return True

    assert not fits()
    trainer.kill()
    wait_until(fits, "the private table to be freed")


def test_a_memory_limit_refuses_writes_and_kills_nothing(stack, tensortable_client, image):
    server = stack["server"]
    limit = server.inspect()["HostConfig"]["Memory"]
    skip_unless_the_engine_enforces(limit, image)
    table = tensortable_client.create_table(
        "fat", key_dtype="int64", value_dtype="uint8", value_shape=(4096,)
    )
    rows = np.ones((1024, 4096), "uint8")

    def write_twice_the_limit():
        for batch in range(2 * limit // rows.nbytes):
            table.insert(np.arange(len(rows)) + batch * len(rows), rows)

    with pytest.raises(tt.ResourceExhaustedError) as refusal:
        write_twice_the_limit()
    assert refusal.value.reason == "MEMORY_LIMIT"
    keys, values = table.export()
    assert values.nbytes > limit // 8
    assert values.all()
    assert sorted(keys) == list(range(len(keys)))
    details = server.inspect()
    assert details["State"]["Running"]
    assert not details["State"]["OOMKilled"]
    assert details["RestartCount"] == 0


def skip_unless_the_engine_enforces(limit, image):
    if not limit:
        pytest.skip("this engine discards memory limits")
    done = attempt(
        *("docker", "run", "--rm", "--network=none", "--entrypoint=python"),
        *(f"--memory={limit}", f"--memory-swap={limit}"),
        *(image, "-c", f"b'x' * {limit + 64 * MIB}"),
    )
    if done.returncode == 0:
        pytest.skip(f"this engine let a container pass its limit of {limit // MIB} MiB")
    assert done.returncode == 137, done.stderr
