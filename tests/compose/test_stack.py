"""deploy/compose.yaml as it is shipped."""

import os

import numpy as np
import pytest

from tests.compose.harness.commands import attempt
from tests.compose.harness.project import DEPLOY, Project
from tests.support.cluster import free_port

pytestmark = pytest.mark.compose

KEYS = np.arange(10_000) * 7
ROWS = np.random.default_rng(0).random((len(KEYS), 16), dtype=np.float32)


@pytest.fixture(scope="module")
def stack(image):
    # A port that the engine picked would change at each restart.
    with Project(image, DEPLOY / "compose.yaml", TENSORTABLE_PORT=str(free_port())) as project:
        project.up()
        project["loader"].output()
        yield project


@pytest.fixture
def stored(tensortable_client):
    table = tensortable_client.create_table(
        "stored", key_dtype="int64", value_dtype="float32", value_shape=(16,)
    )
    table.insert(KEYS, ROWS)
    return table


def assert_whole(stored):
    np.testing.assert_array_equal(stored.find(KEYS), ROWS)


def test_a_trainer_looks_up_what_the_loader_loaded(stack):
    lines = [line.split() for line in stack.start("trainer").output().splitlines()]
    assert lines[-2:] == [["tea", "1"], ["cocoa", "3"]]


def test_the_server_is_healthy_and_unprivileged_and_published_on_loopback_alone(stack):
    server = stack["server"]
    server.wait_until_healthy()
    assert server.execute("stat", "--format=%u", "/proc/1").stdout.strip() == "10001"
    assert server.address().startswith("127.0.0.1:")
    bindings = server.inspect()["HostConfig"]["PortBindings"].values()
    assert [binding["HostIp"] for (binding,) in bindings] == ["127.0.0.1"] * 2


def test_clients_on_the_host_and_in_containers_take_the_direct_transport(stack, tensortable_client):
    assert [each.name for each in tensortable_client.transports()] == ["direct"]
    shown = stack.start("trainer", "tensortable", "transport").output()
    assert shown.splitlines()[-1].split()[:2] == ["server:7433", "direct"]


def test_the_health_check_fails_where_no_server_runs(stack):
    check = stack["server"].inspect()["Config"]["Healthcheck"]["Test"][1:]
    idle = stack.start("trainer", *check)
    assert idle.wait() == 1
    assert "no answer" in idle.logs()


def test_the_image_has_its_extras(stack):
    modules = "grpc_health, grpc_reflection, prometheus_client, pyarrow, fsspec"
    done = stack["server"].execute("python", "-c", f"import {modules}")
    assert done.returncode == 0, done.stderr


def test_the_image_alone_refuses_to_serve_without_protection(image):
    done = attempt("docker", "run", "--rm", "--network=none", image)
    assert done.returncode != 0
    assert "--insecure" in done.stderr


def test_data_survives_a_kill(stack, stored):
    server = stack["server"]
    server.kill()
    assert server.wait() == 137
    server.start()
    assert_whole(stored)


def test_sigterm_stops_the_server_cleanly_though_a_client_is_connected(stack, tensortable_client):
    server = stack["server"]
    with tensortable_client.container("default").open_table("vocab").pin() as vocab:
        assert vocab.find("tea") == 1
        # A server that sat out its 8 seconds of grace would be killed, and exit with 137.
        stack.compose("stop", "--timeout", "6", "server")
    try:
        assert server.wait() == 0
    finally:
        server.start()


def test_data_survives_down_and_up_and_the_loader_leaves_it_alone(
    stack, stored, tensortable_client
):
    client = tensortable_client.container("default")
    with client.create_table(key_dtype="str", value_dtype="int64", mutable=False) as newer:
        newer.initialize(["tea"], [42])
        client.publish({"original": client.open_table("vocab").pin(), "vocab": newer})
    before = stack["server"].id
    stack.compose("down")
    stack.up()
    stack["loader"].output()
    assert stack["server"].id != before
    assert_whole(stored)
    assert client.open_table("vocab").find("tea") == 42
    client.publish({"vocab": client.open_table("original").pin()})


def test_a_backup_on_the_host_restores(stack, stored, tmp_path):
    def tensortable(*arguments):
        stack.compose(
            *("run", "--rm", "-T", "--no-deps", "--user", f"{os.getuid()}:{os.getgid()}"),
            *("--volume", f"{tmp_path}:/backups", "loader", "tensortable", *arguments),
        )

    tensortable("backup", "/backups/monday")
    stored.delete()
    tensortable("restore", "/backups/monday", "--replace")
    assert_whole(stored)
