"""A client that stalls or vanishes holds no lock, and what it held is given back."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import MIB
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_core.proto.tables_pb2 import FillRequest
from tensortable_core.wire import methods
from tests.server.limits.probes import (
    announcing,
    budget_of,
    calls_in_flight,
    open_call,
    rows_for,
    wait_until_holding,
    wide_table,
)
from tests.support.folders import paths_under
from tests.support.plain import tensor
from tests.support.processes import wait_until
from tests.support.proxy import Proxy

KEYS = np.arange(2000)


def lose_patience(server):
    """For the streams that open from now on."""
    server._service._dispatcher.stall_seconds = 0.3


def stored_files(data_dir):
    return paths_under(data_dir / "resources") if data_dir else []


def first_part(rpc):
    keys, rows = tensor(KEYS), tensor(rows_for(KEYS))
    if rpc == "CreateEmbedding":
        return CreateEmbeddingRequest(destination={"name": "e"}, rows=rows)
    return FillRequest(table={"name": rpc}, keys=keys, values=[rows])


@pytest.mark.parametrize("fate", ["stalls", "vanishes"])
@pytest.mark.parametrize("rpc", ["Assign", "Initialize", "CreateEmbedding"])
def test_an_unfinished_upload_leaves_no_rows_memory_or_files(start, data_dir, rpc, fate):
    server, client = start(data_dir=data_dir)
    table = wide_table(client, "Assign")
    wide_table(client, "Initialize", mutable=False)
    table.insert([5], rows_for([5]))
    kept, files = budget_of(server).kept, stored_files(data_dir)
    if fate == "stalls":
        lose_patience(server)
    with open_call(server.address, rpc, first_part(rpc)) as (call, _):
        if fate == "stalls":
            with pytest.raises(grpc.RpcError, match="the client was silent"):
                list(call)
        else:
            wait_until(
                lambda: budget_of(server).kept > kept + MIB or stored_files(data_dir) != files
            )
            table.insert([5], rows_for([6]))
            assert table.find(5)[0] == 6
    wait_until_holding(server, kept)
    wait_until(lambda: stored_files(data_dir) == files, "the upload's files to go")
    sizes = {each.name: each.size for each in client.list_resources()}
    assert sizes == {"Assign": 1, "Initialize": 0}


def test_a_request_that_stalls_between_its_frames_is_dropped(start):
    server, _ = start()
    lose_patience(server)
    with announcing(server.address, methods.INSERT, 8 * MIB) as (call, _):
        assert list(call) == []
        wait_until_holding(server)


@pytest.mark.parametrize("fate", ["stalls", "vanishes"])
@pytest.mark.parametrize("answer", ["rows", "an encoded map"])
def test_an_answer_that_is_not_taken_counts_and_blocks_no_write(start, own, answer, fate):
    server, client = start("128MiB")
    table, entries = wide_table(client), client.create_map("m")
    table.insert([1], rows_for([1]))
    entries.insert(0, np.zeros(24 * MIB, np.uint8))
    if fate == "stalls":
        lose_patience(server)
    threads, proxy = own(ThreadPoolExecutor(1)), own(Proxy(server.address))
    slow = own(tt.connect(proxy.address))
    proxy.replies.hold(after=MIB)
    threads.submit(
        lambda: (
            slow.open_table("t").find([1] * 40_000)
            if answer == "rows"
            else slow.open_map("m").encode()
        )
    )
    proxy.replies.wait_until_holding()
    if fate == "vanishes":
        assert budget_of(server).in_transit >= 24 * MIB
    table.insert([1], rows_for([2]))
    entries.erase(0)
    client.reset()
    if fate == "vanishes":
        proxy.close()
    wait_until_holding(server)


def test_a_scan_may_pause_while_its_table_is_written_and_deleted(start, own):
    server, client = start("64MiB")
    table, keys = wide_table(client), np.arange(40_000)
    table.insert(keys, rows_for(keys))
    lose_patience(server)
    scan = own(tt.connect(server.address)).open_table("t").scan(batch_rows=1000)
    seen = [next(scan)[0]]
    # This one's end shows that the scan has been still for longer than a stall may last.
    with announcing(server.address, methods.INSERT, 100) as (call, _):
        assert list(call) == []
    assert calls_in_flight(server) == 1
    table.insert([0], rows_for([0]))
    table.delete()
    seen += [batch for batch, _ in scan]
    assert np.array_equal(np.sort(np.concatenate(seen)), keys)
    wait_until_holding(server)


def test_a_vanished_client_loses_its_private_resources(start, own):
    server, _ = start(lease_seconds=1)
    proxy = own(Proxy(server.address))
    private = own(tt.connect(proxy.address)).create_embedding(None, rows_for(KEYS))
    proxy.close()
    wait_until_holding(server)
    assert private.name is None
