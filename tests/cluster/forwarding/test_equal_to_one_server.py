"""The same plain requests go to a lone server and, through a balancer, to three shards."""

import re
import sys
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf.message_factory import GetMessageClass

import tensortable as tt
from tensortable_core import proto
from tensortable_core.proto.resource_pb2 import Description, Ref
from tests.support.plain import RPCS, Stubs, array_of, streaming_of, tensor

CONTAINER = "plain-calls"
KEYS, GRID = np.arange(12), np.arange(12).reshape(3, 4)
ROWS = np.arange(24, dtype="float32").reshape(12, 2)
T, R, E, S, Q, V, M, NEW = ({"container": CONTAINER, "name": name} for name in "tresqvmn")
KEYS_2, ROWS_2 = tensor(GRID), tensor(ROWS.reshape(3, 4, 2))
FLAT = {"keys": tensor(KEYS), "values": [tensor(ROWS)]}
NAN = tensor(np.where(ROWS == 9, np.nan, ROWS))
WORDS, ZERO = tensor([["hello", "?"], ["world", "hello"]], "str"), tensor(0, "float32")
SPEC = {
    "kind": "KIND_TABLE",
    "key_dtype": "DTYPE_INT64",
    "fields": [{"dtype": "DTYPE_FLOAT32", "shape": [2]}],
}
FIND, GRADIENTS = {"table": T, "keys": KEYS_2}, {"resource": T, "keys": KEYS_2, "gradients": ROWS_2}
IDS, OF_IDS = {"find": {"table": V, "keys": WORDS, "oov_buckets": 5}}, {"keys_from": {"step": 0}}
COMMIT, TO_NEW = {"commit": True}, {"destination": NEW, "spec": SPEC}

