import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pytest

import tensortable as tt
from tensortable_cli.main import run
from tensortable_server import Server
from tests.cli.stock import damage


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))

    @property
    def rows(self):
        assert self.code == 0, self.err
        return [line.split() for line in self.out.splitlines()]


@pytest.fixture
def cli(monkeypatch, capsys, server, container):
    """Runs a command line in this process, against the server and container of `client`."""
    for variable in list(os.environ):
        if variable.startswith("TENSORTABLE_") or variable in ("FORCE_COLOR", "TTY_COMPATIBLE"):
            monkeypatch.delenv(variable)
    monkeypatch.setenv("TENSORTABLE_ADDRESS", server.address)
    monkeypatch.setenv("TENSORTABLE_CONTAINER", container)

    def call(*arguments):
        return Result(run(arguments), *capsys.readouterr())

    return call


@pytest.fixture
def spawn():
    """Starts a command line as a process, which ends with the test."""
    processes = []

    def start(*arguments, **variables):
        process = subprocess.Popen(
            [sys.executable, "-m", "tensortable_cli", *arguments],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        processes.append(process)
        return process

    # A shell starts its background jobs with SIGINT ignored, and a child would inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield start
    signal.signal(signal.SIGINT, previous)
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def vacant_address(tmp_path_factory):
    """Where nothing listens. The path is short, as a socket's must be."""
    return f"unix:{tmp_path_factory.mktemp('s')}/s"


@pytest.fixture
def start():
    """Starts a server for this test alone, and returns it with a client."""
    with ExitStack() as stack:

        def call(**options):
            server = stack.enter_context(Server(**options))
            return server, stack.enter_context(tt.connect(server.address, container="default"))

        yield call


@pytest.fixture
def damaged(start, tmp_path):
    """A data directory with the embeddings "bad" and "good", and the file that is damaged."""
    directory = tmp_path / "damaged"
    server, client = start(data_dir=directory)
    uid = client.create_embedding("bad", np.ones((1000, 64), np.float32)).info().uid
    client.create_embedding("good", [[7]])
    server.stop()
    return directory, damage(directory, uid)
