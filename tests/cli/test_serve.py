import signal

import pytest

import tensortable as tt
from tensortable_cli.commands import serve


def address_of(process):
    return next(line for line in process.stderr if "listening on " in line).split()[-1]


@pytest.fixture
def asked(monkeypatch):
    """What `serve` asks of Server, which here never listens and leaves this process as it is."""
    calls = []

    def refuse(address, **settings):
        calls.append({"address": address, **settings})
        raise tt.UnavailableError("a stand-in", "CANNOT_LISTEN")

    monkeypatch.setattr(serve, "Server", refuse)
    monkeypatch.setattr(serve, "keep_pages_warm", lambda: None)
    monkeypatch.setattr(serve.signal, "signal", lambda *_: None)
    monkeypatch.setattr(serve.logging, "basicConfig", lambda **_: None)
    return calls


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_serves_on_the_logged_port_and_exits_0_on_a_signal(spawn, number):
    process = spawn("serve", "--in-memory", "--listen", "127.0.0.1:0")
    with tt.connect(address_of(process)) as client:
        assert client.create_embedding("e", [[7]]).lookup(0) == [7]
        process.send_signal(number)
        assert process.wait() == 0
    assert process.stderr.read().endswith("stopped\n")


def test_a_port_in_use_is_an_error_without_a_traceback(spawn, server):
    process = spawn("serve", "--in-memory", "--listen", server.address)
    _, err = process.communicate()
    assert process.returncode == 1
    assert "CANNOT_LISTEN" in err
    assert "Traceback" not in err


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "0:0", "localhost.invalid:0"])
def test_an_address_beyond_loopback_needs_insecure(cli, asked, address):
    result = cli("serve", "--in-memory", "--listen", address)
    assert (result.code, asked) == (2, [])
    assert "--insecure" in result.err


@pytest.mark.parametrize("address", ["127.0.0.2:0", "[::1]:0", "localhost:0", "unix:socket"])
def test_a_local_address_does_not(cli, asked, address):
    cli("serve", "--in-memory", "--listen", address)
    assert asked[0]["address"] == address


def test_flags_have_variables(cli, asked, monkeypatch):
    monkeypatch.setenv("TENSORTABLE_LISTEN", "127.0.0.1:0")
    monkeypatch.setenv("TENSORTABLE_LEASE_SECONDS", "2.5")
    cli("serve", "--in-memory")
    assert (asked[0]["address"], asked[0]["lease_seconds"]) == ("127.0.0.1:0", 2.5)
