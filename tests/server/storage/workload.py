"""A seeded run of every kind of write, and a model of what the server holds after each."""

import copy
import random
from importlib.util import find_spec

import numpy as np
import pytest

import tensortable as tt

needs_pyarrow = pytest.mark.skipif(not find_spec("pyarrow"), reason="needs pyarrow")


class Workload:
    """`steps[i](client)` takes the server from `states[i]` to `states[i + 1]`, atomically."""

    def __init__(self, seed):
        self._rng = random.Random(seed)
        # Two names of one resource share one dict.
        self._model = {}
        self.steps, self.states = [], [{}]
        self._create_all()
        writes = [self._insert, self._insert, self._remove, self._update, self._map_insert] * 2
        writes += [self._update, self._map_erase, self._assign, self._insert]
        writes += [self._step] * 4 + [self._add_to_matrix, self._configure, self._change_optimizer]
        writes += [self._gated_step] * 3
        self._rng.shuffle(writes)
        for write in writes:
            write()
        self._change_names()

    def _add(self, step, **names):
        self._model.update(names)
        self.steps.append(step)
        self.states.append(copy.deepcopy(self._model))

    def _rows(self, count):
        # Long enough for a record to span sectors.
        keys = self._rng.sample(range(12), count)
        return {key: self._rng.randbytes(self._rng.randrange(150)).hex() for key in keys}

    def _matrix(self, rows):
        return [[self._rng.randrange(1000) for _ in range(2)] for _ in range(rows)]

    def _create_all(self):
        words, matrix, frozen = self._rows(3), self._matrix(4), self._matrix(2)
        self._add(lambda c: _table(c, "table"), table={})
        self._add(lambda c: _table(c, "static", mutable=False), static=None)
        self._add(lambda c: c.open_table("static").initialize(*_columns(words)), static=words)
        self._add(
            lambda c: c.create_embedding("matrix", matrix, mutable=True),
            matrix=dict(enumerate(matrix)),
        )
        self._add(lambda c: c.create_embedding("frozen", frozen), frozen=dict(enumerate(frozen)))
        self._add(lambda c: c.create_map("map"), map={})
        self._map_insert()
        self._max_rows, self._momentum, self._velocities = 5, 0.5, {}
        options = {"key_dtype": "int64", "value_dtype": "float64", "max_rows": self._max_rows}
        self._add(
            lambda c: c.create_table("trained", optimizer=tt.Sgd(1, 0.5), **options), trained={}
        )
        # The last step evicts the row of fewer writes, which is the one that was written later.
        self._gated_steps = [
            ([1, 2, 3], {1: -1}),
            ([1, 2], {1: -2, 2: -1}),
            ([3], {1: -2, 3: -1}),
        ]
        gated = options | {"max_rows": 2, "evict": "least_frequent", "admit_after": 2}
        self._add(lambda c: c.create_table("gated", optimizer=tt.Sgd(1), **gated), gated={})
        # With this row every step changes the rows, so a test can tell whether a step has happened.
        self._add(lambda c: c.open_table("gated").insert([1], [0]), gated={1: 0})

    def _gated_step(self):
        """Its results show whether the counts of waiting keys, and of rows' writes, have lasted."""
        keys, rows = self._gated_steps.pop(0)
        self._add(
            lambda c: c.open_table("gated").apply_gradients(keys, [1] * len(keys)), gated=rows
        )

    def _step(self):
        """Its results show whether momentum, and the order of writes, have lasted."""
        rows, keys, gradients = self._model["trained"], self._rng.sample(range(8), 3), [8, 16, 24]
        for key, gradient in zip(keys, gradients, strict=True):
            velocity = self._momentum * self._velocities.get(key, 0) * (key in rows) + gradient
            rows[key], self._velocities[key] = rows.pop(key, 0) - velocity, velocity
        self._evict()
        self._add(
            lambda c: c.batch().apply_gradients(c.open_table("trained"), keys, gradients).run()
        )

    def _evict(self):
        for key in list(self._model["trained"])[: -self._max_rows]:
            del self._model["trained"][key]

    def _configure(self):
        self._max_rows = 3
        self._evict()
        self._add(lambda c: c.open_table("trained").configure(max_rows=3))

    def _change_optimizer(self):
        self._momentum, self._max_rows = 0, 2
        self._evict()
        self._add(lambda c: c.open_table("trained").configure(optimizer=tt.Sgd(1), max_rows=2))

    def _add_to_matrix(self):
        row, (deltas,) = self._rng.randrange(4), self._matrix(1)
        self._model["matrix"][row] = np.add(self._model["matrix"][row], deltas).tolist()
        self._add(lambda c: c.open_embedding("matrix").add(row, deltas))

    def _insert(self):
        rows = self._rows(4)
        self._model["table"].update(rows)
        self._add(lambda c: c.open_table("table").insert(*_columns(rows)))

    def _remove(self):
        keys = list(self._rows(4))
        for key in keys:
            self._model["table"].pop(key, None)
        self._add(lambda c: c.open_table("table").remove(keys))

    def _assign(self):
        rows = self._rows(5)
        self._model["table"].clear()
        self._model["table"].update(rows)
        self._add(lambda c: c.open_table("table").assign(*_columns(rows)))

    def _update(self):
        ids, rows = self._rng.sample(range(4), 2), self._matrix(2)
        self._model["matrix"].update(zip(ids, rows, strict=True))
        self._add(lambda c: c.open_embedding("matrix").update(ids, rows))

    def _map_insert(self):
        key, value = len(self.steps), self._matrix(2)
        self._model["map"][key] = value
        self._add(lambda c: c.open_map("map").insert(key, np.array(value)))

    def _map_erase(self):
        key = min(self._model["map"])
        del self._model["map"][key]
        self._add(lambda c: c.open_map("map").erase(key))

    def _change_names(self):
        model, rows, matrix = self._model, self._rows(3), self._matrix(3)

        def publish_private(client):
            with _table(client, None) as private:
                private.insert(*_columns(rows))
                client.publish({"table": private, "old": client.open_table("table")})

        self._add(lambda c: c.open_map("map").copy("copy"), copy=dict(model["map"]))
        self._add(lambda c: c.open_table("trained").copy("served"), served=dict(model["trained"]))
        self._add(publish_private, table=dict(rows), old=model["table"])
        self._add(lambda c: c.publish({"alias": c.open_table("table")}), alias=model["table"])
        self._insert()
        self._add(
            lambda c: c.create_embedding("frozen", matrix, replace=True),
            frozen=dict(enumerate(matrix)),
        )
        del model["old"]
        self._add(lambda c: c.open_table("old").delete())
        model.clear()
        self._add(lambda c: c.reset())


