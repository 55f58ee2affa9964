"""Plays a scenario's steps on a client. Each public method is one op."""

import functools

import numpy as np

import tensortable as tt

# The recorded name "add" stands for no optimizer.
OPTIMIZERS = {
    "sgd": tt.Sgd,
    "momentum": tt.Sgd,
    "adagrad": tt.Adagrad,
    "ftrl": tt.Ftrl,
    "lazy_adam": tt.Adam,
}


def dtype_name(recorded):
    return "bytes" if recorded == "string" else recorded


def string(recorded):
    return recorded["utf8"].encode() if "utf8" in recorded else bytes.fromhex(recorded["hex"])


def tensor(recorded):
    dtype, data = recorded["dtype"], recorded["data"]
    if dtype == "string":
        dtype, data = object, list(map(string, data))
    elif dtype.startswith("float"):
        data = list(map(float, data))
    return np.array(data, dtype).reshape(recorded["shape"])


class Player:
    def __init__(self, client, folder):
        self._client, self._folder = client, folder
        self._tables, self._matrices, self._maps = {}, {}, {}

    def play(self, step):
        arguments = {
            name: tensor(value) if isinstance(value, dict) and "dtype" in value else value
            for name, value in step.items()
            if name not in ("op", "expect")
        }
        return getattr(self, {"import": "assign"}.get(step["op"], step["op"]))(**arguments)

    def open(
        self, table, kind, key_dtype, value_dtype, value_shape=(), container="", shared_name=""
    ):
        self._tables[table] = self._client.container(container).create_table(
            shared_name or None,
            key_dtype=dtype_name(key_dtype),
            value_dtype=dtype_name(value_dtype),
            value_shape=value_shape,
            mutable=kind == "mutable",
        )

    def init(self, table, keys, values):
        self._tables[table].initialize(keys, values)

    def insert(self, table, keys, values):
        self._tables[table].insert(keys, values)

    def assign(self, table, keys, values):
        self._tables[table].assign(keys, values)

    def remove(self, table, keys):
        self._tables[table].remove(keys)

    def find(self, table, keys, default):
        return self._tables[table].find(keys, default)

    def size(self, table):
        return np.array(self._tables[table].size(), np.int64)

    def export(self, table):
        return self._tables[table].export()

    def destroy(self, table, ignore_lookup_error):
        self._tables[table].delete(missing_ok=ignore_lookup_error)

    def reset(self, container):
        self._client.container(container).reset()

    def init_from_file(self, table, file, **options):
        path = self._folder / "vocabulary.txt"
        path.write_bytes(string(file))
        self._tables[table].initialize_from_file(path, **options)

    def find_or_bucket(self, keys, num_oov_buckets, table=None):
        buckets = tt.OovBuckets(num_oov_buckets)
        if table is not None:
            return self._tables[table].find(keys, buckets)
        # A static table cannot be empty, so one unrelated key stands in and is then discounted.
        dtype, key = ("bytes", b"unrelated") if keys.dtype == object else (keys.dtype, 918273645)
        one = self._client.create_table(key_dtype=dtype, value_dtype="int64", mutable=False)
        one.initialize([key], [-1])
        return one.find(keys, buckets) - 1

    def matrix_set(self, matrix, values, optimizer=None):
        parameters = dict(optimizer or {})
        kind = OPTIMIZERS.get(parameters.pop("name", None))
        self._matrices[matrix] = self._client.create_embedding(
            None, values, mutable=bool(optimizer), optimizer=kind and kind(**parameters)
        )

    def matrix_update(self, matrix, ids, values):
        embedding = self._matrices[matrix]
        (embedding.apply_gradients if embedding.info().optimizer else embedding.add)(ids, values)

    def matrix_read(self, matrix):
        return self._matrices[matrix].export()

    def embedding_lookup(self, matrix, ids, **options):
        return self._matrices[matrix].lookup(ids, **options)

    def pooled_lookup(self, matrix, ids, offsets, **options):
        return self._matrices[matrix].pool(ids, offsets, **options)

    def map_empty(self, out):
        self._maps[out] = self._client.create_map()

    def map_insert(self, map, key, value, out):
        copy = self._maps[map].copy()
        copy.insert(key, value)
        self._maps[out] = copy

    def map_erase(self, map, key, out):
        copy = self._maps[map].copy()
        copy.erase(key)
        self._maps[out] = copy

    def map_add(self, maps, out):
        self._maps[out] = functools.reduce(tt.TensorMap.add, [self._maps[label] for label in maps])

    def map_zeros_like(self, map, out):
        self._maps[out] = self._maps[map].zeros_like()

    def map_lookup(self, map, key, value_dtype):
        # The stored value brings its own dtype, which the expectation checks.
        return self._maps[map].lookup(key)

    def map_has_key(self, map, key):
        return np.array(self._maps[map].has_key(key))

    def map_size(self, map):
        return np.array(self._maps[map].size(), np.int32)

    def map_stack_keys(self, map, key_dtype):
        return self._maps[map].stack_keys(dtype_name(key_dtype))
