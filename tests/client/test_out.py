"""Reads into the caller's own array."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tensortable as tt

MATRIX = np.random.default_rng(0).random((50_000, 16), np.float32)
IDS = np.array([[3, 1, 4], [1, 5, 9]])


@pytest.fixture(params=["handle", "mirror"])
def reach(request, tmp_path):
    return lambda handle: handle.mirror(tmp_path) if request.param == "mirror" else handle


@pytest.fixture
def embedding(client, reach):
    return reach(client.create_embedding("e", MATRIX))


@pytest.fixture
def table(client, reach):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64", mutable=False)
    table.initialize([1, 2], [10, 20])
    return reach(table)


@pytest.mark.parametrize("ids", [IDS, 7, IDS[:0], np.arange(150_000) % len(MATRIX)], ids=np.shape)
def test_a_lookup_fills_and_returns_it(embedding, ids):
    out = np.full((*np.shape(ids), 16), np.nan, np.float32)
    assert embedding.lookup(ids, out=out) is out
    assert np.array_equal(out, MATRIX[ids])


def test_so_do_a_pool_and_a_find(embedding, table):
    rows, values = np.empty((2, 16), np.float32), np.empty(3, np.int64)
    assert embedding.pool(IDS.ravel(), [0, 1, 6], out=rows) is rows
    assert np.array_equal(rows, embedding.pool(IDS.ravel(), [0, 1, 6]))
    assert table.find([2, 3, 1], -1, out=values) is values
    assert values.tolist() == [20, -1, 10]


def test_it_may_be_some_columns_of_a_wider_array(embedding):
    features = np.zeros((2, 3, 40), np.float32)
    embedding.lookup(IDS, out=features[..., 8:24])
    assert np.array_equal(features[..., 8:24], MATRIX[IDS])
    assert np.count_nonzero(features) == 6 * 16


@pytest.mark.parametrize(
    "view", [np.transpose, lambda it: it.T[::-1, ::-1]], ids=["by column", "reversed"]
)
def test_it_may_be_in_any_order(embedding, view):
    out = view(np.zeros((16, 3), np.float32))
    embedding.lookup(IDS[0], out=out)
    assert np.array_equal(out, MATRIX[IDS[0]])


def test_it_may_be_a_tensor(embedding):
    torch = pytest.importorskip("torch")
    out = torch.empty(2, 3, 16, pin_memory=torch.cuda.is_available())
    assert embedding.lookup(IDS, out=out) is out
    assert np.array_equal(out.numpy(), MATRIX[IDS])
    with pytest.raises(tt.InvalidArgumentError, match="gradient"):
        embedding.lookup(IDS, out=out.requires_grad_())


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (np.zeros((2, 3, 16)), "the dtype float32"),
        (np.zeros((2, 3, 16), ">f4"), "the dtype float32"),
        (np.zeros((6, 16), "f4"), r"the shape \(2, 3, 16\)"),
        (np.zeros((2, 4, 16), "f4")[:, :3], "evenly spaced"),
        (np.broadcast_to(np.float32(0), (2, 3, 16)), "writable"),
        (as_strided(np.zeros(96, "f4"), (2, 3, 16), (0, 0, 4)), "broadcast"),
        (as_strided(np.zeros(96, "f4"), (2, 3, 16), (96, 32, 4)), "overlapping"),
        (np.zeros((2, 3, 16)).tolist(), "a numpy array"),
    ],
)
def test_an_array_that_does_not_suit_is_refused_and_left_alone(embedding, out, words):
    with pytest.raises(tt.InvalidArgumentError, match=words):
        embedding.lookup(IDS, out=out)
    assert not np.any(out)


def test_it_may_not_be_the_keys(table):
    keys = np.array([1, 2])
    with pytest.raises(tt.InvalidArgumentError, match="share memory"):
        table.find(keys, out=keys)


def test_strings_and_records_have_none(client):
    for dtype in ("str", {"a": "int64"}):
        table = client.create_table(key_dtype="int64", value_dtype=dtype)
        with pytest.raises(tt.InvalidArgumentError, match="rows of numbers"):
            table.find([1], out=np.zeros(1, np.int64))
