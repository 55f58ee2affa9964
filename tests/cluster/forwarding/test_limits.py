"""What a forwarded call may hold of a node: time, threads and memory."""

import queue

import grpc
import numpy as np
import pytest

from tensortable._forwarding import reads
from tensortable_core import limits
from tensortable_core.limits import MIB
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest, EmbeddingLookupRequest
from tensortable_core.proto.resource_pb2 import Destination, Ref
from tensortable_core.proto.rows_pb2 import ScanRequest
from tensortable_core.proto.tables_pb2 import FindRequest, InsertRequest
from tests.cluster.nodes.rig import KEYS, is_whole, mutable, records_in
from tests.cluster.nodes.test_metrics import scrape
from tests.support.plain import Stubs, array_of, serialized, tensor
from tests.support.processes import wait_until

FIND = FindRequest(table=Ref(name="counts"), keys=tensor(KEYS))


def forwarding(server):
    return server._service._node.forwarding.in_flight


def is_idle(server):
    return not (server._service._dispatcher.in_flight or server._service._budget.forwarded)


def find_later(stubs, timeout=None):
    call = stubs.channel.unary_unary("/tensortable.v1.Tables/Find")
    return call.future(FIND.SerializeToString(), timeout=timeout)


@pytest.fixture
def stalled(start, stack):
    """A node and stubs of it. The other node, which has a shard of "counts", is down."""
    nodes, client = start(2)
    mutable(client, shards=2)
    nodes.servers[1].stop()
    return nodes.servers[0], stack.enter_context(Stubs(nodes.address)), client


def test_a_shard_that_is_down_is_named_before_the_deadline(stalled, monkeypatch):
    # A busy machine needs longer to reply.
    monkeypatch.setattr("tensortable_server.cluster.forwarding._REPLY_SECONDS", 29.5)
    call = find_later(stalled[1], timeout=2)
    assert call.code() is grpc.StatusCode.UNAVAILABLE
    assert "table 'counts' in container 'default', shard " in call.details()


def test_waiting_calls_are_limited_leave_room_for_shards_and_end_when_cancelled(
    stalled, monkeypatch
):
    server, stubs, client = stalled
    monkeypatch.setattr(limits, "MAX_FORWARDED_CALLS", 40)
    calls = [find_later(stubs) for _ in range(40)]
    wait_until(lambda: forwarding(server) == 40, "the calls to wait")
    assert stubs.refusal("Find", FIND)[:2] == ("UNAVAILABLE", "OVERLOADED")
    # It needs one of the shards' 32 threads.
    assert client.create_embedding("e", np.ones((8, MIB), "uint8")).export().all()
    for call in calls:
        call.cancel()
    wait_until(lambda: is_idle(server), "the calls to end")


def test_a_node_that_stops_ends_its_forwarded_calls(stalled):
    server, stubs, _ = stalled
    call = find_later(stubs)
    wait_until(lambda: forwarding(server), "the call to wait")
    server.stop()
    assert (call.code(), call.details()) == (grpc.StatusCode.UNAVAILABLE, "the node is stopping")


def test_a_cancelled_scan_ends_on_the_shards(nodes, stubs, client, ref):
    client.create_embedding("e", np.ones((96, MIB), "uint8"), shards=3)
    scan = stubs.Scan(ScanRequest(resource=ref("e")))
    next(scan)
    scan.cancel()
    wait_until(lambda: all(map(is_idle, nodes.servers)), "the scans to end")


def test_a_cancelled_upload_leaves_nothing(nodes, container):
    def held():
        return [it for it in records_in(nodes.url) if it.container == container]

    parts, where = queue.SimpleQueue(), Destination(container=container, name="e", shards=3)
    parts.put(CreateEmbeddingRequest(destination=where, rows=tensor([[1.0]] * 3)))
    with Stubs(nodes.address) as stubs:
        path = "/tensortable.v1.Embeddings/CreateEmbedding"
        call = stubs.channel.stream_unary(path, serialized).future(iter(parts.get, None))
        wait_until(held, "the upload to start")
        call.cancel()
        parts.put(None)
    wait_until(lambda: not held() and all(map(is_idle, nodes.servers)), "the upload to be freed")


def test_an_answer_larger_than_the_memory_limit_streams_in_order(start, stack, monkeypatch):
    monkeypatch.setattr(reads, "ATOMIC_BYTES", 4 * MIB)
    monkeypatch.setattr(reads, "_RUN_BYTES", MIB)
    monkeypatch.setattr("tensortable_server.memory._ESSENTIAL_OVERDRAFT_BYTES", 8 * MIB)
    nodes, client = start(1, memory_limit=8 * MIB)
    client.create_embedding("e", np.arange(4, dtype="uint8").repeat(4096).reshape(4, -1), shards=2)
    ids, stubs = np.arange(4096) % 7 % 4, stack.enter_context(Stubs(nodes.address))
    request = EmbeddingLookupRequest(embedding=Ref(name="e"), ids=tensor(ids.reshape(2, -1)))
    firsts = [array_of(each.rows)[:, 0] for each in stubs.StreamEmbeddingLookup(request)]
    assert np.array_equal(np.concatenate(firsts), ids)


def test_strings_that_outgrow_the_memory_limit_are_refused(start):
    nodes, client = start(1, memory_limit=32 * MIB)
    table = client.create_table("t", key_dtype="int64", value_dtype="bytes", shards=2)
    table.insert([0], [bytes(MIB)])
    request = FindRequest(table=Ref(name="t"), keys=tensor([0] * 2000))
    with Stubs(nodes.address) as stubs:
        assert stubs.refusal("StreamFind", request)[:2] == ("RESOURCE_EXHAUSTED", "MEMORY_LIMIT")
    wait_until(lambda: is_idle(nodes.servers[0]), "its memory to be given back")


def test_a_write_that_fills_the_memory_does_not_shed_its_own_shards_calls(start):
    nodes, client = start(1, memory_limit=16 * MIB)
    row = {"value_dtype": "uint8", "value_shape": 256 * 1024}
    table = client.create_table("t", key_dtype="int64", shards=2, **row)
    keys, rows = np.arange(64) % 4, np.ones((64, 256 * 1024), "uint8")
    with Stubs(nodes.address) as stubs:
        stubs.Insert(InsertRequest(table=Ref(name="t"), keys=tensor(keys), values=[tensor(rows)]))
    assert table.size() == 4


def test_the_metrics_tell_forwarded_calls_from_the_shards_own(start):
    nodes, client = start(1, metrics_listen="127.0.0.1:0")
    assert is_whole(mutable(client))
    with Stubs(nodes.address) as stubs:
        stubs.Find(FIND)
    (server,) = nodes.servers
    counts = scrape(server, "method")
    assert counts["cluster_forwarded_total", "Tables/Find"] == 1
    assert counts["cluster_forwarded_total", "Tables/StreamFind"] == 0
    values = scrape(server)
    assert values["cluster_forwarding", None] == 0
    assert values["resource_keys_asked_total", "counts"] == 2 * len(KEYS)
