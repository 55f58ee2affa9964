"""Many clients at once against `tensortable serve`. See clients.py for what they do and check."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import pytest

import tensortable as tt
from tensortable_cli.main import run
from tensortable_core.limits import MIB
from tests.soak.clients import publish_pair, run_clients
from tests.support.processes import PATIENCE, needs_proc, start_function, wait_until

pytestmark = needs_proc

CLIENTS = 64
PROCESSES = 4
LONG_SECONDS = float(os.environ.get("TENSORTABLE_SOAK_SECONDS", "600"))


@dataclass
class Outcome:
    calls: Counter = field(default_factory=Counter)
    errors: list = field(default_factory=list)
    # The server's resident memory, once a second.
    resident: list = field(default_factory=list)


def resident_bytes(process):
    pages = Path(f"/proc/{process.pid}/statm").read_text().split()[1]
    return int(pages) * os.sysconf("SC_PAGE_SIZE")


def soak(folder, seconds):
    data_dir, log, outcome = folder / "data", folder / "log", Outcome()
    command = [sys.executable, "-m", "tensortable_cli", "serve", "--listen", "127.0.0.1:0"]
    command += ["--data-dir", str(data_dir), "--memory-limit", "512MiB"]
    with ExitStack() as stack:

        def owned(process):
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        server = owned(subprocess.Popen(command, stderr=stack.enter_context(log.open("w"))))
        wait_until(lambda: "listening on" in log.read_text(), "the server to start")
        address = log.read_text().split("listening on")[1].split()[0]
        with tt.connect(address) as client:
            publish_pair(client, 0)
        shares = [list(range(first, CLIENTS, PROCESSES)) for first in range(PROCESSES)]
        workers = [owned(start_function(run_clients, address, each, CLIENTS)) for each in shares]
        assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * PROCESSES
        for _ in range(round(seconds)):
            time.sleep(1)
            outcome.resident.append(resident_bytes(server))
        for worker in workers:
            worker.stdin.close()
        for worker in workers:
            report = json.loads(worker.stdout.read())
            outcome.calls.update(report["calls"])
            outcome.errors += report["errors"]
        server.terminate()
        assert server.wait(PATIENCE) == 0
    outcome.errors += [line for line in log.read_text().splitlines() if " INFO " not in line]
    assert run(["check", str(data_dir), "--json"]) == 0
    return outcome


@pytest.mark.timeout(300)
def test_64_clients_get_no_wrong_answer(tmp_path):
    outcome = soak(tmp_path, 3)
    assert outcome.errors == []
    assert {"insert", "remove", "delete", "publish", "disconnect"} <= outcome.calls.keys()


@pytest.mark.long
@pytest.mark.timeout(LONG_SECONDS + 300)
def test_64_clients_get_no_wrong_answer_for_long_and_memory_stays_flat(tmp_path, capsys):
    outcome = soak(tmp_path, LONG_SECONDS)
    count = len(outcome.resident)
    tenths = [median(outcome.resident[n * count // 10 : (n + 1) * count // 10]) for n in range(10)]
    with capsys.disabled():
        print(f"\n{CLIENTS} clients for {count} s: {outcome.calls.total():,} actions")
        print(f"each of one or more calls: {dict(outcome.calls.most_common())}")
        print(f"errors and wrong answers: {len(outcome.errors)}")
        print("resident MiB in each tenth:", *(f"{each / MIB:.0f}" for each in tenths))
        print(f"at most: {max(outcome.resident) / MIB:.0f} MiB")
    assert outcome.errors == []
    # The first three tenths are the warm-up.
    assert median(tenths[-3:]) < 1.1 * median(tenths[3:6])
