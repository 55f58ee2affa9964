import json
import os
import signal
import sys
from pathlib import Path

import pytest

import tensortable as tt
from tensortable_cli.commands import serve
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_server import Server
from tests.server.limits.probes import open_call
from tests.support.plain import tensor
from tests.support.processes import PATIENCE, wait_until
from tests.support.tokens import Guarded


def address_of(process):
    return next(line for line in process.stderr if "listening on " in line).split()[-1]


@pytest.fixture
def asked(monkeypatch):
    """What `serve` asks of Server and it accepts. It never listens, or changes this process."""
    calls = []

    class NeverStarted(Server):
        def __init__(self, address, **settings):
            self.call = {"address": address, **settings}
            super().__init__(address, **settings)

        def start(self):
            calls.append(self.call)
            raise tt.UnavailableError("a stand-in", "CANNOT_LISTEN")

    monkeypatch.setattr(serve, "Server", NeverStarted)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    monkeypatch.setattr(serve, "keep_pages_warm", lambda: None)
    monkeypatch.setattr(serve, "keep_pauses_short", lambda: None)
    monkeypatch.setattr(serve, "_allow_many_open_files", lambda: None)
    monkeypatch.setattr(serve.signal, "signal", lambda *_: None)
    monkeypatch.setattr(serve, "log_to_stderr", lambda **_: None)
    return calls


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_serves_on_the_logged_port_and_exits_0_on_a_signal(spawn, number):
    process = spawn("serve", "--in-memory", "--listen", "127.0.0.1:0")
    with tt.connect(address_of(process)) as client:
        assert client.create_embedding("e", [[7]]).lookup(0) == [7]
        process.send_signal(number)
        assert process.wait() == 0
    assert process.stderr.read().endswith("stopped\n")


@pytest.mark.skipif(sys.platform != "linux", reason="it names a thread by its Linux id")
def test_a_signal_that_another_thread_takes_stops_it_too(spawn):
    process = spawn("serve", "--in-memory", "--listen", "127.0.0.1:0")
    with tt.connect(address_of(process)) as client:
        client.list_resources()
    threads = sorted(int(each.name) for each in Path(f"/proc/{process.pid}/task").iterdir())
    threads.remove(process.pid)
    # Linux hands the process's signal to the thread that was named.
    os.kill(threads[0], signal.SIGTERM)
    assert process.wait(PATIENCE) == 0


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


def test_storage_and_memory_have_flags_and_variables(cli, asked, monkeypatch):
    cli("serve", "--data-dir", "flag", "--memory-limit", "1GiB")
    monkeypatch.setenv("TENSORTABLE_DATA_DIR", "variable")
    monkeypatch.setenv("TENSORTABLE_MEMORY_LIMIT", "2GiB")
    cli("serve")
    monkeypatch.delenv("TENSORTABLE_DATA_DIR")
    monkeypatch.setenv("TENSORTABLE_IN_MEMORY", "1")
    cli("serve")
    assert [(each["data_dir"], each["memory_limit"]) for each in asked] == [
        (Path("flag"), "1GiB"),
        (Path("variable"), "2GiB"),
        (None, "2GiB"),
    ]


def test_in_memory_cannot_go_with_a_data_directory(cli, asked):
    result = cli("serve", "--in-memory", "--data-dir", "data")
    assert (result.code, asked) == (2, [])
    assert "--data-dir" in result.err


