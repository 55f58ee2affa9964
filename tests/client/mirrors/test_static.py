"""Local copies of static resources."""

import errno
import fcntl
import json
import os
import pickle
import shutil
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensortable as tt
from tensortable._mirrors import files
from tensortable_server import Server
from tensortable_server.calls import instant_calls
from tests.support.processes import PATIENCE, start_function, wait_until

MATRIX = np.arange(400_000, dtype=np.float32).reshape(-1, 4)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORTABLE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def scans(monkeypatch):
    """One entry for each download that the server begins."""
    begun, scanning = [], instant_calls.scanning

    def counted(*given, **named):
        begun.append(1)
        return scanning(*given, **named)

    monkeypatch.setattr(instant_calls, "scanning", counted)
    return begun


@pytest.fixture
def embedding(client):
    return client.create_embedding("e", MATRIX)


def static_table(client, keys, values, **spec):
    table = client.create_table(mutable=False, **spec)
    table.initialize(keys, values)
    return table


def assert_same(mirrored, served):
    for mine, theirs in (
        zip(mirrored, served, strict=True) if type(served) is tuple else [(mirrored, served)]
    ):
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        assert_array_equal(mine, theirs)
        assert mine.flags.writeable and mine.flags.c_contiguous  # noqa: PT018


