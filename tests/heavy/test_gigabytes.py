"""Nothing stops at protobuf's or gRPC's 2 GiB."""

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import GIB
from tests.support.processes import ServerProcess

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

WIDTH = 1024
ROW_BYTES = 4 * WIDTH


@pytest.fixture
def client():
    with ServerProcess() as server, tt.connect(server.address, timeout=300) as connected:
        yield connected


def numbered(rows):
    """A matrix in which no two elements are equal."""
    return np.arange(rows * WIDTH, dtype=np.uint32).reshape(rows, WIDTH)


def assert_rows_of_numbered(rows, ids):
    assert (rows.dtype, rows.shape) == (np.uint32, (len(ids), WIDTH))
    # In pieces, so that checking needs no second copy.
    for start in range(0, len(ids), 4096):
        span = slice(start, start + 4096)
        assert np.array_equal(rows[span], ids[span, None] * WIDTH + np.arange(WIDTH))


def test_a_3_gib_matrix_uploads_and_reads_back(client):
    count = 3 * GIB // ROW_BYTES
    embedding = client.create_embedding("e", numbered(count))
    ids = np.array([0, count // 2, count - 1])
    assert_rows_of_numbered(embedding.lookup(ids), ids)
    assert_rows_of_numbered(embedding.export(), np.arange(count))


def test_a_lookup_with_a_2_5_gib_answer_returns(client):
    embedding = client.create_embedding("e", numbered(10_000))
    ids = np.random.default_rng(0).integers(0, 10_000, 5 * GIB // 2 // ROW_BYTES)
    assert_rows_of_numbered(embedding.lookup(ids), ids)


def test_a_map_holds_a_value_of_over_2_gib(client):
    count = 2 * GIB // ROW_BYTES + 1000
    tensors = client.create_map("m")
    tensors.insert("key", numbered(count))
    assert_rows_of_numbered(tensors.lookup("key"), np.arange(count))
