"""A server is never open to other machines, or to everyone, unless its operator says so."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensortable as tt
from tensortable_server import Cluster, Server
from tensortable_server.access import exposure
from tensortable_server.access.token_edits import add_token
from tensortable_server.access.tokens import Level
from tests.support.processes import wait_until
from tests.support.proxy import Proxy

trustme = pytest.importorskip("trustme")
METRICS = {"metrics_listen": "127.0.0.1:0"}


class Site:
    """The files of a secured server, and a client that has all that it could demand."""

    def __init__(self, folder):
        authority, self._folder = trustme.CA(), folder
        authority.cert_pem.write_to_path(ca := folder / "ca")
        issued = authority.issue_cert("127.0.0.1")
        issued.private_key_and_cert_chain_pem.write_to_path(own := folder / "own")
        self.token = add_token(folder / "tokens", {"*": Level.ADMIN}, None)[1]
        self._tls = tt.Tls(ca, own, own)
        self._options = {
            "tls": {"tls_cert": own, "tls_key": own},
            "tokens": {"tokens": folder / "tokens"},
            "certificates": {"tls_client_ca": ca},
            "data": {"data_dir": folder / "data"},
        }

    def server(self, features, address="127.0.0.1:0", **options):
        for feature in features.split():
            options |= self._options[feature]
        return Server(address, **options)

    def names(self, features, **options):
        """Serves, adds a name, and returns how many there are."""
        tls = self._tls if "tls" in features else None
        with (
            self.server(features, **options) as server,
            tt.connect(server.address, tls=tls, token=self.token) as client,
        ):
            client.create_map(f"m{len(client.list_resources())}")
            return len(client.list_resources())

    def refusal(self, features, **options):
        with pytest.raises(tt.FailedPreconditionError) as caught:
            self.server(features, **options).stop()
        assert caught.value.reason == "INSECURE"
        return str(caught.value)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def off_loopback(monkeypatch):
    """The server takes loopback for a public address, so that no test listens on one."""
    monkeypatch.setattr(exposure, "is_loopback", lambda address: False)
    monkeypatch.setattr("tensortable_server.cluster.options.is_loopback", lambda address: False)


@pytest.mark.parametrize("features", ["", "tls", "tokens"])
def test_off_loopback_it_needs_insecure_and_then_warns(site, off_loopback, features, caplog):
    assert "insecure=True" in site.refusal(features)
    assert "insecure=True" in site.refusal(features, insecure_metrics=True)
    assert site.names(features, insecure=True) == 1
    assert "is not a loopback address" in caplog.text


@pytest.mark.parametrize("features", ["tls tokens", "tls certificates"])
def test_tls_with_tokens_or_client_certificates_does_not(site, off_loopback, features, caplog):
    assert site.names(features) == 1
    assert "loopback" not in caplog.text


@pytest.mark.parametrize("option", ["insecure", "insecure_metrics"])
def test_metrics_off_loopback_need_their_own_option(site, off_loopback, option):
    pytest.importorskip("prometheus_client")
    assert "insecure_metrics=True" in site.refusal("tls tokens", **METRICS)
    assert site.names("tls tokens", **METRICS, **{option: True}) == 1


@pytest.mark.parametrize("option", ["insecure", "insecure_metrics", "drop_auth"])
def test_text_does_not_pass_for_true(option):
    with pytest.raises(tt.InvalidArgumentError, match="True or False"):
        Server(**{option: "0"})


def test_the_password_of_etcd_is_not_sent_off_loopback_in_the_clear(site, off_loopback):
    with socket.create_server(("127.0.0.1", 0)) as etcd:
        url = f"http://127.0.0.1:{etcd.getsockname()[1]}"
        cluster = Cluster(etcd=url, etcd_user="node", etcd_password="secret")
        assert "etcd's password" in site.refusal("tls certificates", cluster=cluster)
        etcd.setblocking(False)
        with pytest.raises(BlockingIOError):
            etcd.accept()


@pytest.mark.parametrize(
    ("before", "after", "lost"),
    [
        ("tokens", "", "with tokens"),
        ("tls certificates", "tls", "with client certificates"),
        ("tls certificates tokens", "tls certificates", "with tokens"),
    ],
)
def test_a_directory_keeps_its_authentication_until_that_is_dropped(site, before, after, lost):
    assert [site.names(f"data {each}") for each in (after, before, before)] == [1, 2, 3]
    assert lost in site.refusal(f"data {after}")
    assert "--drop-auth" in site.refusal(f"data {after}", insecure=True)
    assert site.names(f"data {after}", drop_auth=True) == 4
    assert site.names(f"data {after}") == 5


@pytest.mark.parametrize(("before", "after"), [("tokens", ""), ("", "tokens")])
def test_a_write_that_is_retried_as_tokens_go_on_or_off_applies_once(site, before, after):
    with (
        site.server(f"data {before}") as first,
        Proxy(first.address) as proxy,
        tt.connect(proxy.address, token=site.token) as client,
        ThreadPoolExecutor(1) as meanwhile,
    ):
        table = client.create_table("t", key_dtype="int64", value_dtype="int64")
        table.insert([0], [0])
        proxy.replies.hold()
        adding = meanwhile.submit(table.add, [0], [1])
        with tt.connect(first.address, token=site.token) as direct:
            wait_until(lambda: direct.open_table("t").find(0) == 1)
        stopping = threading.Timer(0.2, proxy.cut)
        stopping.start()
        first.stop()
        stopping.join()
        with site.server(f"data {after}", first.address, drop_auth=True):
            adding.result()
            assert table.find(0) == 1
