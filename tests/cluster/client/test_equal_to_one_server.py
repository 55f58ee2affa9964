"""Each scenario runs on a lone server and on shards, and must give the same bits and errors."""

import numpy as np
import pytest

import tensortable as tt
from tests.client.training.tables import state_of

COMBINERS = ("sum", "mean", "sqrtn", "max")


def bits(result):
    if isinstance(result, list | tuple):
        return [bits(each) for each in result]
    if not isinstance(result, np.ndarray):
        return result
    if result.dtype.names:
        return {name: bits(result[name]) for name in result.dtype.names}
    return (
        result.dtype,
        result.shape,
        result.tolist() if result.dtype == object else result.tobytes(),
    )


def refusal(call, *given, **named):
    with pytest.raises(tt.TensorTableError) as caught:
        call(*given, **named)
    return type(caught.value), caught.value.reason, str(caught.value)


def contents(resource):
    if isinstance(resource, tt.Embedding | tt.EmbeddingMirror):
        return resource.export()
    keys, values = resource.export()
    order = keys.argsort()
    return keys[order], values[order]


@pytest.fixture(params=[pytest.param(2, marks=pytest.mark.long), 7], ids="{} shards".format)
def compare(request, client, lone, tmp_path):
    """A scenario takes a client, a count of shards, a generator and a folder. It yields results."""

    def run(scenario):
        alone = scenario(lone, 1, np.random.default_rng(8), tmp_path)
        sharded = scenario(client, request.param, np.random.default_rng(8), tmp_path)
        for number, (expected, found) in enumerate(zip(alone, sharded, strict=True)):
            assert bits(found) == bits(expected), f"result {number}"

    return run


def keys_of(dtype, numbers):
    if dtype != "str":
        return (numbers * 1021).astype(dtype)
    return np.vectorize(lambda n: "é" * (n % 11) + str(n), otypes=[object])(numbers)


@pytest.mark.parametrize("dtype", ["int32", "uint64", "str"])
def test_writes_and_finds(compare, dtype):
    def scenario(client, shards, rng, _):
        table = client.create_table(
            "t", key_dtype=dtype, value_dtype="float32", value_shape=3, shards=shards
        )
        yield table.find(keys_of(dtype, np.arange(0)))
        # With the first, most shards are empty.
        for count in (1, 300):
            table.insert(keys_of(dtype, rng.integers(99, size=count)), rng.normal(size=(count, 3)))
            table.add(keys_of(dtype, rng.integers(120, size=count)), rng.normal(size=(count, 3)))
            table.remove(keys_of(dtype, rng.integers(99, size=20)))
            asked = keys_of(dtype, rng.integers(150, size=(4, 25)))
            for default in (7, [1, 2, 3], rng.normal(size=(4, 25, 3))):
                yield table.find(asked, default), table.find_with_mask(asked, default)
            yield table.contains(asked), table.find(asked[0, 0], 0), refusal(table.find, asked)
            yield table.size(), contents(table), [len(keys) for keys, _ in table.scan(17)]

    compare(scenario)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float64"])
@pytest.mark.parametrize("shape", [(), (3, 5)])
def test_rows_of_any_size_are_put_back_in_order(compare, dtype, shape):
    def scenario(client, shards, rng, _):
        table = client.create_table(
            "t", key_dtype="int64", value_dtype=dtype, value_shape=shape, shards=shards
        )
        table.insert(np.arange(50), rng.integers(2, size=(50, *shape)).astype(bool))
        yield table.find(rng.integers(50, size=200)).view(np.uint8)

    compare(scenario)


def test_records_and_strings(compare):
    def scenario(client, shards, rng, _):
        fields = {"city": "str", "taste": ("float16", (2,)), "tags": ("bytes", (2,))}
        table = client.create_table("t", key_dtype="str", value_dtype=fields, shards=shards)
        keys = keys_of("str", rng.integers(60, size=50))
        tags = keys_of("str", rng.integers(60, size=(50, 2)))
        table.insert(keys, {"city": keys[::-1], "taste": rng.normal(size=(50, 2)), "tags": tags})
        asked = keys_of("str", rng.integers(80, size=50))
        for default in ({}, {"taste": [1, 2]}, {"city": keys, "tags": tags}):
            yield table.find_with_mask(asked, default)
        yield contents(table), contents(table.copy())

    compare(scenario)


