"""Stock stubs and ordinary protobuf objects can do everything."""

import numpy as np
import pytest
from google.protobuf.message_factory import GetMessageClass

from tensortable_core.limits import MAX_GRPC_MESSAGE_BYTES, MIB
from tensortable_core.proto.catalog_pb2 import CreateRequest
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest, EmbeddingLookupRequest
from tensortable_core.proto.leases_pb2 import GrantRequest
from tensortable_core.proto.loads_pb2 import CommitLoadRequest, OpenLoadRequest
from tensortable_core.proto.resource_pb2 import Destination, Field, Pin, Ref, Spec
from tensortable_core.proto.rows_pb2 import PoolRequest, ScanRequest
from tensortable_core.proto.tables_pb2 import (
    ContainsRequest,
    FillRequest,
    FindRequest,
    InsertRequest,
)
from tensortable_core.proto.tensor_maps_pb2 import EntryRequest
from tensortable_server import Server
from tests.support.plain import RPCS, array_of, path_of, streaming_of, tensor

SERVICES_OF_CLUSTERS = ("Cluster", "Replication", "Resharding", "KeptShards")
# An empty request is a good one for these.
UNDEMANDING = {
    "Exchange",
    "Grant",
    "ListContainers",
    "Revoke",
    "AddPins",
    "RemovePins",
    "RunBatch",
    "RunWriteBatch",
}


def test_every_rpc_has_a_route_of_its_streaming_shape():
    with Server() as server:
        routes = server._service._dispatcher.routes.values()
    served = [
        (each.method.path, (each.streams_requests, each.streams_responses)) for each in routes
    ]
    declared = [
        (path_of(rpc), streaming_of(rpc)) for rpc in RPCS.values() if rpc.name != "Exchange"
    ]
    assert sorted(served) == sorted(declared)


def test_find_answers_in_the_shape_of_its_keys(stubs, ref, table):
    request = FindRequest(
        table=ref("t"),
        keys=tensor([[2, 9], [1, 2]]),
        defaults=[tensor(-1, "float32")],
        with_mask=True,
    )
    response = stubs.Find(request)
    assert list(response.values) == [tensor([[20, -1], [10, 20]], "float32")]
    assert response.found == tensor([[True, False], [True, True]])


def test_contains_answers_in_the_shape_of_its_keys(stubs, ref, table):
    response = stubs.Contains(ContainsRequest(table=ref("t"), keys=tensor([[2, 9]])))
    assert response.found == tensor([[True, False]])


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "uint64"])
def test_embedding_lookup_takes_ids_of_any_width(stubs, ref, embedding, dtype):
    request = EmbeddingLookupRequest(embedding=ref("e"), ids=tensor([[2, 0]], dtype))
    assert stubs.EmbeddingLookup(request).rows == tensor([[[4, 5], [0, 1]]], "float32")


def test_pool_combines_bags(stubs, ref, embedding):
    request = PoolRequest(resource=ref("e"), keys=tensor([[0, 2]]), combiner="COMBINER_MEAN")
    assert stubs.Pool(request).rows == tensor([[2, 3]], "float32")


def test_a_record_is_written_in_any_field_order_and_read_in_the_specs(stubs, ref, client):
    fields = [Field(name="city", dtype="DTYPE_STR"), Field(name="age", dtype="DTYPE_INT8")]
    spec = Spec(kind="KIND_TABLE", key_dtype="DTYPE_STR", fields=fields, mutable=True)
    where = Destination(container=ref("r").container, name="r")
    stubs.Create(CreateRequest(destination=where, spec=spec))
    keys, city, age = tensor(["é"], "str"), tensor(["Oslo"], "str"), tensor([7], "int8")
    stubs.Insert(
        InsertRequest(table=ref("r"), keys=keys, values=[age, city], fields=["age", "city"])
    )
    assert list(stubs.Find(FindRequest(table=ref("r"), keys=keys)).values) == [city, age]


def test_a_matrix_uploads_in_parts_and_scans_back_in_order(stubs, ref, container, client):
    matrix = np.random.default_rng(0).random((3000, 256))
    parts = [CreateEmbeddingRequest(rows=tensor(rows)) for rows in np.split(matrix, 3)]
    parts[0].destination.CopyFrom(Destination(container=container, name="big"))
    assert stubs.CreateEmbedding(iter([*parts, CreateEmbeddingRequest(commit=True)])).size == 3000
    responses = list(stubs.Scan(ScanRequest(resource=ref("big"))))
    assert len(responses) > 1
    assert np.array_equal(np.concatenate([array_of(each.values[0]) for each in responses]), matrix)


def test_a_table_is_assigned_in_parts_and_scans_back(stubs, ref, table):
    parts = [
        FillRequest(table=ref("t"), keys=tensor([5]), values=[tensor([50], "float32")]),
        FillRequest(keys=tensor([6]), values=[tensor([60], "float32")], commit=True),
    ]
    stubs.Assign(iter(parts))
    (response,) = stubs.Scan(ScanRequest(resource=ref("t")))
    pairs = zip(array_of(response.keys), array_of(response.values[0]), strict=True)
    assert dict(pairs) == {5: 50, 6: 60}


