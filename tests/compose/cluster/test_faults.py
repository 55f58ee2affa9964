"""The Compose cluster through one fault after another, under a workload that checks answers."""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest

from tests.compose.cluster.etcd_image import etcd_image
from tests.compose.cluster.remote import Workload, WorkloadError
from tests.compose.harness.commands import docker
from tests.compose.harness.project import DEPLOY, Project

pytestmark = [pytest.mark.compose, pytest.mark.timeout(300, func_only=True)]

HERE = Path(__file__).parent
NODES = ("node-1", "node-2", "node-3")
SHARD_WRITERS = {"shard 0", "shard 1", "shard 2"}


@pytest.fixture(scope="module")
def stack(image):
    files = DEPLOY / "cluster" / "compose.yaml", HERE / "with-workload.yaml"
    variables = {"WORKLOAD_FOLDER": str(HERE / "workload"), "TENSORTABLE_LEASE_SECONDS": "10"}
    with etcd_image() as etcd, Project(image, *files, ETCD_IMAGE=etcd, **variables) as project:
        project.up()
        project["loader"].output()
        yield project


@pytest.fixture(scope="module")
def shell(stack):
    """A client's container, to run things in."""
    return stack.start("client", "sleep", "infinity")


@pytest.fixture(scope="module")
def running_workload(shell):
    with contextlib.closing(Workload(shell)) as workload:
        workload.wait_for_progress()
        yield workload


@pytest.fixture
def workload(running_workload):
    """After each fault all must come back, with everything that was ever acknowledged."""
    yield running_workload
    running_workload.wait_for_status(is_whole)
    running_workload.wait_for_progress()
    running_workload.ask("audit")


def is_whole(status):
    is_up = [node["up"] for node in status["nodes"]]
    is_ok = all(shard["state"] == "ok" for shard in status["shards"])
    return is_up == [True] * len(NODES) and is_ok and not status["catalog_problem"]


def node_in(status, name):
    (node,) = (node for node in status["nodes"] if node["address"] == f"{name}:7433")
    return node


def shards_on(status, name, *, mutable):
    node = node_in(status, name)["id"]
    return [it for it in status["shards"] if node in it["nodes"] and it["mutable"] == mutable]


def tensortable(shell, *arguments):
    done = shell.execute("tensortable", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextlib.contextmanager
def trainer(shell, *arguments):
    command = ["docker", "exec", "--interactive", shell.id, "python", "/workload/train.py"]
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, *arguments], stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def cut_off(stack, name, network):
    container, network = stack[name].id, f"{stack.name}_{network}"
    docker("network", "disconnect", network, container)
    try:
        yield
    finally:
        docker("network", "connect", "--alias", name, network, container)


@contextlib.contextmanager
def killed(container):
    container.kill()
    try:
        yield
    finally:
        container.start()


def expect_the_loss_of_only(name, fault, workload, then=lambda: None):
    """Its shard with one replica is missed, by name. Static reads and the other shards go on."""
    status = workload.ask("status")
    replicas = shards_on(status, name, mutable=False)
    assert ["table"] in [it["names"] for it in replicas], "no read would have to move"
    (shard,) = (f"shard {it['shard']}" for it in shards_on(status, name, mutable=True))
    with fault:
        failure = workload.next_failure(shard)
        assert failure.startswith("UnavailableError")
        assert shard in failure
        workload.wait_for_progress("reader", *SHARD_WRITERS - {shard})
        workload.ask("read_as_a_new_client")
        then()


def test_the_loader_gives_each_node_a_replica_of_the_sample(shell):
    assert tensortable(shell, "find", "vocab", "tea").split()[-2:] == ["tea", "1"]
    status = json.loads(tensortable(shell, "cluster", "status", "--json"))
    for name in NODES:
        shards = shards_on(status, name, mutable=False)
        assert [shard["names"] for shard in shards].count(["vocab"]) == 3


def test_every_node_is_reached_on_the_direct_transport(shell):
    found = json.loads(tensortable(shell, "transport", "--json"))
    assert [each["address"] for each in found] == [f"{name}:8433" for name in NODES]


def test_only_the_nodes_can_reach_etcd(stack):
    assert list(stack["etcd"].inspect()["NetworkSettings"]["Networks"]) == [f"{stack.name}_catalog"]
    assert f"{stack.name}_catalog" not in stack["loader"].inspect()["NetworkSettings"]["Networks"]


def test_a_kill_during_training_changes_no_bit_of_the_rows(stack, shell):
    with trainer(shell) as training:
        assert training.stdout.readline() == "training\n"
        status = json.loads(tensortable(shell, "cluster", "status", "--json"))
        node = node_in(status, "node-2")["id"]
        assert {"users", "items"} == {
            it["names"][0] for it in status["shards"] if it["primary"] == node
        }
        with killed(stack["node-2"]):
            # The node stays down until the run has ended.
            steps, digest = training.communicate("finish\n", timeout=120)[0].split()
    tensortable(shell, "wait", "--address", "node-2:7433", "--timeout", "60")
    with trainer(shell, steps) as undisturbed:
        assert undisturbed.stdout.read().split() == ["training", steps, digest]


def test_a_paused_node(stack, workload):
    expect_the_loss_of_only("node-1", stack["node-1"].paused(), workload)


def test_a_node_that_clients_cannot_reach(stack, workload):
    expect_the_loss_of_only("node-2", cut_off(stack, "node-2", "default"), workload)


def test_a_killed_node_has_its_replicas_rebuilt_and_keeps_its_rows(stack, shell, workload):
    def movable(status):
        # The sample has a replica on every node, so its replicas have nowhere to go.
        return [it for it in shards_on(status, "node-3", mutable=False) if it["names"] != ["vocab"]]

    def wait_for_rebuilding_and_publish():
        workload.wait_for_status(lambda status: not movable(status))
        workload.wait_for_progress("reader")
        workload.ask("publish")

    fault = killed(stack["node-3"])
    expect_the_loss_of_only("node-3", fault, workload, wait_for_rebuilding_and_publish)
    workload.wait_for_status(is_whole)
    tensortable(shell, "cluster", "rebalance")
    assert movable(workload.ask("status"))


def test_a_node_without_etcd_takes_writes_and_serves_no_old_version(stack, workload):
    # The first address that clients are given, so that they ask it about names.
    with cut_off(stack, "node-1", "catalog"):
        workload.ask("publish")
        workload.wait_for_progress()
        workload.ask("read_as_a_new_client")


def test_without_etcd_rows_are_served_and_names_do_not_change(stack, workload):
    with killed(stack["etcd"]):
        with pytest.raises(WorkloadError) as refusal:
            workload.ask("publish", 5)
        assert refusal.value.reason == "CATALOG_DOWN"
        workload.wait_for_progress()
        workload.ask("read_as_a_new_client")
        # Or an orchestrator would restart nodes that cannot start again.
        probe = stack["node-1"].execute("python", "-S", "/opt/tensortable/healthcheck.py")
        assert probe.returncode == 0, probe.stderr
    workload.wait_for_status(is_whole)
    workload.ask("publish")


def test_a_rolling_restart_fails_no_read_and_no_patient_write(stack, workload):
    identities = {node["id"] for node in workload.ask("status")["nodes"]}
    for name in NODES:
        old = stack[name].id
        stack.up("--no-deps", "--force-recreate", name)
        assert stack[name].id != old
        stack[name].wait_for_log("listening on")
        workload.wait_for_progress()
    assert {node["id"] for node in workload.ask("status")["nodes"]} == identities
    assert workload.ask("audit") > 0
