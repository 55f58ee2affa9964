"""What an open load holds on a server, and that nothing of it is left however it ends."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensortable as tt
from tensortable._operations import loads
from tensortable_core import limits
from tensortable_core.limits import MIB
from tensortable_server import Server
from tests.server.limits.probes import budget_of, calls_in_flight, wait_until_holding
from tests.support.folders import paths_under
from tests.support.processes import PATIENCE, ServerProcess, wait_until
from tests.support.proxy import Proxy
from tests.support.tokens import Guarded

pa = pytest.importorskip("pyarrow")

ROWS_PER_MIB = 1024


def mebibyte(number, count=1):
    keys = np.arange(number * ROWS_PER_MIB, (number + count) * ROWS_PER_MIB)
    vectors = pa.FixedSizeListArray.from_arrays(np.repeat(keys, 256).astype(np.float32), 256)
    return pa.table({"id": keys, "vector": vectors})


SAMPLE = mebibyte(0).slice(0, 1)


def arrays_in(data_dir):
    return [path for path in paths_under(data_dir) if path.suffix == ".array"]


def holds(table, mebibytes):
    keys = np.arange(mebibytes * ROWS_PER_MIB)
    return table.size() == len(keys) and np.array_equal(table.find(keys)[:, -1], keys)


def test_parts_wait_on_disk_so_a_static_table_may_be_larger_than_memory(tmp_path):
    with Server(data_dir=tmp_path, memory_limit="8MiB") as server:
        with tt.connect(server.address) as client:
            load = client.open_load("t", SAMPLE)
            load.write(mebibyte(0, 4))
            load.commit([load.write(mebibyte(number, 4)) for number in range(0, 16, 4)])
            wait_until(lambda: sum(it.stat().st_size for it in arrays_in(tmp_path)) < 18 * MIB)
        server.stop()
        server.start()
        with tt.connect(server.address) as client:
            assert holds(client.open_table("t"), 16)


def test_parts_in_memory_count_against_the_limit_and_make_way_for_their_rows():
    with Server(memory_limit="16MiB") as server, tt.connect(server.address) as client:
        load = client.open_load("t", SAMPLE)
        parts = [load.write(mebibyte(number)) for number in range(10)]
        with pytest.raises(tt.ResourceExhaustedError, match="memory limit"):
            load.write(mebibyte(10, 8))
        table = load.commit(parts)
        assert holds(table, 10)
        table.delete()
        wait_until_holding(server)


@pytest.mark.parametrize("is_durable", [False, True])
def test_a_load_whose_driver_is_lost_leaves_nothing(tmp_path, is_durable):
    with (
        Server(data_dir=tmp_path if is_durable else None, lease_seconds=1) as server,
        Proxy(server.address) as proxy,
        tt.connect(proxy.address) as client,
    ):
        load = client.open_load("t", SAMPLE)
        load.write(mebibyte(0))
        assert arrays_in(tmp_path) if is_durable else budget_of(server).kept > MIB
        proxy.close()
        wait_until_holding(server)
        wait_until(lambda: not arrays_in(tmp_path))


def test_a_crash_ends_a_load_and_the_next_start_removes_its_files(tmp_path):
    with ServerProcess(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        load = client.open_load("t", SAMPLE)
        part = load.write(mebibyte(0))
        server.kill()
        assert arrays_in(tmp_path)
        server.start()
        assert not arrays_in(tmp_path)
        for call, argument in ((load.write, SAMPLE), (load.commit, [part])):
            with pytest.raises(tt.NotFoundError, match="has ended"):
                call(argument)
        assert client.list_resources() == []


def test_a_damaged_part_is_refused(tmp_path):
    with Server(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        load = client.open_load("t", SAMPLE)
        part = load.write(mebibyte(0))
        with arrays_in(tmp_path)[0].open("r+b") as file:
            file.seek(MIB // 2)
            file.write(b"damage")
        with pytest.raises(tt.DataLossError, match="checksum"):
            load.commit([part])
        assert client.list_resources() == []


def test_a_part_that_is_cut_short_and_a_commit_whose_reply_is_lost_count_once(tmp_path):
    with (
        Server(data_dir=tmp_path) as server,
        Proxy(server.address) as proxy,
        tt.connect(proxy.address) as client,
        tt.connect(server.address) as direct,
        ThreadPoolExecutor(1) as pool,
    ):
        load = client.open_load("t", SAMPLE)
        proxy.requests.hold(after=4 * MIB)
        writing = pool.submit(load.write, mebibyte(0, 8))
        wait_until(lambda: arrays_in(tmp_path))
        proxy.cut()
        part = writing.result(PATIENCE)
        wait_until(lambda: len(arrays_in(tmp_path)) == 1 and not calls_in_flight(server))
        proxy.replies.drop()
        committing = pool.submit(load.commit, [part])
        wait_until(direct.list_resources)
        proxy.cut()
        assert holds(committing.result(PATIENCE), 8)


def test_a_part_that_is_sent_again_under_its_id_is_kept_once(client, monkeypatch):
    load = client.open_load("t", SAMPLE)
    monkeypatch.setattr(loads.secrets, "randbits", lambda bits: 7)
    assert holds(load.commit([load.write(mebibyte(0)), load.write(mebibyte(0))]), 1)


def test_the_number_of_parts_is_limited(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOAD_PARTS", 1)
    load = client.open_load("t", SAMPLE)
    part = load.write(mebibyte(0))
    with pytest.raises(tt.ResourceExhaustedError, match="at most 1 parts"):
        load.write(mebibyte(1))
    assert holds(load.commit([part]), 1)


def test_a_worker_writes_with_its_own_token(tmp_path, monkeypatch):
    with Guarded(tmp_path) as guarded:
        secret = guarded.token({"ours": "write"})
        load = guarded.client(secret).open_load("t", SAMPLE)
        pickled = pickle.dumps(load)
        assert secret.encode() not in pickled
        with pytest.raises(tt.UnauthenticatedError):
            pickle.loads(pickled).write(SAMPLE)
        monkeypatch.setenv("TENSORTABLE_TOKEN", guarded.token({"ours": "read", "theirs": "write"}))
        with pytest.raises(tt.PermissionDeniedError):
            pickle.loads(pickled).write(SAMPLE)
        monkeypatch.setenv("TENSORTABLE_TOKEN", guarded.token({"ours": "write"}))
        assert holds(load.commit([pickle.loads(pickled).write(mebibyte(0))]), 1)
