import json
import shutil
import socket
import subprocess

import pytest

import tensortable as tt
from benchmarks import isolation, roster
from tensortable_server import Server
from tests.support.processes import run_function


def serve_in_isolation():
    isolation.isolate()
    with Server() as server, tt.connect(server.address) as client:
        print(
            json.dumps([isolation.is_isolated(), client.list_containers(), socket.if_nameindex()])
        )


def test_the_namespace_has_a_working_loopback_and_no_other_interface():
    if not shutil.which("unshare") or subprocess.call([*isolation._UNSHARE, "true"]):
        pytest.skip("needs network namespaces")
    is_isolated, containers, interfaces = json.loads(run_function(serve_in_isolation)[0])
    assert (is_isolated, containers) == (True, [])
    assert not [name for _, name in interfaces if name.startswith(("e", "wl", "docker"))]


def test_without_one_tensorflow_is_left_out(monkeypatch):
    monkeypatch.setattr(roster, "is_isolated", lambda: False)
    assert "a network namespace" in roster.CONTENDERS["tensorflow"].lacks()
    assert roster.CONTENDERS["socket"].lacks() == []
