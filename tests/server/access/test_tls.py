import pickle
import socket
import socketserver
import ssl
import threading
from contextlib import ExitStack, suppress
from datetime import datetime

import numpy as np
import pytest

import tensortable as tt
from tensortable_cli.main import run
from tensortable_server import Server
from tensortable_server.access.tickets import Tickets
from tensortable_server.access.token_edits import add_token
from tensortable_server.access.tokens import Level

trustme = pytest.importorskip("trustme")
serialization = pytest.importorskip("cryptography.hazmat.primitives.serialization")

OURS, OTHER = trustme.CA(), trustme.CA()
EXPIRED = {"not_before": datetime(2020, 1, 1), "not_after": datetime(2021, 1, 1)}


class Site(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def ca(self, authority=OURS, name="ca"):
        authority.cert_pem.write_to_path(self.folder / name)
        return self.folder / name

    def issue(self, name, authority=OURS, host="127.0.0.1", **dates):
        cert, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        issued = authority.issue_cert(host, **dates)
        cert.write_bytes(b"".join(pem.bytes() for pem in issued.cert_chain_pems))
        issued.private_key_pem.write_to_path(key)
        return cert, key

    def serve(self, identity=None, address="127.0.0.1:0", **options):
        self.cert, self.key = identity or self.issue("server")
        server = Server(address, tls_cert=self.cert, tls_key=self.key, **options)
        self.server = self.enter_context(server)

    def client(self, tls, **options):
        # With no timeout, a failure that was retried would hang the test.
        return self.enter_context(tt.connect(self.server.address, tls=tls, timeout=None, **options))

    def failure(self, tls):
        with pytest.raises(tt.UnavailableError, match=self.server.address) as caught:
            self.client(tls).list_containers()
        assert caught.value.reason == "TLS_FAILED"
        return str(caught.value)


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as made:
        yield made


def test_tls_carries_calls_with_a_token_and_survives_pickling(site, monkeypatch):
    _, token = add_token(site.folder / "tokens", {"default": Level.WRITE})
    monkeypatch.setenv("TENSORTABLE_TOKEN", token)
    site.serve(site.issue("server", OURS.create_child_ca()), tokens=site.folder / "tokens")
    pem = OURS.cert_pem.bytes()
    for ca in (site.ca(), str(site.ca()), pem, pem.decode()):
        embedding = site.client(tt.Tls(ca), token=token).create_embedding("e", [[7]])
        assert pickle.loads(pickle.dumps(embedding)).lookup(0) == [7]


def test_a_failed_handshake_names_its_cause(site):
    site.serve()
    assert "it uses TLS" in site.failure(None)
    assert "not trusted" in site.failure(tt.Tls(site.ca(OTHER)))
    assert "not trusted" in site.failure(tt.Tls())
    site.serve(site.issue("server", host="elsewhere.invalid"))
    assert "not for the host name 127.0.0.1" in site.failure(tt.Tls(site.ca()))
    site.serve(site.issue("server", **EXPIRED))
    assert "not trusted" in site.failure(tt.Tls(site.ca()))
    site.server = site.enter_context(Server())
    assert "does not use TLS" in site.failure(tt.Tls(site.ca()))


@pytest.mark.parametrize("is_unix", [False, True])
def test_mutual_tls_takes_only_certificates_of_its_ca(site, tmp_path_factory, is_unix):
    ca = site.ca()
    address = f"unix:{tmp_path_factory.mktemp('s')}/s" if is_unix else "127.0.0.1:0"
    identity = site.issue("server", host="localhost" if is_unix else "127.0.0.1")
    site.serve(identity, address, tls_client_ca=ca)
    assert site.client(tt.Tls(ca, *site.issue("good"))).list_containers() == []
    assert "it uses TLS" in site.failure(None)
    assert "needs a client certificate" in site.failure(tt.Tls(ca))
    assert "refused this client's" in site.failure(tt.Tls(ca, *site.issue("bad", OTHER)))
    assert "refused this client's" in site.failure(tt.Tls(ca, *site.issue("old", **EXPIRED)))


def test_a_certificate_does_not_stand_in_for_a_token(site):
    add_token(site.folder / "tokens", {"default": Level.READ})
    site.serve(tls_client_ca=site.ca(), tokens=site.folder / "tokens")
    with pytest.raises(tt.UnauthenticatedError):
        site.client(tt.Tls(site.ca(), *site.issue("good"))).list_containers()


def test_the_servers_certificate_rotates_under_its_clients(site, caplog):
    site.serve()
    old_tls, new_tls = tt.Tls(site.ca()), tt.Tls(site.ca(OTHER, "other"))
    connected = site.client(old_tls)
    connected.create_map("m")
    cert, key = site.issue("next", OTHER)
    for half_done in (b"", cert.read_bytes()[:200], cert.read_bytes()):
        site.cert.write_bytes(half_done)
        assert site.client(old_tls).list_containers() == ["default"]
    assert "does not belong" in caplog.text
    site.key.write_bytes(key.read_bytes())
    assert site.client(new_tls).list_containers() == connected.list_containers() == ["default"]
    assert "not trusted" in site.failure(old_tls)


def test_the_client_ca_and_a_clients_certificate_rotate(site):
    clients_ca = site.ca(name="clients")
    site.serve(tls_client_ca=clients_ca)
    tls = tt.Tls(site.ca(), *site.issue("client"))
    clients_ca.write_bytes(b"")
    assert "needs a client certificate" in site.failure(tt.Tls(site.ca()))
    assert site.client(tls).list_containers() == []
    site.ca(OTHER, "clients")
    client = site.client(tls)
    with pytest.raises(tt.UnavailableError, match="refused"):
        client.list_containers()
    tls.key.write_bytes(b"")
    with pytest.raises(tt.UnavailableError, match="no usable PEM private key"):
        client.list_containers(timeout=0.1)
    site.issue("client", OTHER)
    assert client.list_containers() == []


def test_a_tls_client_waits_out_a_restart(site):
    site.serve(tls_client_ca=site.ca())
    client = site.client(tt.Tls(site.ca(), *site.issue("client")))
    client.create_map("m")
    site.server.stop()
    with pytest.raises(tt.UnavailableError) as caught:
        client.list_containers(timeout=0.1)
    assert caught.value.reason == "UNREACHABLE"
    site.server.start()
    assert client.list_containers() == []


def test_a_tls_proxy_whose_server_is_away_is_waited_for(site):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*site.issue("proxy"))
    context.set_alpn_protocols(["h2"])

    def hang_up_after_a_handshake(connection, *_):
        with suppress(OSError):
            context.wrap_socket(connection, server_side=True).close()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), hang_up_after_a_handshake) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        address = f"127.0.0.1:{proxy.server_address[1]}"
        client = site.enter_context(tt.connect(address, tls=tt.Tls(site.ca())))
        with pytest.raises(tt.UnavailableError) as caught:
            client.list_containers(timeout=0.5)
        proxy.shutdown()
    assert caught.value.reason == "UNREACHABLE"


