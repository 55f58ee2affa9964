"""A write id holds through any node."""

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.proto.catalog_pb2 import DeleteRequest
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_core.proto.leases_pb2 import GrantRequest
from tensortable_core.proto.loads_pb2 import CommitLoadRequest, OpenLoadRequest
from tensortable_core.proto.resource_pb2 import Destination, Field, Pin, Ref, Spec, WriteId
from tensortable_core.proto.rows_pb2 import (
    AddRequest,
    ApplyGradientsRequest,
    CopyRequest,
    RestoreRequest,
)
from tensortable_core.proto.tables_pb2 import FillRequest
from tests.cluster.nodes.rig import records_in
from tests.support.cluster import NodeProcesses
from tests.support.plain import Stubs, tensor
from tests.support.processes import wait_until

KEYS = np.arange(30)
ONES = np.ones(30, "float32")


def counter(client, name="t"):
    options = {"initializer": tt.Zeros(), "optimizer": tt.Sgd(1), "shards": 3}
    return client.create_table(name, key_dtype="int64", value_dtype="float32", **options)


def add(ref, write_id, keys=KEYS):
    deltas = tensor(ONES[: len(keys)])
    return AddRequest(write_id=write_id, resource=ref, keys=tensor(keys), deltas=deltas)


def later(write_id):
    return WriteId(writer=write_id.writer, sequence=write_id.sequence + 1)


def count_in(nodes, container):
    return sum(each.container == container and not each.is_freed for each in records_in(nodes.url))


@pytest.mark.parametrize("name", ["Add", "ApplyGradients"])
def test_a_retry_finishes_a_write_whose_node_died_midway(url, tmp_path, stack, write_id, name):
    nodes = stack.enter_context(NodeProcesses(url, 3, tmp_path))
    first, slow, other = nodes.servers
    client = stack.enter_context(tt.connect(other.address))
    table, request = counter(client), add(Ref(name="t"), write_id)
    if name == "ApplyGradients":
        request = ApplyGradientsRequest(
            write_id=write_id, resource=Ref(name="t"), keys=tensor(KEYS), gradients=tensor(-ONES)
        )
    slow.kill()
    with Stubs(first.address) as stubs:
        call = stubs.channel.unary_unary(
            f"/tensortable.v1.Rows/{name}", type(request).SerializeToString
        ).future(request)
        wait_until(lambda: client.list_resources()[0].size, "a part")
        first.kill()
        assert call.exception()
    first.start()
    slow.start()
    assert 0 < table.size() < len(KEYS)
    for node in (other, slow, first):
        with Stubs(node.address) as stubs:
            stubs.complete(name, request)
    assert table.find(KEYS).tolist() == ONES.tolist()


@pytest.mark.parametrize("is_freed", [False, True])
def test_a_retry_does_not_reach_the_names_next_resource(stubs, client, ref, write_id, is_freed):
    old, new = counter(client), counter(client, "new")
    if not is_freed:
        client.publish({"old": old})
    stubs.Add(add(ref("t"), write_id))
    client.publish({"t": new}, replace=True)
    for _ in range(3):
        stubs.Add(add(ref("t"), write_id))
    assert new.size() == 0
    assert is_freed or client.open_table("old").find(KEYS).tolist() == ONES.tolist()
    stubs.Add(add(ref("t"), later(write_id)))
    assert new.size() == len(KEYS)


@pytest.mark.parametrize("successor", ["Add", "Delete", "Copy"])
def test_a_write_is_superseded_by_one_that_reached_none_of_its_shards(
    stubs, client, container, ref, write_id, successor
):
    table, _ = counter(client), counter(client, "other")
    where = {"container": container, "name": "copy"}
    requests = {
        "Add": add(ref("other"), None, KEYS[:1]),
        "Delete": DeleteRequest(container=container, name="other"),
        "Copy": CopyRequest(resource=ref("other"), destination=where, mutable=True),
    }
    requests[successor].write_id.CopyFrom(later(write_id))
    stubs.complete(successor, requests[successor])
    for _ in range(3):
        assert stubs.refusal("Add", add(ref("t"), write_id)).reason == "SUPERSEDED"
    assert table.size() == 0


def test_a_refused_write_stays_refused(stubs, client, ref, write_id):
    first = stubs.refusal("Add", add(ref("t"), write_id))
    table = counter(client)
    assert stubs.refusal("Add", add(ref("t"), write_id)) == first
    assert table.size() == 0


@pytest.mark.parametrize("is_private", [False, True])
def test_a_retried_copy_is_made_once(nodes, stubs, client, container, ref, write_id, is_private):
    source, lease = counter(client), stubs.Grant(GrantRequest()).id
    where = {"pin": Pin(lease=lease, number=1)} if is_private else {"name": "copy"}
    destination = Destination(container=container, **where)
    request = CopyRequest(
        write_id=write_id, resource=ref("t"), destination=destination, mutable=True
    )
    first = stubs.Copy(request)
    assert stubs.Copy(request) == first
    source.delete()
    assert stubs.Copy(request) == first
    wait_until(lambda: count_in(nodes, container) == 1, "the other attempts to be freed")


def test_concurrent_attempts_at_an_upload_make_one_resource(
    nodes, stubs, client, container, write_id, background
):
    where = Destination(container=container, name="e", shards=3)
    request = CreateEmbeddingRequest(
        write_id=write_id, destination=where, mutable=True, rows=tensor(ONES[:, None]), commit=True
    )
    calls = [background(stubs.complete, "CreateEmbedding", request) for _ in range(4)]
    assert {call.result()[0].uid for call in calls} == {client.open_embedding("e").info().uid}
    wait_until(lambda: count_in(nodes, container) == 1, "the other attempts to be freed")


def test_a_retried_restore_does_not_undo_later_writes(stubs, client, ref, write_id):
    matrix = client.create_embedding("e", np.zeros((30, 1), "float32"), mutable=True, shards=3)
    parts = [
        RestoreRequest(write_id=write_id, resource=ref("e")),
        *[RestoreRequest(rows=tensor(ONES[:1, None]))] * 30,
        RestoreRequest(commit=True),
    ]
    stubs.complete("Restore", *parts)
    matrix.add(KEYS, ONES[:, None])
    stubs.complete("Restore", *parts)
    assert matrix.export().tolist() == [[2]] * 30


def test_each_call_of_a_load_may_be_retried(nodes, stubs, client, container, write_id):
    spec = Spec(kind="KIND_TABLE", key_dtype="DTYPE_INT64", fields=[Field(dtype="DTYPE_FLOAT32")])
    pin = Pin(lease=stubs.Grant(GrantRequest()).id, number=1)
    held = Destination(container=container, pin=pin, shards=3)
    opening = OpenLoadRequest(write_id=write_id, destination=held, spec=spec)
    (uid,) = {stubs.OpenLoad(opening).uid for _ in range(2)}
    load = Ref(container=container, pin=pin)
    part = FillRequest(table=load, part=1, keys=tensor(KEYS), values=[tensor(ONES)], commit=True)
    for _ in range(2):
        stubs.complete("WritePart", part)
    named = Destination(container=container, name="t")
    commit = CommitLoadRequest(write_id=later(write_id), load=load, destination=named, parts=[1])
    assert [(it.uid, it.size) for it in map(stubs.CommitLoad, [commit] * 2)] == [(uid, 30)] * 2
    wait_until(lambda: count_in(nodes, container) == 1, "the second load to be freed")