def test_oov_buckets_start_at_the_whole_size(compare):
    def scenario(client, shards, rng, folder):
        vocab = client.create_table(
            "v", key_dtype="str", value_dtype="int64", mutable=False, shards=shards
        )
        asked = keys_of("str", rng.integers(80, size=100))
        yield vocab.size(), refusal(vocab.find, asked, 0)
        vocab.initialize(keys_of("str", np.arange(40)), np.arange(40))
        yield vocab.size(), vocab.find(asked, tt.OovBuckets(5))
        with vocab.mirror(folder) as mirror:
            yield mirror.find(asked, tt.OovBuckets(5)), contents(mirror)

    compare(scenario)


@pytest.mark.parametrize(("dtype", "rows"), [("float32", 200), ("float16", 200), ("float64", 3)])
def test_embeddings(compare, dtype, rows):
    def scenario(client, shards, rng, folder):
        matrix = rng.normal(size=(rows, 5)).astype(dtype)
        words = client.create_embedding("e", matrix, shards=shards)
        ids, weights = rng.integers(rows, size=90), rng.random(90)
        yield words.lookup(ids.reshape(9, 10)), words.lookup(ids, max_norm=1), words.lookup([])
        yield refusal(words.lookup, [0, rows]), refusal(words.pool, [[0, -1]])
        for combiner in COMBINERS:
            yield words.pool(ids, [0, 0, 1, 50, 90], combiner=combiner, weights=weights, max_norm=2)
            yield words.pool(ids.reshape(9, 10), combiner=combiner, padding_id=ids[0])
        yield words.pool([[-1, -1]], padding_id=-1), words.size(), words.export()
        with words.mirror(folder) as mirror:
            yield mirror.export()
        copy = words.copy(mutable=True, shards=shards)
        copy.update(ids, rng.normal(size=(90, 5)))
        copy.add(ids, rng.normal(size=(90, 5)))
        yield copy.export(), words.export()

    compare(scenario)


@pytest.mark.parametrize("initializer", [None, tt.Normal(1, seed=3)])
def test_pooling_a_table(compare, initializer):
    def scenario(client, shards, rng, _):
        table = client.create_table(
            "t",
            key_dtype="str",
            value_dtype="float32",
            value_shape=4,
            initializer=initializer,
            shards=shards,
        )
        bags = keys_of("str", rng.integers(50, size=(6, 30)))
        yield table.pool(bags, missing="skip")
        table.insert(keys_of("str", np.arange(30)), rng.normal(size=(30, 4)))
        for combiner in COMBINERS:
            yield table.pool(bags, combiner=combiner, weights=rng.random((6, 30)), missing="skip")
        yield (table.pool(bags), table.find(bags)) if initializer else refusal(table.pool, bags)

    compare(scenario)


@pytest.mark.parametrize("kind", ["table", "embedding"])
def test_16_bit_rows_are_rounded_alike(compare, kind):
    def scenario(client, shards, rng, _):
        options = {"optimizer": tt.RowwiseAdagrad(0.01, weight_decay=0.1, seed=3), "shards": shards}
        if kind == "table":
            rows = client.create_table(
                key_dtype="int64", value_dtype="bfloat16", value_shape=8, **options
            )
        else:
            rows = client.create_embedding(
                None, np.ones((30, 8), "float16"), mutable=True, **options
            )
        for count in (1, 40, 1, 40):
            keys, changes = rng.integers(30, size=count), rng.normal(size=(count, 8))
            rows.add(keys, changes)
            rows.apply_gradients(keys, changes)
        yield contents(rows)

    compare(scenario)


def test_admission_through_checkpoints_and_resharding(compare):
    def scenario(client, shards, rng, folder):
        def train(table):
            for _ in range(2):
                table.apply_gradients(rng.integers(300, size=100), np.ones(100))
            return contents(table)

        options = {"optimizer": tt.Sgd(1), "admit_after": 3, "shards": shards}
        table = client.create_table(key_dtype="int64", value_dtype="float32", **options)
        yield train(table)
        another = 1 if shards == 1 else 3
        table.save(folder / "state.safetensors", state=True)
        table = client.load_table(None, folder / "state.safetensors", shards=another)
        yield train(table)
        table.restore(folder / "state.safetensors")
        yield state_of(table)[2]
        for count in (shards, shards, 1):
            table = table.copy(mutable=True, shards=count)
            yield train(table)

    compare(scenario)


