"""A lack of file descriptors, memory or threads refuses one call by name, and then passes."""

import errno
import itertools
import os
import re
import resource
import socket
import sqlite3
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable._transport.retries import Attempts
from tensortable_cli.main import run
from tensortable_core import limits
from tensortable_server import Server, work
from tensortable_server.access.keyring import FRESH_SECONDS
from tensortable_server.access.token_edits import add_token
from tensortable_server.access.tokens import Level
from tensortable_server.storage.disk import Disk
from tests.server.storage.serving import everything, recovered, serving
from tests.support.processes import (
    PATIENCE,
    ServerProcess,
    needs_proc,
    run_function,
    start_function,
    wait_until,
)

NAMES = {errno.EMFILE: "OUT_OF_FILES", errno.ENFILE: "OUT_OF_FILES", errno.ENOMEM: "OUT_OF_MEMORY"}
WRITES = [
    lambda c: c.create_table("t", key_dtype="int64", value_dtype="int64"),
    lambda c: c.open_table("t").add([0], [1]),
    lambda c: c.create_embedding("large", np.zeros((1, 1 << 15))),
    lambda c: c.open_embedding("large").delete(),
    lambda c: c.create_embedding("e", [[7]]),
]
WRITTEN = {"t": {0: 1}, "e": {0: [7]}}


@pytest.fixture
def no_retries(monkeypatch):
    """The client would retry a shortage until its timeout."""
    pause_after = Attempts.pause_after

    def give_up(attempts, error):
        if isinstance(error, tt.TensorTableError):
            raise error
        return pause_after(attempts, error)

    monkeypatch.setattr(Attempts, "pause_after", give_up)


def descriptors(pid):
    return {int(each.name) for each in Path(f"/proc/{pid}/fd").iterdir()}


def leave_descriptors(pid, spare):
    """Limits a process to so many more, or with None lifts the limit."""
    used, (_, most) = descriptors(pid), resource.getrlimit(resource.RLIMIT_NOFILE)
    free = (number for number in itertools.count() if number not in used)
    limit = most if spare is None else next(itertools.islice(free, spare, None))
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, most))


@needs_proc
def test_a_write_with_too_few_descriptors_is_refused_and_later_ones_work(tmp_path, no_retries):
    with ServerProcess(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        client.list_resources()
        for write in WRITES:
            for spare in range(10):
                leave_descriptors(server.pid, spare)
                try:
                    write(client)
                    break
                except tt.UnavailableError as error:
                    assert (error.reason, "EMFILE" in str(error)) == ("OUT_OF_FILES", True)  # noqa: PT017
            assert spare > 0
        assert everything(client) == WRITTEN
    assert recovered(tmp_path) == WRITTEN


@pytest.mark.parametrize(
    ("operation", "number"),
    [("open_directory", errno.ENFILE), ("open", errno.ENOMEM), ("rename", errno.ENOMEM)],
)
def test_the_client_retries_a_shortage_at_any_step(tmp_path, monkeypatch, operation, number):
    real, calls, refused = getattr(Disk, operation), itertools.count(1), []

    def fail_now_and_then(*arguments, **options):
        # The gaps grow, so each retry gets further than the last.
        if (next(calls) ** 0.5).is_integer():
            refused.append(operation)
            raise OSError(number, os.strerror(number))
        return real(*arguments, **options)

    with serving(tmp_path) as (_, client), monkeypatch.context() as patch:
        patch.setattr(Disk, operation, fail_now_and_then)
        for write in WRITES:
            write(client)
    assert refused
    assert recovered(tmp_path) == WRITTEN


@pytest.mark.parametrize("reason", ["OUT_OF_MEMORY", "STORAGE_FAILED"])
def test_sqlite_refuses_one_change(tmp_path, monkeypatch, no_retries, reason):
    def fail(disk, database):
        error = sqlite3.OperationalError("unable to open database file")
        error.sqlite_errorcode = sqlite3.SQLITE_CANTOPEN
        raise MemoryError if reason == "OUT_OF_MEMORY" else error

    with serving(tmp_path) as (_, client):
        with monkeypatch.context() as patch:
            patch.setattr(Disk, "commit", fail)
            with pytest.raises(tt.UnavailableError) as caught:
                client.create_map("refused")
        assert caught.value.reason == reason
        client.create_map("m")
    assert recovered(tmp_path) == {"m": {}}


def start_with_more_and_more_descriptors(path):
    for spare in range(64):
        leave_descriptors(os.getpid(), spare)
        try:
            server = Server(data_dir=path)
        except tt.TensorTableError as error:
            print(error.reason)
            continue
        finally:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
            )
        with server, tt.connect(server.address) as client:
            print([client.open_embedding(f"e{n}").lookup(0)[0].item() for n in range(20)])
        return


