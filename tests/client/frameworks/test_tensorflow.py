"""Lookups from eager TensorFlow, tf.function and tf.data."""

import gc

import numpy as np
import pytest

import tensortable as tt
from tests.client.samples import assert_identical

tf = pytest.importorskip("tensorflow")
ttf = pytest.importorskip("tensortable.tensorflow")

MATRIX = np.arange(12, dtype=np.float32).reshape(4, 3)
WORDS = [b"tea", b"", b"tea\0", "thé".encode(), b"\xff"]


def eager(call, *arguments):
    return call(*arguments)


def function(call, *arguments):
    return tf.function(call)(*arguments)


def dataset(call, *arguments):
    (result,) = tf.data.Dataset.from_tensors(arguments).map(call, num_parallel_calls=2)
    return result


@pytest.fixture(params=[eager, function, dataset])
def run(request):
    return request.param


@pytest.fixture(params=["handle", "mirror"])
def through(request, tmp_path):
    return lambda handle: handle.mirror(tmp_path) if request.param == "mirror" else handle


@pytest.fixture
def vocab(client):
    table = client.create_table("vocab", key_dtype="bytes", value_dtype="int64", mutable=False)
    table.initialize(WORDS, range(len(WORDS)))
    return table


@pytest.fixture
def matrix(client):
    return client.create_embedding("matrix", MATRIX)


def test_oov_buckets_give_the_ids_of_a_static_vocabulary_table(vocab, run, through):
    initializer = tf.lookup.KeyValueTensorInitializer(WORDS, np.arange(len(WORDS)))
    theirs, ours = tf.lookup.StaticVocabularyTable(initializer, 97), through(vocab)
    random = np.random.default_rng(0)
    keys = tf.constant([*WORDS, *(random.bytes(length) for length in range(200))])
    ids = run(lambda keys: ttf.find(ours, keys, tt.OovBuckets(97)), keys)
    assert_identical(ids.numpy(), theirs.lookup(keys).numpy())


def test_so_do_integer_keys(client, run):
    known = np.array([5, -1, 2**62])
    ours = client.create_table(key_dtype="int64", value_dtype="int64", mutable=False)
    ours.initialize(known, np.arange(3))
    initializer = tf.lookup.KeyValueTensorInitializer(known, np.arange(3))
    theirs = tf.lookup.StaticVocabularyTable(initializer, 11)
    keys = tf.constant([*range(-50, 50), 2**62, -(2**63)], tf.int64)
    ids = run(lambda keys: ttf.find(ours, keys, tt.OovBuckets(11)), keys)
    assert_identical(ids.numpy(), theirs.lookup(keys).numpy())


def test_a_scalar_string_keeps_its_trailing_nul(client, vocab, run):
    assert run(lambda key: ttf.find(vocab, key), tf.constant(b"tea\0")).numpy() == 2
    texts = client.create_table(key_dtype="int64", value_dtype="str")
    texts.insert([1], ["é\0"])
    assert run(lambda key: ttf.find(texts, key), tf.constant(1)).numpy() == "é\0".encode()
    found = run(lambda default: ttf.find(texts, [2], default), tf.constant(b"x\0"))
    assert found.numpy().tolist() == [b"x\0"]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint64", "float16", "bfloat16", "float64"])
def test_values_keep_their_dtype(client, run, dtype):
    table = client.create_table(key_dtype="uint64", value_dtype=dtype, value_shape=2)
    table.insert([2**64 - 1], tf.cast([[1, 0]], dtype))
    rows = run(lambda keys: ttf.find(table, keys), tf.constant([2**64 - 1], tf.uint64))
    assert rows.dtype == tf.as_dtype(dtype)
    assert rows.numpy().tolist() == [[1, 0]]


def test_lookup_gives_rows_and_clips_them(matrix, run, through):
    source, ids = through(matrix), tf.constant([[3, 0], [1, 1]])
    assert_identical(run(lambda ids: ttf.lookup(source, ids), ids).numpy(), MATRIX[ids])
    clipped = run(lambda ids, n: ttf.lookup(source, ids, max_norm=n), ids, tf.constant(3.0))
    np.testing.assert_allclose(clipped, tf.nn.embedding_lookup(MATRIX, ids, max_norm=3), 1e-6)


def test_no_keys_give_no_rows(vocab, matrix, run):
    rows = run(lambda keys: ttf.lookup(matrix, ttf.find(vocab, keys)), tf.zeros((0, 2), tf.string))
    assert (rows.shape, rows.dtype) == ((0, 2, 3), tf.float32)


def test_a_graph_knows_the_shapes(vocab, matrix):
    words = tf.data.Dataset.from_tensor_slices([WORDS[:2]] * 3).batch(2)
    rows = words.map(lambda keys: ttf.lookup(matrix, ttf.find(vocab, keys)))
    assert rows.element_spec == tf.TensorSpec([None, 2, 3], tf.float32)
    of_any_rank = tf.function(lambda ids: ttf.lookup(matrix, ids), [tf.TensorSpec(None, tf.int32)])
    assert_identical(of_any_rank(2).numpy(), MATRIX[2])


def test_ragged_keys_give_ragged_rows(vocab, matrix, run):
    keys = tf.ragged.constant([[["tea", "?"], []], [["thé"]]])
    rows = run(lambda keys: ttf.lookup(matrix, ttf.find(vocab, keys, 1)), keys)
    assert rows.to_list() == [[MATRIX[:2].tolist(), []], [MATRIX[3:].tolist()]]
    assert rows.shape[-1] == 3


