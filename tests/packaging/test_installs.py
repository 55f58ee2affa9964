"""What a user gets from pip. These build environments, so only `make test-packaging` runs them."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable_server import Server
from tests.support.user_suite import PLUGIN

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
FILL = """
import sys, tensortable as tt
with tt.connect(sys.argv[1], container="default") as client:
    client.create_table("t", key_dtype="str", value_dtype="int64").insert(["a"], [7])
"""


def found_by(environment):
    with environment.serving() as address:
        environment.run("python", "-c", FILL, address)
        out = environment.run("tensortable", "find", "t", "a", "--json", "--address", address)
    return json.loads(out)[0]["value"]


def test_the_wheel_serves_and_finds(installed):
    assert found_by(installed) == 7


def test_pytest_finds_the_plugin_by_itself_and_also_when_it_is_named(environment, wheel):
    environment.install(wheel, "pytest")
    source = "def test_it(tensortable_client):\n    tensortable_client.create_map('m')\n"
    (environment.folder / "test_it.py").write_text(source)
    assert "1 passed in" in environment.run("pytest", "-W", "error")
    (environment.folder / "conftest.py").write_text(f"pytest_plugins = [{PLUGIN!r}]")
    assert "1 passed in" in environment.run("pytest", "-W", "error", "-p", PLUGIN)


def test_an_install_from_git_serves_and_finds(environment):
    environment.install(f"git+{ROOT.as_uri()}")
    assert found_by(environment) == 7


def test_installing_beside_protobuf_5_leaves_it_in_place(environment, wheel):
    environment.install("protobuf==5.*")
    environment.install(wheel)
    version = environment.run("python", "-c", "import google.protobuf as p; print(p.__version__)")
    assert version.startswith("5.")
    assert found_by(environment) == 7


def test_a_users_strict_mypy_passes(installed, tmp_path):
    shutil.copy(Path(__file__).with_name("typed_user.py"), tmp_path)
    mypy = [sys.executable, "-m", "mypy", "--python-executable", installed.bin / "python"]
    done = subprocess.run([*mypy, "--strict", "typed_user.py"], cwd=tmp_path, check=False)
    assert done.returncode == 0


def test_stock_stubs_run_the_sample_of_the_wire_protocol(environment, monkeypatch):
    environment.install("grpcio-tools")
    protos = ROOT / "protos"
    outputs = ["--python_out=.", "--grpc_python_out=."]
    environment.run(
        "python", "-m", "grpc_tools.protoc", f"-I{protos}", *outputs, *protos.rglob("*.proto")
    )
    page = (ROOT / "docs" / "wire-protocol.md").read_text("utf-8")
    (sample,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    with Server() as server, tt.connect(server.address) as client:
        vocab = client.create_table("vocab", key_dtype="str", value_dtype="int64")
        vocab.insert(["hello", "world"], [1, 0])
        client.create_embedding("words", np.float32([[0.5, 1.5], [2.5, 3.5]]))
        monkeypatch.setenv("TENSORTABLE_ADDRESS", server.address)
        out = environment.run("python", "-c", sample)
    assert out.splitlines() == ["(1, 0)", "[2, 2] (2.5, 3.5, 0.5, 1.5)"]
