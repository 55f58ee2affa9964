"""top_k gives what exact arithmetic does, on a handle and on a mirror alike."""

import asyncio
import threading
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tensortable as tt
from tests.client.serving.test_quantized_copies import assert_same_bits, normal, table_of

both_metrics = pytest.mark.parametrize("metric", ["dot", "cosine"])


def expected(rows, queries, k, metric="dot", exclude=None):
    """Each query's ids and scores, from float64 products of every row."""
    dtype = np.float64 if rows.dtype == np.float64 else np.float32
    rows, queries = rows.astype(np.float64), np.asarray(queries, np.float64)
    if metric == "cosine":
        rows, queries = (
            it / np.maximum(np.linalg.norm(it, axis=1, keepdims=True), 1e-300)
            for it in (rows, queries)
        )
    scores = np.einsum("qi,ri->qr", queries, rows).astype(dtype)
    for number, ids in enumerate(exclude or ()):
        scores[number, ids] = -np.inf
    ids = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return ids, np.take_along_axis(scores, ids, axis=1)


def assert_ranked(found, wanted):
    np.testing.assert_array_equal(found[0], wanted[0])
    assert found[1].dtype == wanted[1].dtype
    np.testing.assert_allclose(found[1], wanted[1], rtol=1e-12 if found[1].itemsize == 8 else 2e-7)


def queries_of(*shape):
    return np.random.default_rng(7).standard_normal(shape).astype(np.float32)


@both_metrics
@pytest.mark.parametrize(
    ("rows", "width", "queries", "k"),
    [(30_000, 16, 70, 10), (40_000, 64, 1, 3), (900, 301, 5, 400), (9, 9000, 3, 2)],
)
def test_it_gives_the_best_rows_first_and_a_mirror_gives_the_same_bits(
    client, tmp_path, metric, rows, width, queries, k
):
    matrix, asked = normal(rows, width), queries_of(queries, width)
    embedding = client.create_embedding(None, matrix)
    found = embedding.top_k(asked, k, metric)
    assert_ranked(found, expected(matrix, asked, k, metric))
    alone = embedding.top_k(asked[-1], k, metric)
    mirrored = embedding.mirror(tmp_path).top_k(asked, k, metric)
    for number in (0, 1):
        assert_same_bits(alone[number], found[number][-1])
        assert_same_bits(mirrored[number], found[number])


@both_metrics
@pytest.mark.parametrize(
    "form", [np.float16, ml_dtypes.bfloat16, np.float64, "int8", "int4", "float16"]
)
def test_rows_of_every_form_are_scored_as_lookup_gives_them(client, metric, form):
    matrix, asked = normal(5000, 33) + 1, queries_of(64, 33)
    if isinstance(form, str):
        embedding = client.create_embedding(None, matrix).copy(quantize=form)
    else:
        embedding = client.create_embedding(None, matrix.astype(form))
    assert_ranked(embedding.top_k(asked, 5, metric), expected(embedding.export(), asked, 5, metric))


@pytest.mark.parametrize("count", [1, 64])
def test_scores_that_float32_products_cannot_tell_apart_are_ranked_exactly(client, count):
    # The large elements cancel, and float32 loses the small ones beside them.
    matrix, asked = normal(9000, 8) / 1000, queries_of(count, 8)
    matrix[:, 0] = 1e5 + np.arange(9000) % 97
    matrix[:, 7], asked[:, 7] = -matrix[:, 0], asked[:, 0]
    keys, scores = client.create_embedding(None, matrix).top_k(asked, 5)
    wanted = expected(matrix[:, 1:7], asked[:, 1:7], 5)
    np.testing.assert_array_equal(keys, wanted[0])
    pairs = zip(matrix[keys[0, 0]].tolist(), asked[0].tolist(), strict=True)
    assert scores[0, 0] == np.float32(sum(Fraction(a) * Fraction(b) for a, b in pairs))


