"""Live mirrors beside writers, and through outages, kills, forks and failing disks."""

import errno
import fcntl
import os
import pickle
import shutil
import signal
import threading
import time

import numpy as np
import pytest

import tensortable as tt
from tensortable._mirrors import change_files, copies, files, follower, saves, upkeep
from tensortable._operations import changes
from tensortable_core.kernels import layers
from tensortable_server import Server
from tensortable_server.access.token_edits import revoke_token
from tests.support.followers import rows_of
from tests.support.mirrors import (  # noqa: F401
    base_of,
    bases,
    cache,
    delay_next_call,
    delays,
    fetched,
    fill,
    hurry,
    reason_of,
    vectors,
)
from tests.support.processes import (
    PATIENCE,
    ServerProcess,
    run_function,
    start_function,
    wait_until,
)
from tests.support.tokens import Guarded

KEYS = np.arange(3000)


def version_in(mirror, count=KEYS.size):
    """The number that the rows have. Each write gives all the rows the next one."""
    rows = mirror.find(np.resize(KEYS, count))
    assert rows.min() == rows.max(), "a read saw a part of a write"
    return int(rows[0, 0])


@pytest.mark.parametrize("is_long", [False, True])
def test_reads_see_whole_writes_and_never_go_back(client, background, monkeypatch, is_long):
    if is_long:
        monkeypatch.setattr(copies, "_SHORT_WRITE_COST", 0)
        monkeypatch.setattr("tensortable_core.kernels.rows._STEP_BYTES", 1 << 16)
    table, is_over = vectors(client, len(KEYS)), threading.Event()

    def watch(read):
        seen = []
        while not is_over.wait(0.001):
            seen.append(read())
        assert seen == sorted(seen)

    def exported():
        (value,) = np.unique(mirror.export()[1])
        return value

    with table.mirror(live=True) as mirror:
        reads = (lambda: version_in(mirror), lambda: version_in(mirror, 5000), exported)
        readers, first, version = [background(watch, it) for it in reads], base_of(mirror), 0
        try:
            while version < 15 or (base_of(mirror) == first and version < 3000):
                fill(table, KEYS, version := version + 1)
            mirror.sync()
        finally:
            is_over.set()
        assert [reader.result() for reader in readers] == [None] * 3
        assert (version_in(mirror), base_of(mirror) != first) == (version, True)


def test_it_answers_through_an_outage_until_max_staleness(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "LEAST_STALENESS", 0)
    with Server(data_dir=tmp_path / "data") as server:
        client = tt.connect(server.address, timeout=5)
        table = vectors(client, 1)
        patient, strict = table.mirror(live=True), table.mirror(live=True, max_staleness=0.3)
    with client:
        wait_until(lambda: reason_of(strict.size) == "STALE")
        assert (patient.size(), patient.lag > 0.2) == (1, True)
        assert reason_of(lambda: patient.sync(timeout=0.05)) in ("UNREACHABLE", "TIMED_OUT")
        with Server(server.address, data_dir=tmp_path / "data"):
            fill(table, [1], 1)
            wait_until(lambda: not reason_of(strict.size) and strict.size() == patient.size() == 2)
    wait_until(lambda: reason_of(patient.size) == "CLIENT_CLOSED")


def test_a_sync_does_not_end_while_reads_would_be_stale(client, monkeypatch, delays):  # noqa: F811
    with monkeypatch.context() as paused:
        paused.setattr(follower.Follower, "_poll", lambda self: time.sleep(0.01) or True)
        mirror = vectors(client, 1).mirror(live=True, max_staleness=100)
        delays.append(1000)
        assert reason_of(lambda: mirror.sync(timeout=0.2)) == "TIMED_OUT"
    with mirror:
        mirror.sync()
        assert mirror.size() == 1


def test_a_mirror_that_waited_for_the_server_opens_fresh(client, monkeypatch, delays):  # noqa: F811
    monkeypatch.setattr(follower.Follower, "_poll", lambda self: time.sleep(0.01) or True)
    table = vectors(client, 1)
    table.mirror(live=True).close()
    delay_next_call(monkeypatch, changes, "_ask", delays)
    with table.mirror(live=True, max_staleness=100) as mirror:
        assert (delays, mirror.size()) == ([1000], 1)


def test_a_save_under_way_does_not_bring_back_a_deleted_table(monkeypatch):
    is_saving, may_go_on = threading.Event(), threading.Event()

    def write_record(*arguments):
        is_saving.set()
        may_go_on.wait(PATIENCE)
        files.write_record(*arguments)

    with Server() as server, tt.connect(server.address) as client:
        table = vectors(client, 2)
        with table.mirror(live=True) as mirror:
            monkeypatch.setattr(saves, "write_record", write_record)
            assert is_saving.wait(PATIENCE)
            table.delete()
            wait_until(lambda: mirror.error)
            server.stop()
            may_go_on.set()
    with tt.connect(server.address, wait_for_ready=False) as later:
        assert reason_of(lambda: later.mirror_table("t", live=True)) == "UNREACHABLE"