def test_a_load_is_opened_written_in_parts_and_committed(stubs, container, client):
    pin = Pin(lease=stubs.Grant(GrantRequest()).id, number=1)
    spec = Spec(kind="KIND_TABLE", key_dtype="DTYPE_INT64", fields=[Field(dtype="DTYPE_INT64")])
    held = Destination(container=container, pin=pin)
    load = Ref(
        container=container, uid=stubs.OpenLoad(OpenLoadRequest(destination=held, spec=spec)).uid
    )
    for part in (1, 2, 3):
        rows = {"keys": tensor([part]), "values": [tensor([10 * part])]}
        stubs.WritePart(iter([FillRequest(table=load, part=part, commit=True, **rows)]))
    named = Destination(container=container, name="t")
    commit = CommitLoadRequest(load=load, destination=named, parts=[3, 1])
    assert stubs.CommitLoad(commit).size == 2
    assert client.open_table("t").find([1, 2, 3], -1).tolist() == [10, -1, 30]
    assert stubs.refusal("CommitLoad", commit).code == "NOT_FOUND"


def test_a_uid_alone_reaches_a_resource_of_its_container(stubs, container, table):
    request = FindRequest(table=Ref(container=container, uid=table.info().uid), keys=tensor(1))
    assert array_of(stubs.Find(request).values[0]) == 10
    request.table.container = "elsewhere"
    assert stubs.refusal("Find", request)[:2] == ("NOT_FOUND", "RESOURCE_NOT_FOUND")


@pytest.mark.parametrize("condition", [{"uid": "other"}, {"spec_id": 2}])
def test_a_condition_beside_a_name_must_hold(stubs, ref, table, condition):
    request = FindRequest(table=ref("t", **condition), keys=tensor(1))
    assert stubs.refusal("Find", request)[:2] == ("FAILED_PRECONDITION", "NAME_MOVED")


def test_an_answer_too_large_for_one_message_comes_from_the_streaming_call(stubs, ref, client):
    client.create_embedding("wide", np.ones((1, MIB), np.uint8))
    request = EmbeddingLookupRequest(embedding=ref("wide"), ids=tensor([0] * 65))
    refusal = stubs.refusal("EmbeddingLookup", request)
    assert refusal[:2] == ("RESOURCE_EXHAUSTED", "ANSWER_TOO_LARGE")
    assert "StreamEmbeddingLookup" in refusal.message
    assert sum(part.rows.shape[0] for part in stubs.StreamEmbeddingLookup(request)) == 65


def test_a_value_too_large_for_grpc_is_refused_with_a_reason(stubs, ref, client):
    client.create_map("m").insert(1, np.zeros(MAX_GRPC_MESSAGE_BYTES, np.uint8))
    refusal = stubs.refusal("LookupEntry", EntryRequest(map=ref("m"), key=tensor(1)))
    assert refusal[:2] == ("RESOURCE_EXHAUSTED", "ANSWER_TOO_LARGE")
    assert "Tunnel" in refusal.message


@pytest.mark.parametrize("name", sorted(set(RPCS) - {"Exchange"}))
def test_every_rpc_refuses_bytes_that_do_not_parse(stubs, name):
    assert stubs.refusal(name, b"\x0a\x7f")[:2] == ("INVALID_ARGUMENT", "BAD_MESSAGE")


@pytest.mark.parametrize("name", sorted(set(RPCS) - UNDEMANDING))
def test_every_rpc_refuses_a_request_for_nothing_with_a_reason(stubs, name):
    request = GetMessageClass(RPCS[name].input_type)()
    if hasattr(request, "container"):
        request.container = "not a container"
    refusal = stubs.refusal(name, request)
    if RPCS[name].containing_service.name in SERVICES_OF_CLUSTERS and name != "Transfer":
        assert refusal[:2] == ("FAILED_PRECONDITION", "NOT_A_CLUSTER")
        return
    assert refusal.code in ("INVALID_ARGUMENT", "NOT_FOUND")
    assert refusal.reason in ("BAD_NAME", "BAD_MESSAGE", "UNKNOWN_LEASE")


def test_a_stream_that_fails_after_some_responses_still_gives_its_reason(stubs, ref, client):
    wide = client.create_table(
        "wide", key_dtype="int64", value_dtype="uint8", value_shape=MIB, mutable=False
    )
    wide.initialize([1], np.ones((1, MIB), np.uint8))
    request = FindRequest(table=ref("wide"), keys=tensor([1, 1, 1, 9]))
    assert array_of(next(stubs.StreamFind(request)).values[0]).all()
    assert stubs.refusal("StreamFind", request)[:2] == ("NOT_FOUND", "KEY_NOT_FOUND")


def test_a_very_long_message_does_not_change_the_status(stubs, container, client):
    client.create_table("r", key_dtype="int64", value_dtype={f"é{i}": "int8" for i in range(2000)})
    spec = Spec(kind="KIND_MAP", mutable=True)
    request = CreateRequest(destination=Destination(container=container, name="r"), spec=spec)
    assert stubs.refusal("Create", request)[:2] == ("INVALID_ARGUMENT", "SPEC_MISMATCH")
