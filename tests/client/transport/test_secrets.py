"""A token or a key reaches neither a pickle nor a network without TLS."""

import copy
import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.reduction import ForkingPickler

import pytest

import tensortable as tt
from tensortable._transport import endpoint
from tensortable_cli.main import run
from tensortable_server import Server
from tests.support.tokens import Guarded


@pytest.fixture
def guarded(tmp_path):
    with Guarded(tmp_path) as made:
        made.admin.create_embedding("e", [[7]])
        yield made


@pytest.fixture
def token(guarded):
    return guarded.token({"ours": "read"})


def test_a_pickle_has_no_token_and_its_reader_uses_its_own(guarded, token, tmp_path, monkeypatch):
    client = guarded.client(token)
    handle = client.open_embedding("e")
    pickled = pickle.dumps([client, handle, handle.pin(), handle.mirror(tmp_path / "cache")])
    assert token.encode() not in pickled
    with pytest.raises(tt.UnauthenticatedError) as caught:
        pickle.loads(pickled)[1].lookup(0)
    assert caught.value.reason == "NO_TOKEN"
    monkeypatch.setenv("TENSORTABLE_TOKEN", guarded.token({"ours": "read"}))
    assert pickle.loads(pickled)[1].lookup(0) == [7]


def test_a_worker_of_multiprocessing_gets_its_parents_token(guarded, token):
    with (
        guarded.client(token).open_embedding("e").pin() as pinned,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        assert pool.submit(operator.methodcaller("lookup", 0), pinned).result() == [7]


def test_a_pickle_keeps_the_ca_and_has_no_key(tmp_path, monkeypatch):
    ca = pytest.importorskip("trustme").CA()
    ca.cert_pem.write_to_path(authority := tmp_path / "ca")
    issued = ca.issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(both := tmp_path / "both")
    key = issued.private_key_pem.bytes()
    tls = tt.Tls(ca=ca.cert_pem.bytes() + key, cert=both.read_bytes(), key=key)
    with (
        Server(tls_cert=both, tls_key=both, tls_client_ca=authority) as server,
        tt.connect(server.address, tls=tls) as client,
    ):
        pickled = pickle.dumps(client.create_embedding("e", [[7]]))
        assert b"PRIVATE KEY" not in pickled
        with pytest.raises(tt.UnavailableError, match="needs a client certificate"):
            pickle.loads(pickled).lookup(0)
        monkeypatch.setenv("TENSORTABLE_TLS_CLIENT_CERT", str(both))
        monkeypatch.setenv("TENSORTABLE_TLS_CLIENT_KEY", str(both))
        assert pickle.loads(pickled).lookup(0) == [7]
    assert b"PRIVATE KEY" not in pickle.dumps([tls, tt.Tls(cert=tls.cert, key=both)])
    assert pickle.loads(pickle.dumps(tls)).key == both
    assert copy.deepcopy(tls) == pickle.loads(ForkingPickler.dumps(tls)) == tls


@pytest.fixture
def remote(guarded, monkeypatch):
    """The server's address, which the client takes for another machine's."""
    monkeypatch.setattr(endpoint, "is_loopback", lambda address: False)
    return guarded.server.address


def test_off_loopback_a_token_needs_tls_or_insecure(remote, token, monkeypatch):
    with pytest.raises(tt.FailedPreconditionError, match="insecure=True") as caught:
        tt.connect(remote, token=token)
    assert caught.value.reason == "INSECURE"
    tt.connect(remote).close()
    tt.connect(remote, token=token, tls=tt.Tls()).close()
    with tt.connect(remote, token=token, insecure=True) as client:
        assert client.list_containers() == ["ours"]
        pickled = pickle.dumps(client)
    monkeypatch.setenv("TENSORTABLE_TOKEN", token)
    with pytest.raises(tt.FailedPreconditionError, match="in the clear"):
        pickle.loads(pickled).list_containers()
    monkeypatch.setenv("TENSORTABLE_INSECURE", "1")
    for client in (tt.connect(remote), pickle.loads(pickled)):
        with client:
            assert client.list_containers() == ["ours"]
    with pytest.raises(tt.FailedPreconditionError, match="in the clear"):
        tt.connect(remote, insecure=False)


def test_a_command_needs_the_flag(remote, token, capsys):
    command = ["ls", "--address", remote, "--container", "ours", "--token", token]
    assert run(command) == 1
    assert "[INSECURE]" in capsys.readouterr().err
    assert run([*command, "--insecure"]) == 0
