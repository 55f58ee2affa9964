"""Reads of all the rows, whose node fails after it has sent some."""

import asyncio
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable._cluster import nodes as known_nodes
from tensortable._cluster import resumption
from tensortable_core.arrays import concatenate
from tensortable_core.kernels.words import take_rows
from tensortable_core.proto.rows_pb2 import ScanRequest
from tensortable_core.spec import Kind
from tensortable_server.calls import download_calls
from tests.cluster.client.samples import addresses_of
from tests.cluster.client.test_failover import are_in_sync
from tests.support.cluster import NodeProcesses, serve_as_a_node
from tests.support.plain import Stubs, array_of
from tests.support.processes import wait_until

IDS = np.arange(300)
WORDS = [f"word {number}" for number in IDS]
MATRIX = IDS.reshape(-1, 2).astype("float32")


def serve_with_uneven_scans(address, options, cluster):
    """Each scan has its own order and parts. It stalls midway if the node has a certain folder."""
    whole, stalled = download_calls.scan_in_parts, Path(options["data_dir"] + "-stalled")

    async def in_parts(resource, scan, *, large):
        parts = [part async for part in whole(resource, scan, large=large)]
        arrays, rng = list(map(concatenate, zip(*parts, strict=True))), np.random.default_rng()
        order = (rng.permutation if resource.spec.kind is Kind.TABLE else np.arange)(len(arrays[0]))
        for number, rows in enumerate(np.array_split(order, rng.integers(5, 12))):
            if number == 3 and stalled.exists():
                (stalled / uuid.uuid4().hex).touch()
                await asyncio.Event().wait()
            yield [take_rows(array, rows) for array in arrays]

    download_calls.scan_in_parts = in_parts
    serve_as_a_node(address, options, cluster)


@pytest.fixture(scope="module")
def nodes(etcd, tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("nodes"), etcd.new_cluster_url()
    with NodeProcesses(url, 3, folder, serve=serve_with_uneven_scans) as running:
        yield running


@pytest.fixture
def stall(nodes, client, monkeypatch):
    """Has a node stall its scans, and be asked first. It gives the folder that lists them."""
    folders, choose = [], known_nodes.Nodes.choose

    def arrange(address):
        def prefer_it(known, replicas):
            own = [it for it in replicas if known.address_of(it) == address]
            return choose(known, [it for it in own if not known.is_suspect(it)] or replicas)

        monkeypatch.setattr(known_nodes.Nodes, "choose", prefer_it)
        (node,) = [each for each in nodes.servers if each.address == address]
        folders.append(Path(f"{node.data_dir}-stalled"))
        folders[-1].mkdir()
        return folders[-1]

    yield arrange
    for folder in folders:
        folder.rename(folder.with_name(uuid.uuid4().hex))


def static_table(client):
    table = client.create_table(
        "s", key_dtype="int64", value_dtype="int64", mutable=False, shards=2, replicas=3
    )
    table.initialize(IDS, IDS)
    return table


def in_order(batches):
    """The keys in the order of their values, which are all there once."""
    keys, values = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(values) == IDS.tolist()
    return keys[values.argsort()].tolist()


def test_a_static_table_is_read_whole_past_a_replica_that_stalls(
    nodes, client, lone, container, stall, tmp_path, monkeypatch
):
    static_table(client)
    monkeypatch.setattr(resumption, "_BYTES_IN_MEMORY", 100)
    stalled = stall(nodes.servers[0].address)

    def saved(table):
        table.save(tmp_path / "s.arrow")
        return [lone.load_table("s", tmp_path / "s.arrow").export()]

    def read(job):
        with tt.connect(nodes.address, container=container) as own:
            return in_order(job(own.open_table("s")))

    jobs = (lambda it: it.scan(7), lambda it: [it.mirror(tmp_path).export()], saved)
    with ThreadPoolExecutor(len(jobs)) as pool:
        assert list(pool.map(read, jobs)) == [IDS.tolist()] * len(jobs)
    assert any(stalled.iterdir())


@pytest.mark.parametrize("trouble", ["freed", "temporary file"])
def test_a_scan_that_cannot_go_on_says_why(nodes, client, stall, monkeypatch, tmp_path, trouble):
    table = static_table(client)
    for node in nodes.servers:
        stall(node.address)
    monkeypatch.setattr(resumption, "_BYTES_IN_MEMORY", 1)
    batches = table.scan(1)
    if trouble == "freed":
        client.reset()
    else:
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(tt.UnavailableError, match=f"table 's'.*cannot go on.*{trouble}"):
        list(batches)


def test_a_scan_does_not_go_on_in_rows_that_replaced_its_own(client, down, stall):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64", replicas=3)
    table.insert(IDS, IDS)
    wait_until(lambda: are_in_sync(client))
    ((primary,),) = addresses_of(client, table)
    stall(primary)
    next(batches := table.scan(1))
    table.assign(IDS, -IDS)
    with down(primary, "kill"), pytest.raises(tt.UnavailableError, match="have been replaced"):
        list(batches)


@pytest.mark.long
def test_a_reader_may_pause_for_longer_than_the_timeout(client):
    batches = static_table(client).scan(1, timeout=1.5)
    first = next(batches)
    time.sleep(1.5)
    assert in_order([first, *batches]) == IDS.tolist()


@pytest.mark.parametrize("fault", ["kill", pytest.param("pause", marks=pytest.mark.long)])
def test_every_read_of_all_the_rows_follows_a_failover(
    nodes, client, lone, container, down, stall, tmp_path, fault
):
    table = client.create_table("t", key_dtype="str", value_dtype="int64", shards=3, replicas=3)
    table.insert(WORDS, IDS)
    matrix = client.create_embedding("e", MATRIX, mutable=True, shards=3, replicas=3)
    wait_until(lambda: are_in_sync(client))
    primaries = [{address for (address,) in addresses_of(client, it)} for it in (table, matrix)]
    stalled = stall(victim := min(primaries[0] & primaries[1]))
    survivor = next(each.address for each in nodes.servers if each.address != victim)
    os.mkfifo(pipe := tmp_path / "pipe.csv")

    def save():
        table.save(tmp_path / "t.arrow", state=True)
        return in_order([lone.load_table("t", tmp_path / "t.arrow").export()]) == WORDS

    def scan_through_a_node():
        with Stubs(survivor) as stubs:
            parts = stubs.Scan(ScanRequest(resource={"container": container, "name": "e"}))
            return np.array_equal(np.concatenate([array_of(it.values[0]) for it in parts]), MATRIX)

    def save_to_a_pipe():
        with pytest.raises(tt.UnavailableError, match="a pipe or a device cannot start again"):
            table.save(pipe)
        return True

    jobs = (
        lambda: in_order(table.scan(7)) == WORDS,
        lambda: in_order([table.export()]) == WORDS,
        lambda: np.array_equal(matrix.export(), MATRIX),
        save,
        scan_through_a_node,
        save_to_a_pipe,
    )
    with ThreadPoolExecutor(len(jobs) + 1) as pool:
        pool.submit(pipe.read_bytes)
        running = [pool.submit(job) for job in jobs]
        wait_until(lambda: len([*stalled.iterdir()]) >= len(jobs), "the scans to stall")
        with down(victim, fault):
            assert [each.result() for each in running] == [True] * len(jobs)