def test_it_stores_in_the_current_directory_which_no_second_server_may_use(
    spawn, start, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    first = spawn("serve", "--listen", "127.0.0.1:0", "--memory-limit", "4MiB")
    with tt.connect(address_of(first)) as client:
        client.create_embedding("e", [[7]])
        with pytest.raises(tt.ResourceExhaustedError, match="4 MiB"):
            client.create_map().insert(0, bytes(4 << 20))
    second = spawn("serve", "--listen", "127.0.0.1:0")
    _, err = second.communicate()
    assert (second.returncode, "DIRECTORY_IN_USE" in err, "Traceback" in err) == (1, True, False)
    first.kill()
    first.wait()
    _, client = start(data_dir=tmp_path / "tensortable-data")
    assert client.open_embedding("e").lookup(0) == [7]


def test_sigterm_lets_a_call_in_progress_finish_and_exits_0(spawn, start, tmp_path):
    process = spawn("serve", "--listen", "127.0.0.1:0", "--data-dir", str(tmp_path))
    part = CreateEmbeddingRequest(destination={"name": "e"}, rows=tensor([[7]]))
    with open_call(address_of(process), "CreateEmbedding", part) as (call, send):
        wait_until(lambda: any((tmp_path / "resources").iterdir()), "the upload to begin")
        process.terminate()
        assert "SIGTERM" in process.stderr.readline()
        send(CreateEmbeddingRequest(commit=True))
        assert [reply.size for reply in call] == [1]
    assert process.wait() == 0
    assert start(data_dir=tmp_path)[1].open_embedding("e").lookup(0) == [7]


TLS = ("--tls-cert", "cert", "--tls-key", "key")


@pytest.mark.parametrize(
    ("flags", "is_allowed"),
    [
        (TLS, False),
        (("--tokens", "tokens"), False),
        (("--tls-client-ca", "ca"), False),
        (("--tls-cert", "cert", "--tokens", "tokens", "--insecure"), False),
        ((*TLS, "--tokens", "tokens"), True),
        ((*TLS, "--tls-client-ca", "ca"), True),
        ((*TLS, "--tokens", "tokens", "--metrics-listen", "127.0.0.1:0"), True),
        ((*TLS, "--tokens", "tokens", "--metrics-listen", "0.0.0.0:0"), False),
        (("--metrics-listen", "0.0.0.0:0", "--insecure"), True),
        ((*TLS, "--tokens", "tokens", "--metrics-listen", "0.0.0.0:0", "--insecure-metrics"), True),
        ((*TLS, "--metrics-listen", "0.0.0.0:0", "--insecure-metrics"), False),
    ],
)
def test_tls_with_tokens_or_client_certificates_needs_no_insecure(cli, asked, flags, is_allowed):
    result = cli("serve", "--in-memory", "--listen", "0.0.0.0:0", *flags)
    assert (result.code, len(asked)) == ((1, 1) if is_allowed else (2, 0))


def test_access_flags_have_variables_and_insecure_turns_none_off(cli, asked, monkeypatch):
    names = ("tls_cert", "tls_key", "tls_client_ca", "tokens")
    for name in names:
        monkeypatch.setenv(f"TENSORTABLE_{name.upper()}", name)
    monkeypatch.setenv("TENSORTABLE_METRICS_LISTEN", "127.0.0.1:0")
    cli("serve", "--in-memory", "--insecure")
    assert [asked[0][name] for name in names] == list(map(Path, names))
    assert asked[0]["metrics_listen"] == "127.0.0.1:0"


def test_the_log_is_all_json_on_request(spawn):
    process = spawn("serve", "--in-memory", "--listen", "127.0.0.1:0", "--log-format", "json")
    assert "listening on" in json.loads(process.stderr.readline())["message"]
    process.terminate()
    assert [json.loads(line)["message"] for line in process.stderr][-1] == "stopped"


def test_so_is_the_reason_that_it_did_not_start(spawn, server):
    process = spawn("serve", "--in-memory", "--listen", server.address, "--log-format", "json")
    line = json.loads(process.communicate()[1])
    assert (process.returncode, line["level"]) == (1, "ERROR")
    assert line["message"].endswith("[CANNOT_LISTEN]")


def test_a_directory_that_had_tokens_needs_drop_auth(spawn, tmp_path):
    Guarded(tmp_path, data_dir=tmp_path / "data").close()
    command = ("serve", "--listen", "127.0.0.1:0", "--data-dir", str(tmp_path / "data"))
    refused = spawn(*command, "--insecure")
    assert ("--drop-auth" in refused.communicate()[1], refused.returncode) == (True, 2)
    with tt.connect(address_of(spawn(*command, "--drop-auth"))) as client:
        assert client.list_containers() == []