@needs_proc
def test_a_start_with_too_few_descriptors_says_so_and_finds_no_damage(tmp_path):
    with serving(tmp_path) as (_, client):
        for number in range(20):
            client.create_embedding(f"e{number}", np.full((1, 1 << 15), number))
    *refusals, rows = run_function(start_with_more_and_more_descriptors, str(tmp_path))[
        0
    ].splitlines()
    assert (set(refusals), rows) == ({"OUT_OF_FILES"}, str(list(range(20))))


@pytest.mark.parametrize("number", NAMES)
def test_check_does_not_take_a_shortage_for_damage(tmp_path, monkeypatch, capsys, number):
    with serving(tmp_path) as (_, client):
        client.create_embedding("e", np.zeros((1, 1 << 15)))

    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("mmap.mmap", fail)
    assert run(["check", str(tmp_path)]) == 1
    report = "".join(capsys.readouterr())
    assert (errno.errorcode[number] in report, NAMES[number] in report) == (True, True)
    assert "damage" not in report.lower().replace(str(tmp_path).lower(), "")


@needs_proc
def test_tokens_outlast_a_shortage_but_a_revocation_is_not_missed(tmp_path, no_retries):
    file = tmp_path / "tokens"
    kept, revoked = (add_token(file, {"*": Level.READ}, name)[1] for name in ("kept", "revoked"))
    with (
        ServerProcess(tokens=file) as server,
        tt.connect(server.address, token=kept) as stays,
        tt.connect(server.address, token=revoked, timeout=2, transport="grpc") as goes,
    ):
        assert stays.list_containers() == goes.list_containers() == []
        leave_descriptors(server.pid, 0)
        time.sleep(2 * FRESH_SECONDS)
        assert stays.list_containers() == []
        assert run(["token", "--tokens", str(file), "--revoke", "revoked"]) == 0
        time.sleep(2 * FRESH_SECONDS)
        with pytest.raises(tt.UnavailableError, match="EMFILE"):
            goes.list_containers()
        leave_descriptors(server.pid, None)
        assert stays.list_containers() == []


def serve_with_few_descriptors(path):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    with Server(data_dir=path) as server:
        print(server.address, flush=True)
        sys.stdin.read()


def test_connections_are_shed_before_they_take_the_last_descriptors(tmp_path, no_retries):
    with start_function(serve_with_few_descriptors, str(tmp_path)) as server:
        address = server.stdout.readline().strip()
        with tt.connect(address) as client, ExitStack() as crowd:
            client.list_resources()
            for _ in range(100):
                last = socket.create_connection(("127.0.0.1", int(address.split(":")[1])), PATIENCE)
                crowd.enter_context(last)
            assert last.recv(1) == b""
            for write in WRITES:
                write(client)
        with tt.connect(address) as later:
            assert everything(later) == WRITTEN


@needs_proc
@pytest.mark.parametrize("transport", ["grpc", "direct"])
def test_an_idle_tunnel_and_its_connection_are_closed(monkeypatch, transport):
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.3)
    with (
        Server(direct_listen="127.0.0.1:0") as server,
        tt.connect(server.address, transport=transport) as client,
    ):
        table = client.create_table("t", key_dtype="int64", value_dtype="int64")
        address = client.transports()[0].address
        # The server's end of an established connection, as /proc/net/tcp shows it.
        established = re.compile(rf":{int(address.split(':')[1]):04X} \w+:\w+ 01 ")

        def connections():
            return established.findall(
                "".join(f.read_text() for f in Path("/proc/net").glob("tcp*"))
            )

        table.add([0], [1])
        assert connections()
        wait_until(lambda: not connections(), "the connection to close")
        table.add([0], [1])
        assert table.find(0) == 2


def test_a_job_runs_once_when_no_thread_can_start(tmp_path, monkeypatch):
    def cannot_start(*arguments):
        raise RuntimeError("can't start new thread")

    with serving(tmp_path) as (_, client):
        table = WRITES[0](client)
        with monkeypatch.context() as patch:
            patch.setitem(work._threads, os.getpid(), work._Threads())
            patch.setattr(work._thread, "start_new_thread", cannot_start)
            table.add([0], [1])
        table.add([0], [1])
        journal = next(tmp_path.rglob("*.journal")).read_bytes()
        table.add([0], [1])
        record = len(next(tmp_path.rglob("*.journal")).read_bytes()) - len(journal)
    assert len(journal) // record == 2
    assert recovered(tmp_path) == {"t": {0: 3}}
