"""Quantised rows as other languages see them, and as they are stored."""

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest, EmbeddingLookupRequest
from tensortable_core.proto.resource_pb2 import Destination, Field, Ref, Spec
from tensortable_core.proto.rows_pb2 import ScanRequest
from tensortable_core.proto.tables_pb2 import FindRequest
from tensortable_server import Server
from tests.support.plain import array_of, tensor

ROWS = np.float32([[0, 1, 255], [-1, 14, 2]])


def stored_rows(stubs, container, name):
    request = ScanRequest(resource=Ref(container=container, name=name), accepts_quantized=True)
    return np.concatenate([array_of(part.values[0]) for part in stubs.complete("Scan", request)])


def test_a_row_is_its_codes_and_then_its_scale_and_bias(client, container, stubs):
    source = client.create_embedding(None, ROWS)
    source.copy("int8", quantize="int8")
    source.copy("int4", quantize="int4")
    int8, int4 = (stored_rows(stubs, container, name) for name in ("int8", "int4"))
    assert int8[0].tobytes() == bytes([0, 1, 255]) + np.float32([1, 0]).tobytes()
    assert int4[1].tobytes() == bytes([0xF0, 0x03]) + np.float16([1, -1]).tobytes()


@pytest.mark.parametrize(("form", "operator"), [("int8", "byte"), ("int4", "4bit")])
@pytest.mark.parametrize("width", [2, 6, 64])
def test_the_bytes_and_the_floats_are_fbgemms(client, container, stubs, form, operator, width):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    rows = random.standard_normal((2000, width)) * 10.0 ** random.integers(-9, 4, (2000, 1))
    rows[::2] += random.standard_normal((1000, 1))
    rows[:3] = [[0], [3.3], [-1e-7]]
    rows = rows.astype(np.float32)
    copy = client.create_embedding(None, rows).copy("copy", quantize=form)
    packed = getattr(torch.ops.quantized, f"embedding_bag_{operator}_prepack")(torch.tensor(rows))
    unpacked = getattr(torch.ops.quantized, f"embedding_bag_{operator}_unpack")(packed)
    np.testing.assert_array_equal(stored_rows(stubs, container, "copy"), packed.numpy())
    np.testing.assert_array_equal(copy.export(), unpacked.numpy())


@pytest.mark.parametrize("form", ["int8", "int4", "float16"])
def test_a_caller_that_does_not_opt_in_gets_float32(client, container, stubs, form):
    embedding = client.create_embedding(None, ROWS).copy("e", quantize=form)
    table = client.create_table(key_dtype="int64", value_dtype="float32", value_shape=(3,))
    table.insert([5, 6], ROWS)
    table = table.copy("t", quantize=form)
    e, t = (Ref(container=container, name=name) for name in "et")
    find = FindRequest(table=t, keys=tensor([6, 7]), defaults=[tensor(0.1, "float32")])
    lookup = EmbeddingLookupRequest(embedding=e, ids=tensor([1, 0]), max_norm=2)
    for message, expected in [
        (stubs.Find(find).values[0], table.find([6, 7], 0.1)),
        (stubs.EmbeddingLookup(lookup).rows, embedding.lookup([1, 0], max_norm=2)),
        (stubs.complete("Scan", ScanRequest(resource=e))[0].values[0], embedding.export()),
    ]:
        np.testing.assert_array_equal(array_of(message), expected, strict=True)


def test_a_scan_as_float32_fits_grpcs_usual_limit_on_messages(client, container, stubs):
    copy = client.create_embedding(None, np.ones((6000, 256), "f4")).copy("e", quantize="int4")
    parts = stubs.complete("Scan", ScanRequest(resource=Ref(container=container, name="e")))
    assert sum(part.values[0].shape[0] for part in parts) == copy.size()


def test_a_caller_that_opts_in_gets_stored_rows_and_a_mask(client, container, stubs):
    table = client.create_table(key_dtype="int64", value_dtype="float32", value_shape=(3,))
    table.insert([5], ROWS[:1])
    table.copy("t", quantize="int8")
    answer = stubs.Find(
        FindRequest(
            table=Ref(container=container, name="t"),
            keys=tensor([5, 7]),
            defaults=[tensor(1, "float32")],
            accepts_quantized=True,
        )
    )
    assert array_of(answer.found).tolist() == [True, False]
    assert answer.values[0].data == stored_rows(stubs, container, "t").tobytes() + bytes(11)


def test_an_upload_may_have_floats_or_quantised_rows_that_are_finite(client, container, stubs):
    field = Field(dtype="DTYPE_FLOAT32", shape=[3])
    spec = Spec(kind="KIND_EMBEDDING", fields=[field], quantization="QUANTIZATION_INT8")

    def upload(name, rows):
        destination = Destination(container=container, name=name)
        return CreateEmbeddingRequest(
            destination=destination, spec=spec, rows=tensor(rows), commit=True
        )

    stubs.complete("CreateEmbedding", upload("floats", ROWS))
    stored = stored_rows(stubs, container, "floats")
    stubs.complete("CreateEmbedding", upload("bytes", stored))
    np.testing.assert_array_equal(stored_rows(stubs, container, "bytes"), stored)
    assert stubs.refusal("CreateEmbedding", upload("bad", stored[:, 1:])).reason == "BAD_SHAPE"
    assert stubs.refusal("CreateEmbedding", upload("bad", stored | 255)).reason == "BAD_VALUE"


def test_a_quantised_copy_is_the_same_after_a_restart(tmp_path):
    with Server(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        before = client.create_embedding(None, ROWS).copy("e", quantize="int4").export()
    with Server(data_dir=tmp_path) as server, tt.connect(server.address) as client:
        assert client.open_embedding("e").info().quantize == "int4"
        np.testing.assert_array_equal(client.open_embedding("e").export(), before)
