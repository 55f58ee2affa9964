"""A hand-built bad message gets its status and cause, and changes nothing."""

import dataclasses

import pytest

from tensortable_core.proto import tensor_maps_pb2 as maps
from tensortable_core.proto.catalog_pb2 import CreateRequest
from tensortable_core.proto.embeddings_pb2 import (
    CreateEmbeddingRequest,
    EmbeddingLookupRequest,
    UpdateRequest,
)
from tensortable_core.proto.leases_pb2 import AddPinsRequest, GrantRequest
from tensortable_core.proto.resource_pb2 import Destination, Field, Pin, Spec
from tensortable_core.proto.rows_pb2 import PoolRequest
from tensortable_core.proto.tables_pb2 import FillRequest, FindRequest, InsertRequest
from tensortable_core.proto.tensor_pb2 import Tensor
from tests.support.plain import tensor

KEY, VALUE, ROW = tensor([1]), tensor([99], "float32"), tensor([[9, 9]], "float32")


def cases(**named):
    return pytest.mark.parametrize("case", named.values(), ids=named)


def int64(shape, size, **rest):
    return Tensor(dtype="DTYPE_INT64", shape=shape, data=bytes(size), **rest)


def strings(*offsets):
    return Tensor(dtype="DTYPE_BYTES", shape=[2], data=b"abc", offsets=offsets)


def table_spec(*fields, key_dtype="DTYPE_INT64"):
    return Spec(kind="KIND_TABLE", key_dtype=key_dtype, fields=fields, mutable=True)


@pytest.fixture
def refused(stubs, client, table, embedding, caplog):
    """Asserts that a call is INVALID_ARGUMENT for this reason and cause, and has no effect."""
    client.create_map("m").insert(1, 2)

    def state():
        infos = [dataclasses.replace(info, hits=0, misses=0) for info in client.list_resources()]
        return infos, table.find([1, 2]).tolist(), embedding.export().tolist()

    def check(name, requests, reason, cause):
        before = state()
        refusal = stubs.refusal(name, *requests)
        assert refusal[:2] == ("INVALID_ARGUMENT", reason), refusal
        assert cause in refusal.message
        assert state() == before
        assert not caplog.records

    return check


@pytest.fixture
def new(container):
    return Destination(container=container, name="new")


@cases(
    too_few_bytes=(int64([2], 15), "BAD_MESSAGE", "15 bytes"),
    too_many_bytes=(int64([2], 24), "BAD_MESSAGE", "24 bytes"),
    scalar_without_bytes=(int64([], 0), "BAD_MESSAGE", "0 bytes"),
    huge_shape_without_bytes=(int64([1 << 39], 8), "BAD_MESSAGE", "8 bytes"),
    negative_dimension=(int64([-1], 8), "BAD_SHAPE", "negative"),
    negative_dimensions_that_cancel=(int64([-1, -1], 8), "BAD_SHAPE", "negative"),
    dimensions_that_overflow_to_zero=(int64([1 << 32, 1 << 32], 0), "BAD_SHAPE", "limit"),
    overflow_hidden_by_a_zero=(int64([0, 1 << 62, 4], 0), "BAD_SHAPE", "limit"),
    too_many_dimensions=(int64([1] * 33, 8), "BAD_SHAPE", "33 dimensions"),
    no_dtype=(Tensor(shape=[0]), "BAD_DTYPE", "dtype number 0"),
    unknown_dtype=(Tensor(dtype=99, shape=[0]), "BAD_DTYPE", "dtype number 99"),
    negative_dtype=(Tensor(dtype=-1, shape=[0]), "BAD_DTYPE", "dtype number -1"),
    bool_of_two=(Tensor(dtype="DTYPE_BOOL", data=b"\2"), "BAD_MESSAGE", "neither 0 nor 1"),
    offsets_on_numbers=(int64([1], 8, offsets=[0, 8]), "BAD_MESSAGE", "string offsets"),
    no_offsets=(strings(), "BAD_MESSAGE", "0 string offsets"),
    too_few_offsets=(strings(0, 3), "BAD_MESSAGE", "2 string offsets"),
    offsets_that_start_late=(strings(1, 2, 3), "BAD_MESSAGE", "from 1 to 3"),
    offsets_past_the_end=(strings(0, 2, 4), "BAD_MESSAGE", "from 0 to 4"),
    offsets_that_go_backwards=(strings(0, 4, 3), "BAD_MESSAGE", "backwards"),
    offset_that_overflows=(strings(0, 1 << 63, 3), "BAD_MESSAGE", "backwards"),
)
def test_an_inconsistent_tensor_is_refused_by_reads_writes_and_uploads(refused, ref, new, case):
    bad, *why = case
    refused("Find", [FindRequest(table=ref("t"), keys=bad)], *why)
    refused("InsertEntry", [maps.InsertEntryRequest(map=ref("m"), key=KEY, value=bad)], *why)
    parts = [
        CreateEmbeddingRequest(destination=new, rows=ROW),
        CreateEmbeddingRequest(rows=bad, commit=True),
    ]
    refused("CreateEmbedding", parts, *why)