TABLES = {
    "vectors": (
        [7, -1, 0],
        np.eye(3),
        9,
        {"key_dtype": "int64", "value_dtype": "float32", "value_shape": 3},
    ),
    "ids": (
        ["oak", "", "é" * 9],
        [0, 1, 2],
        tt.OovBuckets(5),
        {"key_dtype": "str", "value_dtype": "int64"},
    ),
    "text": ([1, 2, 3], ["a", "", "c" * 30], "?", {"key_dtype": "int32", "value_dtype": "str"}),
    "records": (
        [b"\0", b"\xff", b"z"],
        {"n": [1, 2, 3], "s": ["x", "y", "z"]},
        {"n": -1},
        {"key_dtype": "bytes", "value_dtype": {"n": "int8", "s": "str"}},
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_s_mirror_answers_as_the_table_does(client, name):
    keys, values, default, spec = TABLES[name]
    table = static_table(client, keys, values, **spec)
    mirror, absent = table.mirror(), keys[0] * 5
    for asked in (keys[1], [], [[keys[2], absent], [keys[0], keys[2]]], [absent, *keys] * 500):
        assert_same(mirror.find(asked, default), table.find(asked, default))
        assert_same(mirror.find_with_mask(asked, default), table.find_with_mask(asked, default))
        assert_same(mirror.contains(asked), table.contains(asked))
    assert_same(mirror.export(), table.export())
    for mine, theirs in zip(mirror.scan(2), table.scan(2), strict=True):
        assert_same(mine, theirs)
    assert (mirror.size(), mirror.info().uid) == (3, table.info().uid)
    with pytest.raises(tt.NotFoundError, match="missing"):
        mirror.find([absent])


def test_an_embedding_s_mirror_answers_as_the_embedding_does(embedding):
    mirror = embedding.mirror()
    for ids in (5, [], [[9, 99_999], [0, 9]]):
        assert_same(mirror.lookup(ids, max_norm=30), embedding.lookup(ids, max_norm=30))
    bags = {"combiner": "sqrtn", "weights": [1, 2, 3.5], "padding_id": -1}
    assert_same(
        mirror.pool([1, -1, 8], [0, 0, 3], **bags), embedding.pool([1, -1, 8], [0, 0, 3], **bags)
    )
    assert_same(mirror.export(), MATRIX)
    with pytest.raises(tt.InvalidArgumentError, match="100000 at position 0 is out of range"):
        mirror.lookup([100_000])


def test_arrays_of_the_table_s_own_dtype_get_the_same_answers(client):
    keys, values, _, spec = TABLES["vectors"]
    table = static_table(client, keys, values, **spec)
    mirror, present, mixed = table.mirror(), np.array([0, 9, 7, 9, -1])[::2], np.array([5, -1])
    for asked, default in ((present, None), (mixed, 0), (mixed, -1), (mixed[:0], 0)):
        assert_same(mirror.find(asked, default), table.find(asked, default))
    with pytest.raises(tt.NotFoundError, match="key 5 at position 0"):
        mirror.find(mixed)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_an_empty_matrix_can_be_mirrored(client, shape):
    assert client.create_embedding(None, np.zeros(shape)).mirror().export().shape == shape


def test_reads_need_no_server():
    with Server() as server, tt.connect(server.address) as client:
        mirror = client.create_embedding("e", MATRIX).mirror()
    assert_array_equal(pickle.loads(pickle.dumps(mirror)).lookup([3]), MATRIX[[3]])
    assert_array_equal(mirror.lookup([3]), MATRIX[[3]])


def test_only_a_filled_static_resource_can_be_mirrored(client):
    for mutable, reason in ((True, "MUTABLE"), (False, "NOT_INITIALIZED")):
        table = client.create_table(key_dtype="int64", value_dtype="int64", mutable=mutable)
        with pytest.raises(tt.FailedPreconditionError) as caught:
            table.mirror()
        assert caught.value.reason == reason


def test_only_refresh_moves_a_mirror(client, embedding):
    mirror = embedding.mirror()
    assert mirror.refresh() is False
    client.create_embedding("e", [[1, 2]], replace=True)
    assert pickle.loads(pickle.dumps(mirror)).size() == mirror.size() == len(MATRIX)
    assert mirror.refresh() is True
    assert mirror.export().tolist() == [[1, 2]]
    embedding.delete()
    with pytest.raises(tt.NotFoundError):
        mirror.refresh()
    assert mirror.lookup(0).tolist() == [1, 2]


def test_a_pinned_handle_mirrors_its_own_version(client, embedding):
    with embedding.pin() as pinned:
        client.create_embedding("e", [[1, 2]], replace=True)
        assert pinned.mirror().size() == len(MATRIX)


def test_it_pickles_small_and_downloads_again_where_there_is_no_copy(
    embedding, scans, monkeypatch, tmp_path
):
    pickled = pickle.dumps(embedding.mirror())
    assert len(pickled) < 1000
    assert_array_equal(pickle.loads(pickled).lookup([7]), MATRIX[[7]])
    assert len(scans) == 1
    monkeypatch.setenv("TENSORTABLE_CACHE_DIR", str(tmp_path / "another host"))
    assert_array_equal(pickle.loads(pickled).lookup([7]), MATRIX[[7]])
    assert len(scans) == 2


def mirror_when_told(address, container):
    embedding = tt.connect(address, container=container).open_embedding("e")
    print("ready", flush=True)
    input()
    print(json.dumps(embedding.mirror().lookup(-1 % len(MATRIX)).tolist()))


def test_eight_processes_asking_at_once_download_once(server, container, embedding, scans):
    workers = [start_function(mirror_when_told, server.address, container) for _ in range(8)]
    try:
        assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 8
        for worker in workers:
            print(file=worker.stdin, flush=True)
        rows = [json.loads(worker.communicate(timeout=PATIENCE)[0]) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert rows == [MATRIX[-1].tolist()] * 8
    assert len(scans) == 1


def die_while_downloading(address, container):
    files.CopyWriter.commit = lambda writer: os._exit(9)
    tt.connect(address, container=container).open_embedding("e").mirror()


def test_a_download_whose_process_died_is_never_used(server, container, embedding, scans, cache):
    with start_function(die_while_downloading, server.address, container) as worker:
        assert worker.wait(PATIENCE) == 9
    assert list(cache.glob("*/*.array"))
    assert_array_equal(embedding.mirror().export(), MATRIX)
    assert len(scans) == 2


def test_a_download_damaged_on_its_way_is_refused_and_leaves_nothing(embedding, monkeypatch, cache):
    monkeypatch.setattr("tensortable._transport.scans.scan_checksum", lambda arrays: 1)
    with pytest.raises(tt.DataLossError, match="damaged on its way"):
        embedding.mirror()
    assert not list(cache.iterdir())


@pytest.mark.parametrize("name", ["0.array", "record-1.json"])
@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_a_damaged_copy_is_downloaded_again(embedding, cache, name, harm):
    embedding.mirror().close()
    (path,) = cache.glob(f"*/{name}")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()
    if harm != "remove":
        path.write_bytes(data if harm == "flip" else data[:40])
    assert_array_equal(embedding.mirror().export(), MATRIX)


def test_old_copies_go_once_nobody_uses_them(client, embedding, cache):
    def copies():
        return {folder.name for folder in cache.iterdir()}

    first, second = embedding.mirror(), embedding.mirror()
    other = client.create_embedding("other", [[0]])
    other.mirror().close()
    old_uid, other_uid = first.info().uid, other.info().uid
    new_uid = client.create_embedding("e", [[1]], replace=True).info().uid
    first.refresh()
    assert copies() == {old_uid, new_uid, other_uid}
    second.refresh()
    assert copies() == {new_uid, other_uid}
    os.utime(cache / other_uid / "origin", (0, time.time() - 8 * 24 * 3600))
    stranger = cache / ("0" * 32)
    stranger.mkdir()
    (stranger / "notes").touch()
    embedding.mirror()
    assert copies() == {new_uid, stranger.name}


def test_a_closed_mirror_and_an_unusable_cache_say_so(embedding, tmp_path):
    with embedding.mirror(tmp_path / "given") as mirror:
        assert list((tmp_path / "given").iterdir())
    with pytest.raises(tt.NotFoundError, match="closed"):
        mirror.lookup([0])
    (tmp_path / "file").touch()
    with pytest.raises(tt.FailedPreconditionError, match=r"cannot keep a mirror in .*file"):
        embedding.mirror(tmp_path / "file")


@pytest.mark.parametrize("given", ["", "a\0b", "~no-such-user/cache", 7])
def test_a_cache_dir_that_is_no_path_is_refused(embedding, given):
    with pytest.raises(tt.InvalidArgumentError, match="cache_dir"):
        embedding.mirror(given)


def test_a_pickled_mirror_outlives_its_parent_s_refresh(client, embedding):
    mirror = embedding.mirror()
    pickled = pickle.dumps(mirror)
    client.create_embedding("e", [[1]], replace=True)
    assert mirror.refresh()
    assert_array_equal(pickle.loads(pickled).lookup([3]), MATRIX[[3]])


@pytest.fixture
def hold_download(cache):
    """Takes the download lock of a uid, as a process that is stuck would."""

    def hold(uid):
        (cache / uid).mkdir(parents=True)
        lock = (cache / uid / "downloading.lock").open("a")
        fcntl.flock(lock, fcntl.LOCK_EX)
        return lock

    return hold


def test_waiting_for_a_stuck_download_times_out(embedding, hold_download):
    with (
        hold_download(embedding.info().uid),
        pytest.raises(tt.DeadlineExceededError, match="another"),
    ):
        embedding.mirror(timeout=1)


def test_a_slow_refresh_never_moves_a_mirror_back(client, embedding, hold_download, cache):
    mirror = embedding.mirror()
    with (
        ThreadPoolExecutor() as pool,
        client.create_embedding("e", [[2]], replace=True).pin() as second,
    ):
        with hold_download(second.info().uid):
            slow = pool.submit(mirror.refresh)
            wait_until((cache / second.info().uid / "in-use.lock").exists)
            client.create_embedding("e", [[3]], replace=True)
            later = pool.submit(mirror.refresh)
            wait([later], timeout=0.3)
        assert (slow.result(), later.result()) == (True, True)
    assert mirror.export().tolist() == [[3]]


def test_two_servers_that_filled_one_table_differently_share_no_copy(tmp_path):
    with Server(data_dir=tmp_path / "0") as server, tt.connect(server.address) as client:
        client.create_table("t", key_dtype="str", value_dtype="int64", mutable=False)
    shutil.copytree(tmp_path / "0", tmp_path / "1")
    for number in (0, 1):
        with (
            Server(data_dir=tmp_path / str(number)) as server,
            tt.connect(server.address) as client,
        ):
            table = client.open_table("t")
            table.initialize(["a"], [number])
            assert table.mirror().find("a") == number


def test_a_refresh_waits_for_another_only_until_its_timeout(
    client, embedding, hold_download, cache
):
    mirror = embedding.mirror()
    uid = client.create_embedding("e", [[2]], replace=True).info().uid
    with ThreadPoolExecutor() as pool, hold_download(uid):
        slow = pool.submit(mirror.refresh)
        wait_until((cache / uid / "in-use.lock").exists)
        with pytest.raises(tt.DeadlineExceededError, match="another refresh"):
            mirror.refresh(timeout=0.1)
    assert slow.result()


def test_a_cache_is_private(embedding, cache):
    cache.mkdir(0o700, exist_ok=True)
    (cache / embedding.info().uid).mkdir(0o755)
    pickle.dumps(embedding.mirror())
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in (cache, *cache.rglob("*"))}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_a_full_cache_clears_what_is_not_in_use_or_names_the_disk(client, cache, monkeypatch):
    flush = files._ArrayFile._flush

    def flush_to_a_disk_for_two(file, **options):
        flush(file, **options)
        if sum(path.stat().st_size for path in cache.glob("*/*")) > 2.5 * MATRIX.nbytes:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files._ArrayFile, "_flush", flush_to_a_disk_for_two)
    a, b, c = (client.create_embedding(name, MATRIX) for name in "abc")
    with a.mirror() as kept:
        with b.mirror(), pytest.raises(tt.ResourceExhaustedError, match="client's disk") as caught:
            c.mirror()
        assert caught.value.reason == "DISK_FULL"
        assert_array_equal(c.mirror().export(), kept.export())
    assert {folder.name for folder in cache.iterdir()} == {a.info().uid, c.info().uid}
