"""Each test writes a user's suite, and runs it in a pytest of its own."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import trustme

import tensortable as tt
from tensortable_server import Server
from tensortable_server.admin import Level, add_token
from tests.support.processes import ROOT
from tests.support.user_suite import PLUGIN, run_pytest

COSTS_NOTHING = """
import sys

def test_nothing_is_imported(pytestconfig):
    assert pytestconfig.getoption("--tensortable-address") is None
    heavy = {"numpy", "grpc", "tensortable", "tensortable_core", "tensortable_server"}
    assert not heavy & sys.modules.keys()
"""
ON_ITS_OWN_SERVER = """
import asyncio, multiprocessing, os, pytest, tensortable as tt

def own_code():
    with tt.connect() as client:
        client.open_table("t").insert(2, 20)

async def awaited():
    async with tt.aio.connect() as client:
        return await (await client.open_table("t")).find([1, 2])

def fill(client):
    assert client.list_containers() == []
    table = client.create_table("t", key_dtype="int64", value_dtype="int64")
    table.insert(1, 10)
    return table

def test_forked_and_asyncio_code_finds_the_container(tensortable_client):
    fill(tensortable_client)
    child = multiprocessing.get_context("fork").Process(target=own_code)
    child.start()
    child.join()
    assert asyncio.run(awaited()).tolist() == [10, 20]
    tensortable_client.close()

def test_data_survives_a_kill_and_the_server_may_be_left_dead(
    tensortable_client, tensortable_server
):
    table = fill(tensortable_client)
    tensortable_server.kill()
    with pytest.raises(tt.UnavailableError):
        table.find(1, timeout=0.05)
    tensortable_server.start()
    assert table.pin().find(1) == 10
    tensortable_server.kill()

def test_the_next_test_has_an_empty_server(tensortable_client):
    fill(tensortable_client)

def test_the_variables_are_put_back():
    assert os.environ["TENSORTABLE_CONTAINER"].startswith("test-")
    assert os.environ["TENSORTABLE_TLS"] == "1"

def test_a_cluster(tensortable_cluster):
    pass
"""
ANYWHERE = """
import json, pathlib, pytest

@pytest.mark.parametrize("number", range(2))
def test_a_table(tensortable_client, tensortable_address, number):
    assert tensortable_client.list_resources() == []
    table = tensortable_client.create_table("t", key_dtype="int64", value_dtype="int64")
    pathlib.Path(f"{number}.json").write_text(json.dumps([tensortable_address, table.container]))
    assert number == 0
"""
KILLS = """
def test_a_server(tensortable_server):
    pass

def test_a_cluster(tensortable_cluster):
    pass
"""


def run(folder, source, *arguments, **variables):
    (folder / "test_it.py").write_text(source)
    return run_pytest(folder, *arguments, **variables).stdout


def used(folder):
    """The addresses, and the containers, that ANYWHERE's tests were given."""
    return zip(*(json.loads(path.read_text()) for path in folder.glob("*.json")), strict=True)


@pytest.fixture
def precious(server, client, container):
    """The variables of a shell that points at data in real use."""
    client.create_map("kept")
    yield {"TENSORTABLE_ADDRESS": server.address, "TENSORTABLE_CONTAINER": container}
    assert [each.name for each in client.list_resources()] == ["kept"]


def test_it_imports_nothing_heavy_until_a_fixture_is_used(tmp_path):
    assert "1 passed" in run(tmp_path, COSTS_NOTHING)


def test_the_entry_point_has_the_modules_name_so_that_naming_it_loads_it_once():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["pytest11"] == {PLUGIN: PLUGIN}


def test_each_test_gets_an_empty_container_whatever_the_shell_and_the_last_test_did(
    tmp_path, precious
):
    shell = precious | {"TENSORTABLE_TLS": "1", "PATH": ""}
    strict = ("-W", "error", "-W", "ignore:This process:DeprecationWarning")
    out = run(tmp_path, ON_ITS_OWN_SERVER, *strict, "--basetemp=temporary", **shell)
    assert "4 passed, 1 skipped in" in out, out
    assert "tensortable_cluster needs etcd on the PATH" in out
    assert not [path for path in Path(tmp_path, "temporary").rglob("*") if path.is_file()]


def test_each_xdist_worker_has_a_server_of_its_own_which_ends_with_it(tmp_path):
    out = run(tmp_path, ANYWHERE, "-p", "xdist.plugin", "-n", "2")
    assert "1 failed, 1 passed in" in out, out
    addresses, _ = used(tmp_path)
    assert len(set(addresses)) == 2
    for address in addresses:
        with tt.connect(address, wait_for_ready=False) as late, pytest.raises(tt.UnavailableError):
            late.list_containers()


def test_on_a_given_server_it_removes_its_own_containers_alone_and_kills_nothing(tmp_path):
    authority = trustme.CA()
    identity = authority.issue_cert("127.0.0.1")
    ca, cert, key, tokens = (tmp_path / name for name in ("ca", "cert", "key", "tokens"))
    authority.cert_pem.write_to_path(ca)
    identity.cert_chain_pems[0].write_to_path(cert)
    identity.private_key_pem.write_to_path(key)
    _, token = add_token(tokens, {"*": Level.ADMIN}, "tests")
    with (
        Server(tls_cert=cert, tls_key=key, tokens=tokens) as server,
        tt.connect(server.address, token=token, tls=tt.Tls(ca)) as client,
    ):
        for container in ("default", "precious", "pytest-another-run"):
            client.container(container).create_map("kept")
        out = run(
            *(tmp_path, ANYWHERE + KILLS, f"--tensortable-address={server.address}"),
            TENSORTABLE_TOKEN=token,
            TENSORTABLE_TLS_CA=str(ca),
            TENSORTABLE_CONTAINER="precious",
        )
        assert "1 failed, 1 passed, 2 skipped in" in out, out
        assert client.list_containers() == ["default", "precious", "pytest-another-run"]
    addresses, containers = used(tmp_path)
    assert (set(addresses), len(set(containers))) == ({server.address}, 2)
    assert token not in out


def test_a_token_that_could_not_remove_the_containers_is_refused_before_any_is_made(tmp_path):
    _, token = add_token(tmp_path / "tokens", {"*": Level.WRITE}, "tests")
    with Server(tokens=tmp_path / "tokens") as server:
        option = f"--tensortable-address={server.address}"
        out = run(tmp_path, ANYWHERE, option, TENSORTABLE_TOKEN=token)
    assert re.search(r"(?s)the token needs the grant \*=admin.*2 errors in", out), out


def test_an_empty_address_is_refused_as_it_would_mean_the_default_one(tmp_path):
    assert "--tensortable-address is empty" in run(tmp_path, "", "--tensortable-address=")
