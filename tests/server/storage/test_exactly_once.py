"""No update is lost or doubled, whatever happens to connections and to the server."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensortable as tt
from tensortable_core.errors import Reason
from tensortable_server.storage.resource_files import ResourceFiles
from tensortable_server.storage.volume import disk_full
from tests.client.training.tables import floats, rows_of
from tests.server.storage.serving import restart, serving
from tests.support.processes import PATIENCE, ServerProcess, start_function, wait_until
from tests.support.proxy import Proxy


def count_up(address, times):
    with tt.connect(address, timeout=120) as client:
        counter = client.open_table("counter")
        a, b = client.pin(client.open_table("a"), client.open_table("b"))
        for turn in range(times):
            counter.add([0], [1])
            if turn % 4 == 0:
                client.batch().apply_gradients(a, [0], [-1]).apply_gradients(b, [0], [-1]).run()


@pytest.mark.parametrize(
    ("processes", "times", "faults"),
    [(2, 60, 2), pytest.param(8, 1000, 24, marks=[pytest.mark.long, pytest.mark.timeout(900)])],
)
def test_processes_that_add_one_end_at_the_exact_total(data, processes, times, faults):
    total = processes * times
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(ServerProcess(data_dir=data))
        proxy = stack.enter_context(Proxy(server.address))
        client = stack.enter_context(tt.connect(server.address))
        counter = floats(client, "counter", value_dtype="int64")
        stepped = [floats(client, name, optimizer=tt.Sgd(1)) for name in "ab"]
        workers = [start_function(count_up, proxy.address, times) for _ in range(processes)]
        for worker in workers:
            stack.enter_context(worker)
            stack.callback(worker.kill)
        for fault in range(faults):
            least = (fault + 1) * total // (faults + 2)
            wait_until(lambda least=least: counter.find(0, 0) >= least, timeout=4 * PATIENCE)
            # Writes then happen, and their replies are lost.
            proxy.replies.drop()
            time.sleep(0.02 * (fault % 3))
            if fault % 4 == 1:
                server.kill()
                server.start()
            proxy.cut()
        assert [worker.wait(8 * PATIENCE) for worker in workers] == [0] * processes
        assert rows_of(counter) == {0: total}
        assert [(rows_of(t), t.info().steps) for t in stepped] == [({0: total / 4}, total / 4)] * 2


@contextlib.contextmanager
def failing_appends(monkeypatch, table, error):
    """Gives the list of the appends to this table's journal, which have all failed."""
    uid, append, failures = table.info().uid, ResourceFiles.append, []

    def append_or_fail(files, *arguments):
        if files.path.name == uid:
            failures.append(uid)
            raise error(files.path)
        append(files, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ResourceFiles, "append", append_or_fail)
        yield failures


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_batch_that_a_restart_cuts_in_two_is_finished_by_its_retry(data, monkeypatch, is_pinned):
    with serving(data) as (server, client), ThreadPoolExecutor(1) as meanwhile:
        a, b = (floats(client, name, optimizer=tt.Sgd(1)) for name in "ab")
        first, second = client.pin(a, b) if is_pinned else (a, b)
        batch = client.batch().apply_gradients(first, [0], [1]).apply_gradients(second, [0], [1])
        with failing_appends(monkeypatch, b, lambda _: tt.UnavailableError("down")) as failures:
            running = meanwhile.submit(batch.run)
            wait_until(lambda: failures)
            restart(server)
            assert (rows_of(a), rows_of(b)) == ({0: -1}, {})
        assert running.result() == [None, None]
        assert rows_of(a) == rows_of(b) == {0: -1}


def test_a_batch_that_fills_the_disk_says_whether_it_wrote_anything(data, monkeypatch):
    def no_room(path):
        return disk_full(path, "no room")

    with serving(data) as (_, client):
        a, b = (floats(client, name, optimizer=tt.Sgd(1)) for name in "ab")
        batch = client.batch().apply_gradients(a, [0], [1]).apply_gradients(b, [0], [1])
        for full, reason in (([a, b], Reason.DISK_FULL), ([b], Reason.PARTIAL_WRITE)):
            with contextlib.ExitStack() as stack:
                for table in full:
                    stack.enter_context(failing_appends(monkeypatch, table, no_room))
                with pytest.raises(tt.ResourceExhaustedError) as caught:
                    batch.run()
            assert caught.value.reason == reason
        assert (rows_of(a), rows_of(b)) == ({0: -1}, {})