@cases(
    no_keys=({"values": [VALUE]}, "BAD_MESSAGE", "keys is missing"),
    no_values=({"keys": KEY}, "BAD_MESSAGE", "got 0 tensors"),
    two_values=({"keys": KEY, "values": [VALUE] * 2}, "BAD_MESSAGE", "got 2 tensors"),
    narrow_keys=({"keys": tensor([1], "int32"), "values": [VALUE]}, "BAD_DTYPE", "got int32"),
    wide_values=({"keys": KEY, "values": [tensor([1.0])]}, "BAD_DTYPE", "got float64"),
    fewer_values=({"keys": tensor([1, 2]), "values": [VALUE]}, "BAD_SHAPE", "got (1,)"),
    unknown_field=({"keys": KEY, "values": [VALUE], "fields": ["x"]}, "BAD_ARGUMENT", "field 'x'"),
)
def test_entries_that_do_not_suit_the_table_are_refused(refused, ref, case):
    fields, *why = case
    refused("Insert", [InsertRequest(table=ref("t"), **fields)], *why)
    good = FillRequest(table=ref("t"), keys=KEY, values=[VALUE])
    refused("Assign", [good, FillRequest(commit=True, **fields)], *why)


@cases(
    two_defaults=({"defaults": [VALUE] * 2}, "BAD_MESSAGE", "got 2 tensors"),
    default_of_another_dtype=({"defaults": [tensor(0)]}, "BAD_DTYPE", "got int64"),
    default_of_another_shape=({"defaults": [ROW]}, "BAD_SHAPE", "got (1, 2)"),
    buckets_on_floats=({"oov_buckets": 3}, "BAD_ARGUMENT", "OOV buckets"),
)
def test_a_bad_default_is_refused(refused, ref, case):
    refused("StreamFind", [FindRequest(table=ref("t"), keys=KEY, **case[0])], *case[1:])


@cases(
    no_ids=(None, "BAD_MESSAGE", "ids is missing"),
    float_ids=(tensor([1.0]), "BAD_DTYPE", "integers"),
    string_ids=(tensor(["1"], "str"), "BAD_DTYPE", "integers"),
    negative_id=(tensor([-1]), "ID_OUT_OF_RANGE", "id -1"),
    id_past_the_end=(tensor([3]), "ID_OUT_OF_RANGE", "id 3"),
    largest_id=(tensor([2**64 - 1], "uint64"), "ID_OUT_OF_RANGE", str(2**64 - 1)),
)
def test_bad_ids_are_refused(refused, ref, case):
    ids, *why = case
    refused("EmbeddingLookup", [EmbeddingLookupRequest(embedding=ref("e"), ids=ids)], *why)
    refused("Update", [UpdateRequest(embedding=ref("e"), ids=ids, rows=ROW)], *why)


@cases(
    unknown_combiner=({"combiner": 9}, "BAD_ARGUMENT", "combiner number 9"),
    offsets_that_go_backwards=({"offsets": tensor([0, 2, 1, 2])}, "BAD_ARGUMENT", "never decrease"),
    offsets_past_the_end=({"offsets": tensor([0, 3])}, "BAD_ARGUMENT", "from 0 to 3"),
    float_offsets=({"offsets": tensor([0.0, 2.0])}, "BAD_DTYPE", "integers"),
    too_few_weights=({"weights": VALUE}, "BAD_SHAPE", "weights"),
)
def test_bad_bags_are_refused(refused, ref, case):
    fields = {"keys": tensor([0, 1]), "offsets": tensor([0, 2]), **case[0]}
    refused("Pool", [PoolRequest(resource=ref("e"), **fields)], *case[1:])