def test_a_start_during_an_outage_opens_only_that_name_s_recent_copy(monkeypatch):
    with Server() as server, tt.connect(server.address) as client:
        table, deleted = vectors(client, 2), vectors(client, 1, "deleted")
        with table.mirror(live=True) as mirror, deleted.mirror(live=True) as doomed:
            fill(table, [2], 1)
            table.remove([0])
            deleted.delete()
            wait_until(lambda: doomed.error)
            mirror.sync()
            expected, pickled = rows_of(table), pickle.dumps(mirror)
        with Server() as other:
            pass

    def reopened(name="t", address=server.address, container=None, **options):
        with tt.connect(address, container=container, wait_for_ready=False) as later:
            return rows_of(later.mirror_table(name, live=True, **options))

    with tt.connect(server.address, timeout=PATIENCE * 9).mirror_table("t", live=True) as mirror:
        assert mirror.error.reason == "UNREACHABLE"
    assert reopened(max_staleness=60) == rows_of(pickle.loads(pickled)) == expected
    for wrong in ({"name": "deleted"}, {"container": "other"}, {"address": other.address}):
        assert reason_of(lambda: reopened(**wrong)) == "UNREACHABLE"  # noqa: B023
    for shift in (100, -100):
        monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9 + shift)  # noqa: B023
        assert reason_of(lambda: reopened(max_staleness=60)) == "STALE"


def read_until_killed(address):
    hurry()
    mirror, latest = tt.connect(address).mirror_table("t", live=True), 0
    while True:
        version = version_in(mirror)
        assert latest <= version
        if latest < (latest := version):
            print(version, flush=True)
        time.sleep(0.002)


@pytest.mark.parametrize("rounds", [2, pytest.param(24, marks=pytest.mark.long)])
@pytest.mark.timeout(600)
def test_it_is_exact_through_kills_of_the_server_and_of_the_reader(tmp_path, cache, rounds):  # noqa: F811
    draw, version = np.random.default_rng(0), 0
    with ServerProcess(data_dir=tmp_path / "data") as server, tt.connect(server.address) as client:
        table = vectors(client, len(KEYS))
        for turn in range(rounds):
            with start_function(read_until_killed, server.address) as reader:
                try:
                    for step in range(draw.integers(2, 2 + rounds)):
                        fill(table, KEYS, version := version + 1)
                        fill(table, draw.integers(3000, 4000, 50), version)
                        table.remove(draw.integers(3000, 4000, 50))
                        if step == 1 and turn % 2:
                            server.kill()
                            server.start()
                        wait_until(lambda: int(reader.stdout.readline()) == version)
                finally:
                    reader.kill()
        with client.mirror_table("t", live=True) as mirror:
            assert rows_of(mirror) == rows_of(table)
            wait_until(lambda: len(list(cache.iterdir())) == 2, "the leftovers to go")


def fork_while_following(address, container):
    client = tt.connect(address, container=container)
    table, is_over = vectors(client, len(KEYS)), threading.Event()
    mirror, release = table.mirror(live=True), client.follow("t")

    def write():
        for version in range(1, 10**6):
            if not is_over.is_set():
                fill(table, KEYS, version)
            else:
                return

    (writer := threading.Thread(target=write)).start()
    for _ in range(3):
        before = wait_until(lambda: version_in(mirror))
        if not (child := os.fork()):
            signal.alarm(int(PATIENCE))
            first = version_in(mirror)
            assert before <= first
            wait_until(lambda: version_in(mirror) > first)  # noqa: B023
            assert release.current()[0].size() == len(KEYS)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    is_over.set()
    writer.join()


def test_a_forked_child_follows_too_and_no_thread_holds_up_the_exit(server, client, container):
    assert run_function(fork_while_following, server.address, container) == ("", "")


def fork_during_an_outage_after_a_delete():
    with ServerProcess() as server:
        client = tt.connect(server.address, wait_for_ready=False)
        table = vectors(client, 1)
        mirror, release = table.mirror(live=True), client.follow("t")
        table.delete()
        wait_until(lambda: mirror.error and release.error)
        server.kill()
        if not (child := os.fork()):
            print(reason_of(mirror.size), reason_of(release.current), flush=True)
            os._exit(0)
        os.waitpid(child, 0)


def test_a_child_that_is_forked_during_an_outage_brings_back_no_deleted_rows():
    output, _ = run_function(fork_during_an_outage_after_a_delete)
    assert output.split() == ["RESOURCE_NOT_FOUND"] * 2


def test_a_revoked_token_stops_its_reads(tmp_path, caplog):
    with Guarded(tmp_path) as guarded:
        vectors(guarded.admin, 1)
        client = guarded.client(guarded.token({"ours": "read"}, "old"))
        with client.mirror_table("t", live=True) as mirror:
            revoke_token(guarded.file, "old")
            wait_until(lambda: reason_of(mirror.size) == "BAD_TOKEN")
    assert "cannot follow its changes" in caplog.text