def test_variables_and_flags_set_it_up(site, monkeypatch):
    site.serve(tls_client_ca=site.ca())
    files = dict(
        zip(("ca", "client-cert", "client-key"), (site.ca(), *site.issue("c")), strict=True)
    )
    flags = [f"--tls-{flag}={path}" for flag, path in files.items()]
    assert run(["ls", "--address", site.server.address, *flags]) == 0
    assert run(["wait", "--timeout", "inf", "--address", site.server.address]) != 0
    for flag, path in files.items():
        monkeypatch.setenv(f"TENSORTABLE_TLS_{flag.upper().replace('-', '_')}", str(path))
    assert site.client(None).list_containers() == []


def test_bad_files_are_refused_at_once_by_both_ends(site):
    cert, key = site.issue("a")
    secret = serialization.load_pem_private_key(key.read_bytes(), None)
    locked = secret.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"password"),
    )

    def file(data):
        (site.folder / "made").write_bytes(data)
        return site.folder / "made"

    for pair, problem in (
        (lambda: (site.folder / "absent", key), "absent' cannot be read"),
        (lambda: (site.folder, key), "not a regular file"),
        (lambda: (key, cert), "no PEM certificate"),
        (lambda: (file(cert.read_bytes()[:300]), key), "cut short"),
        (lambda: (file(cert.read_bytes().replace(b"MII", b"AAA", 1)), key), "damaged"),
        (lambda: (cert, cert), "no usable PEM private key"),
        (lambda: (cert, site.issue("b")[1]), "does not belong"),
        (lambda: (file(key.read_bytes() + cert.read_bytes()), site.issue("b")[1]), "not belong"),
        (lambda: (cert, file(locked)), "encrypted"),
        (lambda: (cert, None), "together|both"),
        (lambda: (cert, 3), "got a"),
    ):
        with pytest.raises(tt.InvalidArgumentError, match=problem):
            tt.connect(tls=tt.Tls(None, *pair()))
        with pytest.raises(tt.InvalidArgumentError, match=problem):
            site.serve(pair())
    with pytest.raises(tt.InvalidArgumentError, match="both"):
        Server(tls_client_ca=site.ca())