@cases(
    no_spec=(None, "BAD_ARGUMENT", "kind number 0"),
    unknown_kind=(Spec(kind=9), "BAD_ARGUMENT", "kind number 9"),
    no_fields=(table_spec(), "BAD_ARGUMENT", "got 0"),
    unknown_key_dtype=(table_spec(Field(dtype=1), key_dtype=99), "BAD_DTYPE", "number 99"),
    float_keys=(table_spec(Field(dtype=1), key_dtype="DTYPE_FLOAT32"), "BAD_DTYPE", "float32"),
    unknown_value_dtype=(table_spec(Field(dtype=99)), "BAD_DTYPE", "number 99"),
    negative_row_shape=(table_spec(Field(dtype=1, shape=[-1])), "BAD_SHAPE", "negative"),
    overflowing_row=(table_spec(Field(dtype=1, shape=[1 << 62, 4])), "BAD_SHAPE", "limit"),
    repeated_field=(table_spec(*[Field(name="a", dtype=1)] * 2), "BAD_ARGUMENT", "distinct"),
    static_map=(Spec(kind="KIND_MAP"), "BAD_ARGUMENT", "a map is mutable"),
    embedding=(Spec(kind="KIND_EMBEDDING", fields=[Field(dtype=1)]), "WRONG_KIND", "Embedding"),
)
def test_a_bad_spec_is_refused(refused, new, case):
    refused("Create", [CreateRequest(destination=new, spec=case[0])], *case[1:])


@cases(
    cut_short=(lambda data: data[:-1], "middle of a field"),
    endless_varint=(lambda data: data + b"\x30" + b"\xff" * 11, "longer than ten bytes"),
    unknown_wire_type=(lambda data: data + b"\x37", "wire type 7"),
    field_number_zero=(lambda data: data + b"\x00\x00", "not a valid InsertRequest"),
    name_that_is_not_utf8=(lambda data: data + b"\x12\x03\x12\x01\xff", "not a valid Insert"),
    keys_given_twice=(lambda data: data + InsertRequest(keys=KEY).SerializeToString(), "2 times"),
    tensor_cut_short=(lambda data: data + b"\x22\x03\x12\x01\x80", "Tensor does not parse"),
)
def test_damaged_bytes_are_refused(refused, ref, case):
    damage, cause = case
    data = InsertRequest(table=ref("t"), keys=KEY, values=[VALUE]).SerializeToString()
    refused("Insert", [damage(data)], "BAD_MESSAGE", cause)


def test_an_upload_without_commit_is_refused(refused, ref, new):
    why = ("BAD_MESSAGE", "commit")
    refused("Assign", [FillRequest(table=ref("t"), keys=KEY, values=[VALUE])], *why)
    refused("CreateEmbedding", [CreateEmbeddingRequest(destination=new, rows=ROW)], *why)


def test_an_upload_without_messages_is_refused(refused):
    refused("Assign", [], "BAD_MESSAGE", "no request")


@cases(
    another_width=(tensor([[9]], "float32"), "BAD_SHAPE", "after row 1"),
    another_dtype=(tensor([[9, 9]]), "BAD_DTYPE", "after row 1"),
    scalar=(tensor(9, "float32"), "BAD_SHAPE", "after row 1"),
)
def test_a_matrix_whose_parts_disagree_replaces_nothing(refused, container, case):
    where = Destination(container=container, name="e")
    first = CreateEmbeddingRequest(destination=where, replace=True, rows=ROW)
    refused(
        "CreateEmbedding", [first, CreateEmbeddingRequest(rows=case[0], commit=True)], *case[1:]
    )


def test_a_call_for_another_kind_is_refused(refused, ref):
    refused("Find", [FindRequest(table=ref("m"), keys=KEY)], "WRONG_KIND", "found a map")


def test_a_reserved_name_is_refused(refused, ref):
    refused("Find", [FindRequest(table=ref("_t"), keys=KEY)], "BAD_NAME", "'_t'")


def test_stacking_keys_of_an_unknown_dtype_is_refused(refused, ref):
    refused("StackKeys", [maps.StackKeysRequest(map=ref("m"), key_dtype=99)], "BAD_DTYPE", "99")


def test_bytes_that_are_no_map_are_refused(refused, new):
    request = maps.DecodeMapRequest(destination=new, encoded=tensor([1] * 20, "uint8"))
    refused("DecodeMap", [request], "BAD_VALUE", "cannot decode")


@cases(too_few=([1], "one pin for each"), repeated=([1, 1], "already in use"))
def test_bad_pins_are_refused(refused, stubs, ref, case):
    numbers, cause = case
    lease = stubs.Grant(GrantRequest()).id
    pins = [Pin(lease=lease, number=number) for number in numbers]
    request = AddPinsRequest(resources=[ref("t"), ref("e")], pins=pins)
    refused("AddPins", [request], "BAD_ARGUMENT", cause)