class ColumnWorkload(Workload):
    """Writes to a table that has nulls and an event time, and whose columns change."""

    def __init__(self, seed):
        self._rng, self._model = random.Random(seed), {}
        self.steps, self.states = [], [{}]
        self._names = ["n"]
        options = {"value_dtype": {"n": "int64?", "seen": "int64"}, "event_time": "seen"}
        self._add(lambda c: c.create_table("t", key_dtype="int64", **options), t={})
        self._write("insert")
        for name, setting in (("a", 100), ("b", None)):
            self._write("update")
            self._add_field(name, "str" if name == "a" else "int64")
            self._write("update")
            # This adds or drops the column of write times, which follows the fields.
            self._add(lambda c, setting=setting: c.open_table("t").configure(max_rows=setting))
            self._add_field(name * 2, "int64")
            self._write("insert")
            self._write("assign")

    def _add_field(self, name, dtype):
        self._names.append(name)
        for row in self._model["t"].values():
            row[name] = None
        self._add(lambda c: c.open_table("t").add_fields({name: dtype}))

    def _write(self, method):
        rows, name, keys = self._model["t"], self._names[-1], self._rng.sample(range(5), 3)
        spell = str if name == "a" else int
        values = [spell(self._rng.randrange(1000)), None, spell(self._rng.randrange(1000))]
        # The first row is always new enough, and the others may be older than the stored ones.
        times = [len(self.steps), *(self._rng.randrange(len(self.steps)) for _ in range(2))]
        if method == "assign":
            rows.clear()
        for key, value, seen in zip(keys, values, times, strict=True):
            if key not in rows or seen >= rows[key]["seen"]:
                kept = rows.get(key, {}) if method == "update" else {}
                rows[key] = dict.fromkeys(self._names) | kept | {name: value, "seen": seen}
        self._add(lambda c: getattr(c.open_table("t"), method)(keys, {name: values, "seen": times}))


def _table(client, name, **options):
    return client.create_table(name, key_dtype="int64", value_dtype="str", **options)


def _columns(rows):
    return list(rows), list(rows.values())