def test_a_key_is_never_shown(site):
    cert, key = site.issue("a")
    both = key.read_text() + cert.read_text()
    assert repr(tt.Tls("/ca.pem", both, both)) == "Tls(ca='/ca.pem', cert=..., key=...)"
    with pytest.raises(tt.InvalidArgumentError) as caught:
        site.serve((cert, key.read_text()))
    assert "BEGIN" not in str(caught.value)


def test_a_rotation_to_a_certificate_that_is_not_valid_now_is_refused(site, caplog):
    site.serve()
    for dates in (EXPIRED, {"not_before": datetime(2999, 1, 1), "not_after": datetime(3000, 1, 1)}):
        site.issue("server", **dates)
        assert site.client(tt.Tls(site.ca())).list_containers() == []
        assert f"is valid only from {dates['not_before']}" in caplog.text


@pytest.mark.parametrize("listen", [None, "127.0.0.1:0"])
def test_the_direct_transport_has_the_same_tls(site, listen):
    site.serve(tls_client_ca=site.ca(), direct_listen=listen)
    client = site.client(tt.Tls(site.ca(), *site.issue("client")), transport="direct")
    matrix = np.random.default_rng(0).random((20_000, 64))
    assert np.array_equal(client.create_embedding("e", matrix).lookup(range(20_000)), matrix)
    (tunnel,) = (each for each in client._session._connection.tunnels._all if each.direct)
    assert tunnel.direct._frames.socket.version().startswith("TLS")


def direct_handshake(site, identity=None):
    """The certificate that the direct port shows, if it then waits for a ticket."""
    context = ssl.create_default_context(cafile=site.ca())
    if identity:
        context.load_cert_chain(*identity)
    host, port = site.server.direct_address.split(":")
    with context.wrap_socket(socket.create_connection((host, port)), server_hostname=host) as peer:
        certificate = peer.getpeercert(binary_form=True)
        peer.sendall(bytes(4))
        assert peer.recv(1) == b""
        return certificate


def test_the_direct_port_demands_a_client_certificate_and_follows_a_rotation(site, monkeypatch):
    asked = []
    monkeypatch.setattr(Tickets, "redeem", lambda _, ticket: asked.append(ticket))
    site.serve(tls_client_ca=site.ca(), direct_listen="127.0.0.1:0")
    for identity in (None, site.issue("stranger", OTHER)):
        with suppress(OSError):
            direct_handshake(site, identity)
    assert not asked
    before = direct_handshake(site, site.issue("client"))
    site.issue("server")
    assert direct_handshake(site, site.issue("client")) != before
    assert len(asked) == 2