def test_a_ragged_default_must_be_split_as_its_keys_are(vocab, run):
    def call(keys, default):
        return ttf.find(vocab, keys, default)

    keys = tf.ragged.constant([["tea", "?"], ["!"]])
    assert run(call, keys, tf.ragged.constant([[7, 8], [9]])).to_list() == [[0, 8], [9]]
    with pytest.raises(tf.errors.InvalidArgumentError):
        run(call, keys, tf.ragged.constant([[7], [8, 9]]))
    with pytest.raises(Exception, match="a default for such keys"):
        run(call, keys.flat_values, tf.ragged.constant([[7, 8], [9]]))


def test_sparse_keys_give_sparse_scalars(vocab, matrix, run):
    keys = tf.SparseTensor([[0, 1], [1, 0]], ["thé", "?"], [2, 2])
    ids = run(lambda keys: ttf.find(vocab, keys, keys.with_values([8, 9])), keys)
    assert tf.sparse.to_dense(ids).numpy().tolist() == [[0, 3], [9, 0]]
    with pytest.raises(Exception, match="holds only scalars"):
        run(lambda ids: ttf.lookup(matrix, ids), ids)


def test_records_are_a_dict_and_their_defaults_may_hold_tensors(client, run):
    fields = {"city": "str", "taste": ("float32", (2,)), "age": "int8"}
    table = client.create_table(key_dtype="int64", value_dtype=fields)
    table.insert([1], {"city": ["Oslo"], "taste": [[1, 2]], "age": [30]})
    found = run(
        lambda keys, taste: ttf.find(table, keys, {"taste": taste, "city": "?"}),
        tf.ragged.constant([[1], [2]]),
        tf.constant([0.5, 0.25]),
    )
    assert {name: column.to_list() for name, column in found.items()} == {
        "city": [[b"Oslo"], [b"?"]],
        "taste": [[[1, 2]], [[0.5, 0.25]]],
        "age": [[30], [0]],
    }


def test_a_graph_reads_the_table_and_its_variables_anew_each_time(client):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64")
    default = tf.Variable(-1)
    call = tf.function(lambda: ttf.find(table, [1, 2**40], default))
    assert call().numpy().tolist() == [-1, -1]
    table.insert([2**40], [5])
    default.assign(-2)
    assert call().numpy().tolist() == [-2, 5]


def test_a_dataset_keeps_its_private_resource_alive(client):
    def rows():
        private = client.create_embedding(None, MATRIX)
        return tf.data.Dataset.range(4).map(lambda ids: ttf.lookup(private, ids))

    made = rows()
    gc.collect()
    assert_identical(np.stack(list(made.as_numpy_iterator())), MATRIX)


def test_a_graph_follows_a_name_but_not_to_other_rows(client, matrix):
    call = tf.function(lambda: ttf.lookup(matrix, 1))
    call()
    client.create_embedding("matrix", -MATRIX, replace=True)
    assert_identical(call().numpy(), -MATRIX[1])
    client.create_embedding("matrix", MATRIX[:, :2], replace=True)
    with pytest.raises(tf.errors.OpError, match="when this graph was traced"):
        call()
    assert_identical(ttf.lookup(matrix, 1).numpy(), MATRIX[1, :2])


def test_errors_name_their_cause(vocab, matrix, run):
    wrapped = run is not eager
    with pytest.raises(tf.errors.OpError if wrapped else tt.NotFoundError, match="mate"):
        run(lambda keys: ttf.find(vocab, keys), tf.constant(["mate"]))
    with pytest.raises(tf.errors.InvalidArgumentError if wrapped else ValueError, match="integers"):
        run(lambda ids: ttf.lookup(matrix, ids), tf.constant([1.0]))
    with pytest.raises(tt.InvalidArgumentError, match="Table, TableMirror"):
        ttf.find(matrix, [1])


def test_the_plain_client_also_keeps_a_scalar_tensor_s_trailing_nul(vocab):
    assert vocab.find(tf.constant(b"tea\0")) == 2


def test_an_iterator_is_checkpointed_and_restored(client, through, tmp_path):
    embedding = through(client.create_embedding("e", MATRIX))

    def start():
        rows = tf.data.Dataset.range(4).map(lambda i: ttf.lookup(embedding, i), 2).prefetch(1)
        return tf.train.Checkpoint(rows=iter(rows))

    first, second = start(), start()
    next(first.rows)
    second.restore(first.save(str(tmp_path / "checkpoint"))).assert_consumed()
    assert_identical(np.stack(list(second.rows)), MATRIX[1:])


def test_reads_of_constant_keys_keep_their_place_among_side_effects(client):
    table = client.create_table("t", key_dtype="int64", value_dtype="int64")

    @tf.function
    def count():
        before = ttf.find(table, [1], 0)
        tf.numpy_function(lambda: table.add([1], [1]), [], [])
        return before, ttf.find(table, [1], 0)

    assert [[int(each[0]) for each in count()] for _ in range(20)] == [
        [n, n + 1] for n in range(20)
    ]
    rows = iter(tf.data.Dataset.range(200).map(lambda _: ttf.find(table, [1], 0)))
    assert next(rows) == 20
    table.add([1], [1])
    assert list(rows)[-1] == 21