def test_a_full_disk_is_reported_and_reads_go_on(client, monkeypatch, caplog, cache):  # noqa: F811
    def refuse(*given, **named):
        raise OSError(errno.ENOSPC, "No space left on device")

    table = vectors(client, len(KEYS))
    with table.mirror(live=True) as mirror:
        with monkeypatch.context() as full:
            full.setattr(files._ArrayFile, "_flush", refuse)
            full.setattr(change_files.ChangesWriter, "append", refuse)
            fill(table, KEYS, 1)
            assert wait_until(lambda: mirror.error).reason == "DISK_FULL"
            mirror.sync()
            table.assign([0], np.ones((1, 16)))
            assert reason_of(mirror.sync) == "DISK_FULL"
            assert (version_in(mirror), "disk is full" in caplog.text) == (1, True)
        wait_until(lambda: mirror.size() == 1 and not mirror.error and len(bases(cache)) == 1)


@pytest.mark.parametrize("pattern", ["*.changes", "1.array", "live-1.json"])
@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_a_damaged_save_is_downloaded_again(client, cache, pattern, harm):  # noqa: F811
    table = vectors(client, 2000)
    with table.mirror(live=True) as mirror:
        fill(table, [1, 2], 1)
        mirror.sync()
    (path,) = cache.glob(f"*/{pattern}")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()
    if harm != "remove":
        path.write_bytes(data if harm == "flip" else data[:40])
    with table.mirror(live=True) as mirror:
        assert rows_of(mirror) == rows_of(table)


def test_a_cache_that_is_deleted_is_written_again(client, cache):  # noqa: F811
    with vectors(client, 2000).mirror(live=True) as mirror:
        first = base_of(mirror)
        shutil.rmtree(cache, ignore_errors=True)
        mirror.sync()
        wait_until(lambda: base_of(mirror) != first)
        assert mirror.size() == 2000


def test_a_stuck_process_keeps_no_other_from_a_new_version(client, cache):  # noqa: F811
    table = vectors(client, 2)
    table.mirror(live=True).close()
    table.assign([7], np.ones((1, 16)))
    with next(cache.glob("*/downloading.lock")).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with table.mirror(live=True, timeout=1) as mirror:
            assert list(rows_of(mirror)) == [7]


def test_a_cursor_that_the_server_no_longer_has_leads_to_a_download():
    with Server(feed_memory=1 << 16) as server, tt.connect(server.address) as client:
        table = vectors(client, len(KEYS))
        table.mirror(live=True).close()
        fill(table, KEYS, 1)
        with table.mirror(live=True) as mirror:
            assert version_in(mirror) == 1
            fill(table, KEYS, 2)
            mirror.sync()
            assert version_in(mirror) == 2


def test_writes_during_a_download_and_during_a_fold_are_kept(client, monkeypatch):
    table, pending = vectors(client, len(KEYS), width=512), [1, 2, 3]

    def with_a_write(append):
        def appending(builder, arrays):
            if pending and isinstance(builder._builders[0]._sinks[0], files._ArrayFile):
                table.remove(KEYS[:20])
                fill(table, KEYS[10:], pending.pop(0), width=512)
                time.sleep(0.05)
            append(builder, arrays)

        return appending

    monkeypatch.setattr(files.ColumnsBuilder, "append", with_a_write(files.ColumnsBuilder.append))
    with table.mirror(live=True) as mirror:
        wait_until(lambda: not pending)
        first = base_of(mirror)
        wait_until(lambda: base_of(mirror) != first)
        mirror.sync()
        keys, values = mirror.export()
        assert (sorted(keys), np.unique(values).tolist()) == (KEYS[10:].tolist(), [3])


def test_memory_stays_bounded_even_if_nothing_can_be_folded(client, monkeypatch):
    monkeypatch.setattr(saves, "_LEAST_FOLDED_BYTES", 1 << 60)
    monkeypatch.setattr(layers, "_TOLERATED_GARBAGE", 0)
    table = client.create_table("t", key_dtype="str", value_dtype="str")
    with table.mirror(live=True) as mirror:
        sizes = []
        for turn in range(30):
            table.remove([f"{turn - 1} {key}" for key in range(300)])
            table.insert([f"{turn} {key}" for key in range(300)], [str(turn % 10) * 200] * 300)
            mirror.sync()
            sizes.append(mirror._source.copy(None).contents.nbytes)
        assert sizes[-1] == sizes[10]
        assert rows_of(mirror) == rows_of(table)


def test_a_write_that_runs_out_of_memory_is_never_half_seen(client, monkeypatch):
    table, put, failures = vectors(client, len(KEYS)), layers._ByRow.put, [MemoryError()]

    def failing_put(column, rows, values, end=0):
        if failures:
            put(column, rows[:1], values[:1])
            raise failures.pop()
        put(column, rows, values)

    monkeypatch.setattr(layers._ByRow, "put", failing_put)
    monkeypatch.setattr(upkeep, "_RETRY_SECONDS", PATIENCE)
    with table.mirror(live=True) as mirror:
        fill(table, KEYS, 1)
        assert wait_until(lambda: mirror.error).reason == "OUT_OF_MEMORY"
        for read in (mirror.size, mirror.export, lambda: mirror.find(0)):
            assert reason_of(read) == "STALE"
        mirror.sync()
        assert version_in(mirror) == 1