READS = {
    "per-key defaults": ("Find", {**FIND, "keys": tensor(GRID * 2), "defaults": [ROWS_2]}),
    "mask": ("StreamFind", {**FIND, "keys": tensor(GRID * 2), "defaults": [ZERO], "with_mask": 1}),
    "missing key": ("Find", {**FIND, "keys": tensor(GRID * 2)}),
    "one key": ("Find", {**FIND, "keys": tensor(3)}),
    "no keys": ("Find", {**FIND, "keys": tensor(np.zeros((2, 0), "int64"))}),
    "buckets": ("Find", {"table": V, "keys": WORDS, "oov_buckets": 5}),
    "record": ("Find", {"table": R, "keys": KEYS_2}),
    "selected": ("Find", {"table": R, "keys": KEYS_2, "selected": ["name"]}),
    "contains": ("StreamContains", {"table": V, "keys": WORDS}),
    "clipped": ("EmbeddingLookup", {"embedding": E, "ids": KEYS_2, "max_norm": 3}),
    "dequantised": ("EmbeddingLookup", {"embedding": Q, "ids": KEYS_2}),
    "quantised": ("EmbeddingLookup", {"embedding": Q, "ids": KEYS_2, "accepts_quantized": True}),
    "bags": ("Pool", {"resource": T, "keys": tensor(KEYS), "offsets": tensor([0, 0, 5, 12])}),
    "too many bags": ("Pool", {"resource": T, "keys": tensor(np.zeros((1 << 30, 0), "int64"))}),
    "search": ("TopK", {"resource": E, "queries": tensor(ROWS[:2]), "k": 3}),
    "search of a map": ("TopK", {"resource": M, "queries": tensor(ROWS[:2]), "k": 3}),
    "scan": ("Scan", {"resource": Q}),
    "not initialised": ("Find", {"table": S, "keys": KEYS_2}),
    "entry": ("LookupEntry", {"map": M, "key": tensor(1)}),
    "entries": ("ListEntries", {"map": M, "with_values": True}),
    "entry of a table": ("LookupEntry", {"map": T, "key": tensor(1)}),
    "batch": (
        "RunBatch",
        {"steps": [{"find": FIND}, {"pool": {"resource": E, "keys": KEYS_2}}, {"find": FIND}]},
    ),
    "chain": ("RunBatch", {"steps": [IDS, {"lookup": {"embedding": E}, **OF_IDS}]}),
    "chain to a pool": ("RunBatch", {"steps": [IDS, {"pool": {"resource": T}, **OF_IDS}]}),
    "chain of floats": ("RunBatch", {"steps": [{"find": FIND}, {"find": {"table": T}, **OF_IDS}]}),
    "empty batch": ("RunBatch", {}),
    "batch of no such name": ("RunBatch", {"steps": [{"find": FIND}, {"find": {"table": NEW}}]}),
    "batch that writes": ("RunBatch", {"steps": [{"apply_gradients": GRADIENTS}]}),
    "instant of a static resource": ("OpenInstant", {"id": b"1", "resources": [Q]}),
}
WRITES = {
    "insert": ("Insert", {"table": T, "keys": tensor(GRID + 6), "values": [ROWS_2]}),
    "some fields": (
        "Insert",
        {"table": R, "keys": KEYS_2, "values": [KEYS_2], "fields": ["n"], "keep_other_fields": 1},
    ),
    "too few fields": ("Insert", {"table": R, "keys": KEYS_2, "values": [KEYS_2], "fields": ["n"]}),
    "too few rows": ("Insert", {"table": T, **FLAT, "values": [tensor(ROWS[:5])]}),
    "no values": ("Insert", {"table": T, "keys": KEYS_2}),
    "float keys": ("Insert", {"table": T, **FLAT, "keys": tensor(KEYS, "float32")}),
    "static": ("Insert", {"table": S, **FLAT}),
    "remove": ("Remove", {"table": T, "keys": tensor(GRID * 2)}),
    "update": ("Update", {"embedding": E, "ids": tensor(11 - GRID, "uint8"), "rows": ROWS_2}),
    "add": ("Add", {"resource": E, "keys": tensor(GRID // 2), "deltas": ROWS_2}),
    "one bad delta": ("Add", {"resource": T, "keys": tensor(KEYS), "deltas": NAN}),
    "one bad id": ("Add", {"resource": E, "keys": tensor(GRID + 1), "deltas": ROWS_2}),
    "gradients": ("ApplyGradients", GRADIENTS),
    "bad rate": ("ApplyGradients", {**GRADIENTS, "lr": -1}),
    "no optimizer": ("ApplyGradients", {**GRADIENTS, "resource": E}),
    "step": ("RunWriteBatch", {"steps": [{"find": FIND}, {"apply_gradients": GRADIENTS}]}),
    "step only": ("RunWriteBatch", {"steps": [{"apply_gradients": GRADIENTS}]}),
    "step and reads": (
        "RunWriteBatch",
        {"steps": [{"apply_gradients": GRADIENTS}, {"lookup": {"embedding": Q, "ids": KEYS_2}}]},
    ),
    "no such setting": ("Configure", {"resource": T, "names": ["x"]}),
    "entry": ("InsertEntry", {"map": M, "key": tensor(1), "value": ZERO, "keep_existing": True}),
    "entry in a table": ("InsertEntry", {"map": T, "key": tensor(1), "value": ZERO}),
    "initialise": ("Initialize", {"table": S}, FLAT, COMMIT),
    "upload": ("CreateTable", {**TO_NEW, **FLAT, **COMMIT}),
    "upload with no commit": ("CreateTable", TO_NEW, FLAT),
    "upload of a grid": ("CreateTable", TO_NEW, {"keys": KEYS_2, "values": [ROWS_2]}, COMMIT),
    "upload of few rows": ("CreateTable", TO_NEW, {**FLAT, "values": [tensor(ROWS[:5])]}, COMMIT),
    "upload of a key twice": ("CreateTable", TO_NEW, FLAT, FLAT, COMMIT),
    "upload to a taken name": ("CreateTable", {**TO_NEW, "destination": T}, FLAT, COMMIT),
    "restore": ("Restore", {"resource": E}, {"rows": tensor(-ROWS)}, COMMIT),
    "restore of few rows": ("Restore", {"resource": E}, {"rows": tensor(ROWS[:11] + 1)}, COMMIT),
    "copy": ("Copy", {"resource": T, "destination": NEW}),
    "copy of a table as a map": ("CopyMap", {"map": T, "destination": NEW}),
    "sum of maps": ("AddMaps", {"map": M, "other": M, "destination": NEW}),
}


def stock(client, **spread):
    client.reset()
    floats = {"key_dtype": "int64", "value_dtype": "float32", "value_shape": 2, **spread}
    client.create_table("t", optimizer=tt.Sgd(0.5), **floats).insert(KEYS, ROWS)
    client.create_table("s", mutable=False, **floats)
    fields = {"name": "str", "n": "int64"}
    records = client.create_table("r", key_dtype="int64", value_dtype=fields, **spread)
    records.insert(KEYS, {"name": [f"é{key}" for key in KEYS], "n": -KEYS})
    client.create_embedding("e", ROWS, mutable=True, **spread).copy("q", quantize="int8")
    vocab = client.create_table("v", key_dtype="str", value_dtype="int64", mutable=False, **spread)
    vocab.initialize(["hello", "world"], [1, 0])
    client.create_map("m").insert(1, [2, 3])


@pytest.fixture(scope="module")
def sides(server, nodes, stubs):
    """The stubs and a client of the lone server, and then those of the cluster."""
    with ExitStack() as stack:
        lone, cluster = (
            stack.enter_context(tt.connect(each.address, container=CONTAINER))
            for each in (server, nodes)
        )
        stock(lone)
        stock(cluster, shards=3)
        yield (stack.enter_context(Stubs(server.address)), lone), (stubs, cluster)
        lone.reset()


def outcome(stubs, name, *requests, write_id=None, shards=0):
    """The responses, with a stream's rows joined, or else the code and the reason."""
    requests = [GetMessageClass(RPCS[name].input_type)(**fields) for fields in requests]
    if write_id:
        requests[0].write_id.CopyFrom(write_id)
    if name == "CreateTable":
        requests[0].destination.shards = shards
    try:
        responses = stubs.complete(name, *requests)
    except grpc.RpcError as error:
        return error.code(), dict(error.trailing_metadata())["tensortable-reason"]
    if name == "Scan":
        return np.concatenate([array_of(each.values[0]) for each in responses]).tolist()
    if isinstance(responses[0], Description):
        return responses[0].name, responses[0].size, responses[0].spec_id
    assert len(responses) == 1 or streaming_of(RPCS[name])[1]
    return responses


def contents(client):
    found = {}
    for info in client.list_resources():
        if info.kind == "embedding":
            found[info.name] = client.open_embedding(info.name).export().tolist()
        elif info.kind == "table" and info.name not in "vr" and info.size:
            found[info.name] = client.open_table(info.name).find(np.arange(24), -1).tolist()
        found[info.name, "size"] = info.size
    return found, client.open_table("r").find(KEYS)["n"].tolist()


@pytest.mark.parametrize("case", READS.values(), ids=READS)
def test_a_read_gets_the_same_answer_or_reason(sides, case):
    alone, forwarded = (outcome(stubs, *case) for stubs, _ in sides)
    assert forwarded == alone


@pytest.mark.parametrize("has_id", [False, True])
@pytest.mark.parametrize("case", WRITES.values(), ids=WRITES)
def test_a_write_has_the_same_outcome_however_often_it_is_retried(sides, case, has_id, write_id):
    results = []
    for (stubs, client), shards in zip(sides, (0, 3), strict=True):
        options = {"write_id": write_id if has_id else None, "shards": shards}
        outcomes = [outcome(stubs, *case, **options) for _ in range(3 if has_id else 1)]
        results.append((outcomes, contents(client)))
        outcome(stubs, "Delete", NEW)
    assert results[1] == results[0]


def test_a_name_is_followed_to_a_resource_of_another_kind_or_specification(stubs, client, ref):
    request = GetMessageClass(RPCS["Find"].input_type)(table=ref("t"), keys=tensor([0]))
    for dtype in ("int8", "float64"):
        table = client.create_table(key_dtype="int64", value_dtype=dtype, shards=3)
        table.insert([0], [7])
        client.publish({"t": table}, replace=True)
        # Once through each node, which then remembers the layout.
        assert [stubs.Find(request).values[0] for _ in range(3)] == [tensor([7], dtype)] * 3
    client.create_embedding("t", ROWS, replace=True)
    assert stubs.refusal("Find", request).reason == "WRONG_KIND"


def test_a_pin_reaches_its_resource_without_a_container(stubs, client, ref):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64", shards=3)
    table.insert(KEYS, KEYS)
    pin = {"lease": stubs.Grant(b"").id, "number": 1}
    outcome(stubs, "AddPins", {"resources": [ref("t")], "pins": [pin]})
    table.delete()
    (found,) = outcome(stubs, "Find", {"table": Ref(pin=pin), "keys": KEYS_2})
    assert found.values[0] == KEYS_2
    outcome(stubs, "Revoke", {"lease": pin["lease"]})


def test_an_instant_stays_open_until_its_scans_are_taken(stubs, client, ref):
    matrix = client.create_embedding("e", ROWS, mutable=True, shards=3)
    request = GetMessageClass(RPCS["OpenInstant"].input_type)(id=b"i", resources=[ref("e")])
    stream = stubs.OpenInstant(request)
    assert len(next(stream).origins) == 1
    matrix.update(KEYS, ROWS + 1)
    assert outcome(stubs, "Scan", {"resource": ref("e"), "instant": b"i"}) == ROWS.tolist()
    assert not list(stream)[-1].origins


def test_each_shards_feed_is_read_by_its_number(stubs, client, ref):
    client.create_table("t", key_dtype="int64", value_dtype="int64", shards=3).insert(KEYS, KEYS)
    keys = []
    for number in range(3):
        request = {"resource": ref("t", shard={"number": number})}
        while True:
            (response,) = outcome(stubs, "NextChanges", request)
            if response.contents.HasField("keys"):
                keys += array_of(response.contents.keys).tolist()
            if response.cursor == response.latest:
                break
            request["cursor"] = response.cursor
    assert (sorted(keys), response.shards) == (KEYS.tolist(), 3)


def test_the_sample_of_the_wire_protocol_runs_through_a_balancer(nodes, stubs, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "docs" / "wire-protocol.md").read_text("utf-8")
    (sample,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    # These stand for the generated package. tests/packaging generates it.
    generated = type(sys)("tensortable.v1")
    generated.__dict__.update(vars(proto))
    services = {"TablesStub": lambda _: stubs, "EmbeddingsStub": lambda _: stubs}
    generated.tables_pb2_grpc = generated.embeddings_pb2_grpc = type("Services", (), services)
    monkeypatch.setitem(sys.modules, "tensortable.v1", generated)
    for name in ("resource_pb2", "tensor_pb2"):
        monkeypatch.setitem(sys.modules, f"tensortable.v1.{name}", getattr(proto, name))
    monkeypatch.setenv("TENSORTABLE_ADDRESS", nodes.address)
    with tt.connect(nodes.address) as client:
        vocab = client.create_table("vocab", key_dtype="str", value_dtype="int64", shards=3)
        vocab.insert(["hello", "world"], [1, 0])
        client.create_embedding("words", np.float32([[0.5, 1.5], [2.5, 3.5]]), shards=2, replicas=2)
        exec(sample, {})
    assert capsys.readouterr().out.splitlines() == ["(1, 0)", "[2, 2] (2.5, 3.5, 0.5, 1.5)"]