@pytest.mark.parametrize("kind", ["table", "embedding"])
def test_adam_through_batches_checkpoints_and_resharding(compare, kind):
    def scenario(client, shards, rng, folder):
        def train(resource):
            # Most shards get no keys of the small steps, and must count them all the same.
            for count in (1, 0, 40, 1):
                keys, gradients = rng.integers(30, size=count), rng.normal(size=(count, 4))
                resource.apply_gradients(keys, gradients)
                batch = (
                    client.batch().pool(resource, [keys]).apply_gradients(resource, keys, gradients)
                )
                yield (
                    batch.apply_gradients(resource, [3], [[1] * 4], lr=1)
                    .pool(resource, [keys])
                    .run()
                )
            info = resource.info()
            yield contents(resource), info.steps, info.optimizer

        options = {"optimizer": tt.Adam(0.1), "mutable": True, "shards": shards}
        if kind == "table":
            options |= {"value_dtype": "float32", "value_shape": 4}
            first = client.create_table(
                "first", key_dtype="int64", initializer=tt.Uniform(-1, 1, seed=2), **options
            )
        else:
            first = client.create_embedding("first", rng.normal(size=(30, 4)), **options)
        yield from train(first)
        first.configure(optimizer=tt.Adam(0.3))
        first.save(folder / "state.safetensors", state=True)
        load, another = getattr(client, f"load_{kind}"), 1 if shards == 1 else 3
        yield from train(load("resumed", folder / "state.safetensors", shards=another))
        for count in (shards, another, 1):
            yield from train(first.copy(mutable=True, shards=count))
        yield contents(first.copy(shards=another, replicas=another))

    compare(scenario)


def test_a_repeated_key_is_reported_at_its_lines(compare):
    def scenario(client, shards, rng, folder):
        words = [f"word{number}" for number in range(500)]
        path = folder / "vocab.txt"
        path.write_text("\n".join([*words, *rng.choice(words, 20)]))
        yield refusal(client.load_table, "v", path, shards=shards)
        for duplicates in ("first", "last"):
            yield contents(client.load_table(None, path, duplicates=duplicates, shards=shards))
        table = client.create_table(
            "t", key_dtype="str", value_dtype="int64", mutable=False, shards=shards
        )
        yield refusal(table.initialize_from_file, path)
        yield [info.name for info in client.list_resources()], table.size()

    compare(scenario)


def test_a_bad_write_is_refused_whole(compare):
    def scenario(client, shards, rng, _):
        words = client.create_embedding("e", np.zeros((9, 1)), mutable=True, shards=shards)
        rows = np.ones((9, 1))
        yield refusal(words.apply_gradients, range(9), rows)
        words.configure(optimizer=tt.Sgd(1))
        yield refusal(words.update, range(1, 10), rows)
        yield refusal(client.batch().apply_gradients(words, range(9), rows).lookup(words, 9).run)
        rows[5] = np.nan
        yield refusal(words.add, range(9), rows), refusal(words.apply_gradients, range(9), rows)
        yield words.export(), words.info().steps

    compare(scenario)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_batch_that_splits_into_more_steps_than_a_call_takes(client):
    table = client.create_table(
        "t", key_dtype="int64", value_dtype="float64", optimizer=tt.Sgd(1), shards=256
    )
    keys, batch = np.arange(2000), client.batch()
    for _ in range(50):
        batch.apply_gradients(table, keys, np.ones(2000))
    for _ in range(50):
        batch.find(table, keys)
    assert (np.array(batch.run(timeout=100)[50:]) == -50).all()
    assert table.info().steps == 50


@pytest.mark.long
def test_the_most_shards_with_replicas(client):
    matrix = np.arange(2000).reshape(-1, 2)
    words = client.create_embedding("e", matrix, shards=256, replicas=2)
    assert np.array_equal(words.export(), matrix)
    assert np.array_equal(words.copy(shards=255, replicas=2).export(), matrix)
