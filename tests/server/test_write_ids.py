"""A write with an id takes effect once."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensortable_core.proto.catalog_pb2 import DeleteRequest
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_core.proto.resource_pb2 import Destination, WriteId
from tensortable_core.proto.tables_pb2 import InsertRequest
from tensortable_core.proto.tensor_maps_pb2 import InsertEntryRequest
from tests.support.plain import tensor


@pytest.fixture
def write_id():
    return WriteId(writer=uuid.uuid4().bytes, sequence=5)


@pytest.fixture
def insert(ref, table):
    def request(write_id, value):
        values = [tensor([value], "float32")]
        return InsertRequest(write_id=write_id, table=ref("t"), keys=tensor([1]), values=values)

    return request


def test_a_repeated_write_is_not_applied_again(stubs, table, insert, write_id):
    stubs.Insert(insert(write_id, 11))
    table.insert([1], [12])
    stubs.Insert(insert(write_id, 11))
    assert table.find(1) == 12


def test_a_write_without_an_id_is_applied_each_time(stubs, table, insert):
    stubs.Insert(insert(None, 11))
    stubs.Insert(insert(None, 12))
    assert table.find(1) == 12


def test_a_write_that_its_writer_has_moved_past_is_refused(stubs, table, insert, write_id):
    stubs.Insert(insert(WriteId(writer=write_id.writer, sequence=6), 12))
    assert stubs.refusal("Insert", insert(write_id, 11))[:2] == (
        "FAILED_PRECONDITION",
        "SUPERSEDED",
    )
    assert table.find(1) == 12


def test_a_refused_write_stays_refused(stubs, client, container, write_id):
    request = DeleteRequest(write_id=write_id, container=container, name="late")
    first = stubs.refusal("Delete", request)
    late = client.create_map("late")
    assert stubs.refusal("Delete", request) == first
    assert late.size() == 0


def test_a_repeated_upload_gets_the_first_reply(stubs, client, container, write_id):
    request = CreateEmbeddingRequest(
        write_id=write_id,
        destination=Destination(container=container, name="e"),
        replace=True,
        rows=tensor([[1.0]]),
        commit=True,
    )
    first = stubs.CreateEmbedding(iter([request]))
    successor = client.create_embedding("e", [[2.0]], replace=True)
    assert stubs.CreateEmbedding(iter([request])) == first
    assert successor.export() == [[2.0]]


def test_concurrent_copies_of_a_write_share_one_outcome(stubs, client, ref, write_id):
    client.create_map("m")
    # Large enough to go to a thread, so that copies arrive while the first is running.
    key = tensor(np.zeros(3 << 20, np.uint8))
    request = InsertEntryRequest(
        write_id=write_id, map=ref("m"), key=key, value=tensor(1), keep_existing=True
    )
    with ThreadPoolExecutor(8) as pool:
        assert [reply.stored for reply in pool.map(stubs.InsertEntry, [request] * 8)] == [True] * 8


def test_an_overlong_writer_is_refused(stubs, table, insert):
    refusal = stubs.refusal("Insert", insert(WriteId(writer=bytes(65)), 11))
    assert refusal[:2] == ("INVALID_ARGUMENT", "OVER_LIMIT")
    assert table.find(1) == 10