@pytest.mark.parametrize(
    ("key_dtype", "keys"),
    [
        ("int32", [-9, -1, 0, 4, 2**31 - 1]),
        ("uint64", [0, 7, 2**63, 2**64 - 2, 2**64 - 1]),
        ("str", ["", "a", "item_00000001", "item_00000002", "é"]),
        ("bytes", [b"a", b"a\0", b"a\0\0", b"x" * 70_000 + b"1", b"x" * 70_000 + b"2"]),
    ],
)
@pytest.mark.parametrize("query", [[1, 2], [0, 0]])
def test_equal_scores_go_by_key(client, key_dtype, keys, query):
    shuffled = [keys[at] for at in (3, 0, 4, 2, 1)]
    table = table_of(client, shuffled, np.ones((5, 2), np.float32), key_dtype)
    for k in (2, 4, 5):
        assert table.top_k(query, k)[0].tolist() == keys[:k]
    assert table.top_k(query, 2, exclude=keys[:2])[0].tolist() == keys[2:4]


def test_ties_across_many_blocks_go_by_key(client):
    random = np.random.default_rng(0)
    matrix = random.integers(-1, 2, (10_000, 3)).astype(np.float32)
    asked, order = random.integers(-1, 2, (64, 3)), random.permutation(10_000)
    asked[5] = 0
    table = table_of(client, order, matrix[order])
    assert_ranked(table.top_k(asked, 7), expected(matrix, asked, 7))


def test_rows_whose_scores_keep_rising_are_ranked_too(client):
    matrix = np.arange(40_000, dtype=np.float32).reshape(-1, 2)
    asked = abs(queries_of(64, 2))
    assert_ranked(client.create_embedding(None, matrix).top_k(asked, 3), expected(matrix, asked, 3))


def test_composite_keys_come_as_export_gives_them(client):
    table = client.create_table(
        key_dtype={"shop": "str", "item": "int64"}, value_dtype="float32", value_shape=1
    )
    table.insert([("a", 1), ("b", 2), ("c", 3)], [[1], [2], [3]])
    keys, _ = table.top_k([1], 2, exclude=[("c", 3)])
    assert (keys.dtype, keys.tolist()) == (table.export()[0].dtype, [("b", 2), ("a", 1)])
    assert table.top_k([1], 1, exclude=keys)[0].tolist() == [("c", 3)]
    keys, _ = table.top_k([[1], [1]], 2, exclude=[[("c", 3), ("b", 2)], []])
    assert keys.tolist() == [[("a", 1), ("", -1)], [("c", 3), ("b", 2)]]


def test_each_query_can_exclude_keys_of_its_own(client):
    matrix, asked = normal(9000, 8), queries_of(70, 8)
    best = expected(matrix, asked, 5000)[0]
    seen = [best[number, : number**2 : 1 + number % 2].tolist() for number in range(70)]
    wanted = expected(matrix, asked, 4, exclude=seen)
    assert_ranked(client.create_embedding(None, matrix).top_k(asked, 4, exclude=seen), wanted)
    table = table_of(client, np.arange(9000).astype(str), matrix, "str")
    keys, scores = table.top_k(asked, 4, exclude=[list(map(str, ids)) for ids in seen])
    assert_ranked((keys.astype(int), scores), wanted)


@pytest.mark.parametrize(
    ("exclude", "best"),
    [
        ([], [3, 3]),
        (3, [2, 2]),
        ([3, 2, 3, -1, 99], [1, 1]),
        ({3, 2}, [1, 1]),
        (range(1, 4), [0, 0]),
        (np.int8([3, 2]), [1, 1]),
        ([[3], [3, 2]], [2, 1]),
        (({3}, np.array([])), [2, 3]),
        (np.array([[3, -1], [3, 2]]), [2, 1]),
        (np.array([[3], [3, 2]], object), [2, 1]),
    ],
)
def test_exclude_is_keys_for_all_or_a_collection_for_each(client, exclude, best):
    rows = np.float32([[0], [1], [2], [3]])
    for resource in (client.create_embedding(None, rows), table_of(client, range(4), rows)):
        assert resource.top_k([[1], [2]], 1, exclude=exclude)[0][:, 0].tolist() == best


