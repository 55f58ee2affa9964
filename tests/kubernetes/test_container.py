"""The container's arguments, variables, mounts and probes make a working, secured node."""

import inspect
import re
from contextlib import ExitStack
from functools import partial

import pytest
import trustme

import tensortable as tt
from tensortable import admin
from tensortable_cli.cluster_report import Report
from tensortable_cli.commands import serve
from tensortable_server.access.token_edits import add_token
from tensortable_server.access.tokens import LEVELS
from tests.kubernetes.pod_process import PodProcess, variables_of
from tests.support.cluster import Etcd
from tests.support.processes import wait_until


def tls_files():
    """A Secret's files, from an authority of its own."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    return {
        "ca.crt": authority.cert_pem.bytes(),
        "tls.crt": certificate.cert_chain_pems[0].bytes(),
        "tls.key": certificate.private_key_pem.bytes(),
    }


def etcd_that_demands_certificates(folder, files):
    folder.mkdir()
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    flags = {"trusted-ca-file": "ca.crt", "cert-file": "tls.crt", "key-file": "tls.key"}
    paths = (f"--{flag}={folder / name}" for flag, name in flags.items())
    return Etcd(folder, "--client-cert-auth", *paths, scheme="https")


def test_a_node_advertises_the_name_that_dns_gives_its_pod(deployed, pods):
    (service,) = deployed.list("v1", "Service")
    for pod in pods:
        assert pod["spec"]["subdomain"] == service["metadata"]["name"]
        name = f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}.{deployed.name}.svc"
        assert variables_of(pod)["TENSORTABLE_ADVERTISE"] == f"{name}:7433"


def test_serve_knows_every_variable(pods):
    known = set(re.findall(r'"(TENSORTABLE_\w+)"', inspect.getsource(serve)))
    assert {name for name in variables_of(pods[0]) if not name.startswith("POD_")} <= known


def test_the_pods_form_a_replicated_cluster_with_tls_and_tokens(pods, tmp_path):
    tokens = tmp_path / "tokens"
    _, peer = add_token(tokens, {"*": LEVELS["admin"]}, "peer")
    _, operator = add_token(tokens, {"*": LEVELS["admin"]}, "operator")
    secrets = {
        "tensortable-tls": tls_files(),
        "tensortable-etcd": tls_files(),
        "tensortable-tokens": {"tokens": tokens.read_bytes(), "peer-token": f"{peer}\n".encode()},
    }
    tls = tt.Tls(ca=secrets["tensortable-tls"]["ca.crt"])
    with ExitStack() as stack:
        enter = stack.enter_context
        etcd = enter(etcd_that_demands_certificates(tmp_path / "etcd", secrets["tensortable-etcd"]))
        first, second, third = (
            enter(PodProcess(pod, tmp_path / pod["metadata"]["name"], secrets, etcd.url))
            for pod in pods
        )
        for node in (first, second, third):
            wait_until(partial(node.passes, "startupProbe"), "a node to start", timeout=60)
            assert node.passes("readinessProbe")
            assert node.passes("livenessProbe")
        assert len(list(tmp_path.glob("*/var/lib/tensortable/*/NODE"))) == 3
        with pytest.raises(tt.UnauthenticatedError):
            enter(tt.connect(first.address, tls=tls)).list_resources()

        client = enter(tt.connect(second.address, tls=tls, token=operator))
        embedding = client.create_embedding("words", [[1], [2], [3], [4]], shards=3, replicas=1)
        table = client.create_table("counts", key_dtype="int64", value_dtype="int64", shards=3)
        assert table.info().replicas == 3
        table.add(range(30), [1] * 30)
        # The move needs the peers' CA and token.
        assert Report(admin.drain(client, first.address, undo=False)).moving
        wait_until(lambda: not Report(admin.cluster_status(client)).moving, "the replica to move")
        first.process.terminate()
        assert first.process.wait(pods[0]["spec"]["terminationGracePeriodSeconds"]) == 0
        assert embedding.lookup([3, 2, 1, 0]).tolist() == [[4], [3], [2], [1]]
        table.add(range(30), [1] * 30)
        assert table.find(range(30), 0).tolist() == [2] * 30
