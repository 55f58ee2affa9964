"""The pytest plugin's cluster, and its etcd."""

import os
import shutil
import signal
import socket
import sys

import pytest

from tensortable_testing import EtcdProcess
from tests.support.processes import start_function, wait_until
from tests.support.user_suite import run_pytest

pytestmark = pytest.mark.skipif(not shutil.which("etcd"), reason="needs etcd on the PATH")

SUITE = """
def test_replicas_answer_and_processes_may_be_left_dead(tensortable_client, tensortable_cluster):
    words = tensortable_client.create_embedding("words", [[0], [1], [2]], shards=3, replicas=2)
    tensortable_cluster.nodes[0].kill()
    assert words.lookup([0, 1, 2]).tolist() == [[0], [1], [2]]
    tensortable_cluster.etcd.kill()

def test_the_next_test_has_a_whole_empty_cluster(tensortable_cluster, tensortable_client):
    assert tensortable_client.list_containers() == []
    assert len(tensortable_client.transports()) == 3

def test_both(tensortable_cluster, tensortable_server):
    pass

def test_too_late(request):
    request.getfixturevalue("tensortable_cluster")
"""


def test_the_client_goes_to_a_cluster_that_is_made_whole_after_each_test(tmp_path):
    (tmp_path / "test_it.py").write_text(SUITE)
    out = run_pytest(tmp_path, ETCD_NAME="the shell's").stdout
    assert "1 failed, 2 passed, 1 error in" in out, out
    assert "not both" in out
    assert "must be an argument" in out


def start_etcd(folder):
    with EtcdProcess(folder) as etcd:
        print(etcd.pid, etcd.port, flush=True)
        sys.stdin.read()


def test_a_paused_etcd_does_not_outlive_its_killed_parent(tmp_path):
    def has_ended():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    with start_function(start_etcd, str(tmp_path)) as parent:
        pid, port = map(int, parent.stdout.readline().split())
        os.kill(pid, signal.SIGSTOP)
        assert not has_ended()
        parent.kill()
        wait_until(has_ended, "etcd to end")