def test_with_too_few_rows_an_answer_is_shorter_and_a_batch_is_padded(client):
    embedding = client.create_embedding(None, np.float32([[1], [2], [3]]))
    assert embedding.top_k([1], 10)[0].tolist() == [2, 1, 0]
    keys, scores = embedding.top_k([[1], [1]], 10, exclude=[[2], [0, 1]])
    assert (keys.tolist(), scores.tolist()) == ([[1, 0], [2, -1]], [[2, 1], [3, -np.inf]])
    assert embedding.top_k(np.zeros((0, 1)), 2)[0].shape == (0, 0)
    empty = client.create_table(key_dtype="str", value_dtype="float32", value_shape=1)
    assert [each.shape for each in empty.top_k([[1], [2]], 5)] == [(2, 0), (2, 0)]


def test_the_cosine_of_a_zero_vector_is_zero(client):
    embedding = client.create_embedding(None, np.float32([[-1, 0], [0, 0], [3, 0]]))
    keys, scores = embedding.top_k([[2, 0], [0, 0]], 3, "cosine")
    assert (keys.tolist(), scores.tolist()) == ([[2, 1, 0], [0, 1, 2]], [[1, 0, -1], [0, 0, 0]])


@both_metrics
def test_rows_that_are_not_finite_never_appear(client, metric):
    matrix, asked = normal(3000, 4), queries_of(9, 4)
    asked[0] = 0
    broken = matrix.copy()
    broken[0::3, 1], broken[1::300, 2] = np.nan, np.inf
    left_out = [(~np.isfinite(broken).all(axis=1)).nonzero()[0]] * 9
    found = client.create_embedding(None, broken).top_k(asked, 6, metric)
    assert_ranked(found, expected(matrix, asked, 6, metric, left_out))


@both_metrics
@pytest.mark.parametrize("scale", [1e-42, 1e-25, 1e25])
def test_rows_whose_squares_leave_float32_are_ranked_like_any(client, metric, scale):
    matrix, asked = normal(3000, 4), queries_of(9, 4)
    matrix[::2] *= np.float32(scale)
    matrix[1::2] = 0
    found = client.create_embedding(None, matrix).top_k(asked, 6, metric)
    assert_ranked(found, expected(matrix, asked, 6, metric))


def test_a_score_past_float32_stops_at_its_largest_value(client):
    keys, scores = client.create_embedding(None, np.float32([[-3e38], [3e38]])).top_k([9], 2)
    most = np.finfo(np.float32).max
    assert (keys.tolist(), scores.tolist()) == ([1, 0], [most, -most])


def test_a_removed_row_never_appears_and_a_changed_one_counts_at_once(client):
    table = table_of(client, np.arange(2000), np.arange(2000, dtype=np.float32)[:, None])
    assert table.top_k([1], 1)[0].tolist() == [1999]
    table.remove(np.arange(1200, 2000))
    table.insert([5], [[1e9]])
    assert table.top_k([1], 2)[0].tolist() == [5, 1199]


def test_an_expired_row_never_appears(client, clock):
    table = table_of(client, [1], np.float32([[9]]), ttl=10)
    clock.advance(6)
    table.insert([2], [[1]])
    clock.advance(6)
    assert table.top_k([1], 2)[0].tolist() == [2]


