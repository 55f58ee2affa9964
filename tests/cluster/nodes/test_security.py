import pytest

import tensortable as tt
from tensortable import admin
from tensortable_server import Cluster, Server
from tensortable_server.access.token_edits import add_token
from tensortable_server.access.tokens import Level
from tensortable_server.cluster import node
from tests.cluster.nodes.rig import etcdctl, is_whole, mutable, records_in, settled, static, stored
from tests.support.cluster import Etcd, Nodes
from tests.support.processes import wait_until

trustme = pytest.importorskip("trustme")

PASSWORD = "a-secret-of-etcd"


@pytest.fixture
def pem(tmp_path):
    """Files by name: "ca", a "cert" and "key" that it issued, and another authority's "other"."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1", common_name="node")
    blobs = {
        "ca": authority.cert_pem,
        "cert": issued.cert_chain_pems[0],
        "key": issued.private_key_pem,
        "other": trustme.CA().cert_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(tmp_path / name)
    return {name: tmp_path / name for name in blobs}


@pytest.fixture
def refusal(monkeypatch):
    monkeypatch.setattr(node, "_ETCD_ATTEMPTS_AT_START", 1)

    def call(**options):
        with pytest.raises(tt.UnavailableError) as caught:
            Server(cluster=Cluster(**options))
        assert caught.value.reason == "CATALOG_DOWN"
        return str(caught.value)

    return call


def move_a_replica(nodes, client):
    rows = static(client, shards=2)
    admin.drain(client, nodes.servers[1].address, undo=False)
    return rows


def check_has_moved(url, tmp_path, rows):
    settled(url)
    assert [len(stored(tmp_path / f"node-{number}")) for number in range(2)] == [2, 0]
    assert is_whole(rows)


def test_a_replica_moves_with_mutual_tls(url, tmp_path, pem):
    options = {"tls_cert": pem["cert"], "tls_key": pem["key"], "tls_client_ca": pem["ca"]}
    tls = tt.Tls(pem["ca"], pem["cert"], pem["key"])
    with Nodes(url, 2, tmp_path, **options) as nodes, tt.connect(nodes.address, tls=tls) as client:
        check_has_moved(url, tmp_path, move_a_replica(nodes, client))


@pytest.mark.parametrize("wrong", ["token", "authority"])
def test_a_move_waits_for_the_right_token_and_authority(url, tmp_path, pem, caplog, stack, wrong):
    caplog.set_level("DEBUG")
    tokens, peer_token, peer_ca = (tmp_path / name for name in ("tokens", "peer-token", "peer-ca"))
    admin, reader, narrow = (
        add_token(tokens, grants, None)[1]
        for grants in ({"*": Level.ADMIN}, {"*": Level.READ}, {"elsewhere": Level.READ})
    )
    peer_token.write_text(narrow if wrong == "token" else reader)
    peer_ca.write_bytes(pem["other" if wrong == "authority" else "ca"].read_bytes())
    cluster = {"peer_ca": peer_ca, "peer_token_file": peer_token}
    options = {"tls_cert": pem["cert"], "tls_key": pem["key"], "tokens": tokens}
    nodes = stack.enter_context(Nodes(url, 2, tmp_path, cluster=cluster, **options))
    client = stack.enter_context(tt.connect(nodes.address, tls=tt.Tls(pem["ca"]), token=admin))
    rows = move_a_replica(nodes, client)
    wait_until(lambda: "cannot fetch shard" in caplog.text, "the fetch to fail")
    assert ("not granted read" if wrong == "token" else "CERTIFICATE_VERIFY") in caplog.text
    assert records_in(url)[0].moves
    assert is_whole(rows)
    peer_token.write_text(reader + "\n")
    peer_ca.write_bytes(pem["ca"].read_bytes())
    check_has_moved(url, tmp_path, rows)
    assert not any(secret in caplog.text for secret in (admin, reader, narrow))


@pytest.mark.parametrize("insecure", [False, True])
def test_the_peer_token_leaves_loopback_in_the_clear_only_if_insecure(
    url, tmp_path, caplog, stack, monkeypatch, insecure
):
    caplog.set_level("DEBUG")
    tokens, peer_token = tmp_path / "tokens", tmp_path / "peer-token"
    peer_token.write_text(admin := add_token(tokens, {"*": Level.ADMIN}, None)[1])
    options = {"cluster": {"peer_token_file": peer_token}, "tokens": tokens, "insecure": insecure}
    nodes = stack.enter_context(Nodes(url, 2, tmp_path, **options))
    # The nodes take each other for other machines.
    monkeypatch.setattr("tensortable_server.cluster.peers.is_loopback", lambda address: False)
    rows = move_a_replica(nodes, stack.enter_context(tt.connect(nodes.address, token=admin)))
    if insecure:
        check_has_moved(url, tmp_path, rows)
    else:
        wait_until(lambda: "would cross the network in the clear" in caplog.text, "the refusal")
        assert records_in(url)[0].moves


def test_etcd_with_tls_and_client_certificates(etcd, tmp_path, pem, stack, refusal):
    flags = ("--cert-file", pem["cert"], "--key-file", pem["key"], "--trusted-ca-file", pem["ca"])
    own = Etcd(tmp_path / "etcd", *flags, "--client-cert-auth", scheme="https")
    url, identity = stack.enter_context(own).url, {"etcd_cert": pem["cert"], "etcd_key": pem["key"]}
    assert "CERTIFICATE_VERIFY_FAILED" in refusal(etcd=url, etcd_ca=pem["other"], **identity)
    assert url in refusal(etcd=url, etcd_ca=pem["ca"])
    nodes = stack.enter_context(Nodes(url, 2, cluster={"etcd_ca": pem["ca"], **identity}))
    with tt.connect(nodes.address) as client:
        assert is_whole(mutable(client, shards=2))


def enable_auth(etcd, *options):
    """With a user "node", who has only the default prefix."""
    for command in [
        "user add root:root",
        "user grant-role root root",
        f"user add node:{PASSWORD}",
        "role add node",
        "role grant-permission node --prefix readwrite /tensortable:",
        "user grant-role node node",
        "auth enable",
    ]:
        etcdctl(etcd, *options, *command.split())


@pytest.mark.parametrize("login", [{}, {"etcd_user": "node", "etcd_password": PASSWORD}])
def test_etcd_with_auth_takes_a_certificate_with_a_common_name(etcd, tmp_path, pem, stack, login):
    flags = ("--cert-file", pem["cert"], "--key-file", pem["key"], "--trusted-ca-file", pem["ca"])
    own = Etcd(tmp_path / "etcd", *flags, "--client-cert-auth", "--bcrypt-cost=4", scheme="https")
    stack.enter_context(own)
    enable_auth(own, "--cacert", pem["ca"], "--cert", pem["cert"], "--key", pem["key"])
    files = {"etcd_ca": pem["ca"], "etcd_cert": pem["cert"], "etcd_key": pem["key"]}
    nodes = stack.enter_context(Nodes(own.url, 1, cluster=files | login))
    with tt.connect(nodes.address) as client:
        assert is_whole(mutable(client))


def test_a_node_logs_in_again_after_etcds_users_change(etcd, tmp_path, stack):
    """etcd then refuses each earlier JWT, with "revision in header is old"."""
    (tmp_path / "secret").write_text(PASSWORD)
    jwt = f"--auth-token=jwt,priv-key={tmp_path / 'secret'},sign-method=HS256"
    own = stack.enter_context(Etcd(tmp_path / "etcd", jwt, "--bcrypt-cost=4"))
    enable_auth(own)
    login = {"etcd_user": "node", "etcd_password": PASSWORD}
    nodes = stack.enter_context(Nodes(own.url, 1, cluster=login))
    etcdctl(own, "--user", "root:root", "role", "add", "another")
    with tt.connect(nodes.address) as client:
        assert is_whole(mutable(client))


def test_etcd_with_a_user_who_has_only_the_prefix(etcd, tmp_path, stack, refusal, caplog):
    caplog.set_level("DEBUG")
    own = stack.enter_context(Etcd(tmp_path / "etcd", "--bcrypt-cost", "4"))
    enable_auth(own)
    assert "user name is empty" in refusal(etcd=own.url)
    wrong = refusal(etcd=own.url, etcd_user="node", etcd_password=PASSWORD + "!")
    assert "authentication failed" in wrong
    login = {"etcd_user": "node", "etcd_password": PASSWORD}
    nodes = stack.enter_context(Nodes(own.url, 2, cluster=login))
    with tt.connect(nodes.address) as client:
        counts = mutable(client, shards=2)
        # Which ends the nodes' logins.
        own.kill()
        own.start()
        with counts.pin() as pinned:
            counts.delete()
            assert is_whole(pinned)
    assert PASSWORD not in wrong + caplog.text + repr(Cluster(etcd=own.url, **login))


def test_a_password_in_a_url_is_refused_and_not_shown():
    with pytest.raises(tt.InvalidArgumentError) as caught:
        Cluster(etcd=f"http://node:{PASSWORD}@127.0.0.1:1")
    assert PASSWORD not in str(caught.value)
