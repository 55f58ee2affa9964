"""Calls through nginx, which counts a tunnel as one request body."""

import contextlib
import grp
import os
import pwd
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tests.support.cluster import free_port
from tests.support.processes import PATIENCE

pytestmark = pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx")

PAGE = Path(__file__).parents[3] / "docs" / "wire-protocol.md"
KEYS = np.arange(200_000)


@pytest.fixture
def through_nginx(server, container, tmp_path):
    @contextlib.contextmanager
    def connect(location):
        address = f"127.0.0.1:{free_port()}"
        user = f"{pwd.getpwuid(os.getuid()).pw_name} {grp.getgrgid(os.getgid()).gr_name}"
        folders = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (settings := tmp_path / "nginx.conf").write_text(
            f"daemon off; master_process off; user {user}; pid {tmp_path}/pid; events {{}}"
            f"http {{ access_log off; {''.join(f'{f}_temp_path {tmp_path};' for f in folders)}"
            f"server {{ listen {address}; http2 on; {location} }} }}".replace(
                "127.0.0.1:7433;", f"{server.address};"
            )
        )
        with subprocess.Popen(["nginx", "-e", tmp_path / "log", "-c", settings]) as nginx:
            try:
                with tt.connect(address, container=container, transport="grpc") as client:
                    yield client.open_table("t")
            finally:
                nginx.kill()

    return connect


def test_by_its_defaults_a_large_write_fails_and_says_why(through_nginx, table, background):
    with through_nginx("location / { grpc_pass grpc://127.0.0.1:7433; }") as far:
        for part in np.split(KEYS, 10):
            far.add(part, np.ones_like(part))
        assert table.find(KEYS[3:]).tolist() == [1] * len(KEYS[3:])
        with pytest.raises(tt.UnavailableError, match="client_max_body_size 0"):
            background(far.insert, KEYS, KEYS, timeout=10 * PATIENCE).result(PATIENCE)


def test_the_documented_settings_let_it_through(through_nginx, table):
    (location,) = re.findall(r"```nginx\n(.*?)```", PAGE.read_text(), re.DOTALL)
    with through_nginx(location) as far:
        far.insert(KEYS, KEYS)
    assert table.size() == len(KEYS)