def test_during_writes_no_row_is_torn_and_no_key_comes_twice(client, background):
    # Each row sums to zero unless it is torn, and the moving keys change their row numbers.
    def rows(count, size):
        return np.tile(np.float32([size, -size]), (count, 8))

    table, stop = table_of(client, np.arange(20_000) + 100, rows(20_000, 1)), threading.Event()

    def write():
        for turn in range(10**6):
            table.remove(np.arange(100))
            table.remove(fillers := np.arange(100, 200) + turn % 2 * 19_900)
            table.insert(np.arange(100), rows(100, 2 + turn % 100))
            table.insert(fillers, rows(100, 1))
            if stop.is_set():
                return

    writing = background(write)
    try:
        for _ in range(4):
            keys, scores = table.top_k(np.tile([[1] * 16, [1, -1] * 8], (8, 1)), 150)
            assert not scores[::2].any()
            assert all(len(set(each)) == 150 for each in keys.tolist())
    finally:
        stop.set()
    writing.result()


def test_asyncio_has_it_on_handles_and_mirrors(server, client, container, tmp_path):
    client.create_embedding("e", np.float32([[1], [3], [2]]))

    async def search():
        async with tt.aio.connect(server.address, container=container) as connected:
            embedding = await connected.open_embedding("e")
            mirror = await embedding.mirror(tmp_path)
            return [(await it.top_k([1], 2, exclude=[1]))[0].tolist() for it in (embedding, mirror)]

    assert asyncio.run(search()) == [[2, 0], [2, 0]]


def test_a_mirror_stops_searching_at_its_timeout(client, tmp_path):
    mirror = client.create_embedding(None, normal(20_000, 8)).mirror(tmp_path)
    with pytest.raises(tt.DeadlineExceededError, match="the search was not over"):
        mirror.top_k(queries_of(200_000, 8), 1, timeout=0.05)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1, 2, 3], 1), r"queries must have the shape \(2,\) or \(n, 2\); got \(3,\)"),
        (([[[1, 2]]], 1), "queries must have the shape"),
        (([[1, 2], [np.nan, 0]], 1), r"queries must be finite; got nan at position \(1, 0\)"),
        ((["a", "b"], 1), "queries must be float32"),
        (([1, 2], 0), "k must be from 1 to 65,536"),
        (([1, 2], 65_537), "k must be from 1 to 65,536"),
        (([1, 2], 1.0), "k must be an integer"),
        (([1, 2], 1, "l2"), "metric must be one of 'dot', 'cosine'"),
        (([1, 2], 1, "dot", ["a"]), "exclude: ids must be integers"),
        (([[1, 2]], 1, "dot", [[0], [1]]), "one list of keys for each of the 1 queries; got 2"),
    ],
)
def test_a_bad_argument_is_named(client, arguments, cause):
    with pytest.raises(tt.InvalidArgumentError, match=cause):
        client.create_embedding(None, normal(3, 2)).top_k(*arguments)


def test_only_vectors_of_floats_can_be_searched(client):
    with pytest.raises(tt.InvalidArgumentError, match="top_k needs rows of floats"):
        client.create_embedding(None, [[1, 2]]).top_k([1, 2], 1)
    for shape in [(3, 2, 2), (3, 0), (1, 65_537)]:
        with pytest.raises(tt.InvalidArgumentError, match="needs vectors of 1 to 65,536 floats"):
            client.create_embedding(None, normal(*shape)).top_k([1, 2], 1)


def test_a_call_past_a_limit_is_refused(client):
    embedding = client.create_embedding(None, normal(3, 1))
    with pytest.raises(tt.ResourceExhaustedError, match="at most 4,194,304 results"):
        embedding.top_k(np.ones((65, 1)), 65_536)
    with pytest.raises(tt.ResourceExhaustedError, match="excludes at most 4,194,304 keys"):
        embedding.top_k([1], 1, exclude=np.zeros(2**22 + 1, np.int8))
    table = table_of(client, [b"x" * 2**20], normal(1, 1), "bytes")
    with pytest.raises(tt.ResourceExhaustedError, match="the best keys take over 64 MiB"):
        table.top_k(np.ones((65, 1)), 1)
