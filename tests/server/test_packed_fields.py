"""Stock stubs can use tables with nulls by the documented layouts, and never get one as a zero."""

import struct

import pytest

from tensortable_core.proto.batches_pb2 import BatchRequest, Step
from tensortable_core.proto.catalog_pb2 import CreateRequest, DescribeRequest
from tensortable_core.proto.resource_pb2 import Destination, Field, Spec
from tensortable_core.proto.rows_pb2 import AddRequest, PoolRequest, ScanRequest
from tensortable_core.proto.tables_pb2 import AddFieldsRequest, FindRequest, InsertRequest
from tensortable_core.proto.tensor_pb2 import DTYPE_PACKED
from tests.support.plain import array_of, tensor

pytest.importorskip("pyarrow")

# A type, a value as Arrow gives it, and its bytes. docs/wire-protocol.md has the same examples.
LAYOUTS = [
    ("int16?", 258, "0201 01"),
    ("int16?", None, "0000 00"),
    ("int8[2]?", [7, None], "0700 03"),
    ("struct<a: int8, b: bool>", {"a": None, "b": True}, "0001 05"),
    ("str?", "hi", "01 6869"),
    ("str?", None, ""),
    ("list<int8>", [7, 8], "01 02000000 0708"),
    ("list<int8>", [7, None], "02 02000000 0100 0700"),
    ("list<str>", ["a", "bc"], "01 02000000 01000000 02000000 616263"),
    ("map<str, int8>", [("a", 7)], "01 01000000 01000000 61 07"),
]


@pytest.fixture
def nulls(client):
    made = client.create_table("t", key_dtype="int64", value_dtype={"n": "int8", "x": "float32?"})
    made.insert([1], {"n": [5], "x": [None]})
    return made


@pytest.mark.parametrize(("kind", "value", "digits"), LAYOUTS)
def test_values_have_the_documented_layout(stubs, ref, client, container, kind, value, digits):
    field = Field(name="x", dtype=DTYPE_PACKED, type=kind)
    spec = Spec(kind="KIND_TABLE", key_dtype="DTYPE_INT64", fields=[field], mutable=True)
    stubs.Create(CreateRequest(destination=Destination(container=container, name="t"), spec=spec))
    data, is_variable = bytes.fromhex(digits), kind.startswith(("str?", "list", "map"))
    packed = tensor([data], "bytes") if is_variable else tensor([list(data)], "uint8")
    stubs.Insert(InsertRequest(table=ref("t"), keys=tensor([1]), fields=["x"], values=[packed]))
    table = client.open_table("t")
    assert table.find_arrow([1])["x"].to_pylist() == [value]
    table.insert([2], {"x": [value]})
    request = FindRequest(table=ref("t"), keys=tensor([2]), accepts_packed=True)
    assert list(stubs.Find(request).values) == [packed]


def test_a_composite_key_has_the_documented_layout(stubs, ref, client):
    table = client.create_table("t", key_dtype={"shop": "str", "user": "int32"}, value_dtype="int8")
    table.insert([("ab", 7)], [3])
    keys = tensor([struct.pack("<I2si", 2, b"ab", 7)], "bytes")
    assert array_of(stubs.Find(FindRequest(table=ref("t"), keys=keys)).values[0]).tolist() == [3]
    request = InsertRequest(
        table=ref("t"), keys=tensor([b"ab"], "bytes"), values=[tensor([1], "i1")]
    )
    assert stubs.refusal("Insert", request).reason == "BAD_MESSAGE"


def test_a_client_that_does_not_know_nulls_is_refused(stubs, ref, nulls):
    find = FindRequest(table=ref("t"), keys=tensor([1]))
    for name, request in [
        ("Find", find),
        ("StreamFind", find),
        ("RunBatch", BatchRequest(steps=[Step(find=find)])),
        ("Scan", ScanRequest(resource=ref("t"))),
    ]:
        for tunnelled in (False, True):
            refusal = stubs.outcome(name, request, tunnelled=tunnelled)
            assert refusal[:2] == ("FAILED_PRECONDITION", "PACKED_FIELD")
    field = stubs.Describe(DescribeRequest(resource=ref("t"))).spec.fields[1]
    assert (field.dtype, field.type) == (DTYPE_PACKED, "float32?")


def test_such_a_client_can_select_the_other_fields(stubs, ref, nulls):
    response = stubs.Find(FindRequest(table=ref("t"), keys=tensor([1]), selected=["n"]))
    assert list(response.values) == [tensor([5], "int8")]


def test_a_read_that_worked_is_refused_once_a_field_is_added(stubs, ref, client):
    client.create_table("t", key_dtype="int64", value_dtype={"n": "int8"}).insert([1], {"n": [5]})
    find = FindRequest(table=ref("t"), keys=tensor([1]))
    assert len(stubs.Find(find).values) == 1
    field = Field(name="x", dtype=DTYPE_PACKED, type="date")
    stubs.AddFields(AddFieldsRequest(table=ref("t"), fields=[field]))
    assert stubs.refusal("Find", find).reason == "PACKED_FIELD"


def test_packed_bytes_are_never_taken_for_numbers(stubs, ref, client):
    table = client.create_table("t", key_dtype="int64", value_dtype="float32?")
    table.insert([1], [0.5])
    keys, ones = tensor([1]), tensor([[1] * 5], "uint8")
    for name, request in [
        ("Pool", PoolRequest(resource=ref("t"), keys=tensor([[1]]), combiner="COMBINER_SUM")),
        ("Add", AddRequest(resource=ref("t"), keys=keys, deltas=ones)),
        ("Insert", InsertRequest(table=ref("t"), keys=keys, values=[tensor([2], "float32")])),
    ]:
        assert stubs.refusal(name, request).reason == "BAD_DTYPE"
    assert table.find([1]).tolist() == [0.5]


@pytest.mark.parametrize(
    "digits", ["03 00000000", "01 0000", "01 ffffffff", "01 00000000 00", "01 01000000 01000000 ff"]
)
def test_a_value_without_the_layout_is_refused(stubs, ref, client, digits):
    table = client.create_table("t", key_dtype="int64", value_dtype="list<str>")
    values = [tensor([bytes.fromhex(digits)], "bytes")]
    request = InsertRequest(table=ref("t"), keys=tensor([1]), values=values)
    assert (stubs.refusal("Insert", request).code, table.size()) == ("INVALID_ARGUMENT", 0)
