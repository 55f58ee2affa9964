"""A reader of replicated static resources, and writers of a sharded mutable one."""

import itertools
import random
from functools import partial

import numpy as np
from model import Lane

import tensortable as tt
from tensortable_core.sharding import shards_of_keys

SHARDS = 3
_ROWS = 3000
_WRITES_TO_A_LANE = 8
MAY_HAVE_HAPPENED = (tt.UnavailableError, tt.DeadlineExceededError)


class Versions:
    """A table and an embedding that are published together. Each row tells its version."""

    def __init__(self, client):
        self._client = client
        self._attempted = self._acknowledged = 0
        self._random = np.random.default_rng(0)

    def publish(self, timeout):
        self._attempted = version = self._attempted + 1
        ids, layout = np.arange(_ROWS), {"shards": SHARDS, "replicas": 2, "timeout": timeout}
        rows = ids + version * _ROWS
        types = {"key_dtype": "int64", "value_dtype": "int64", "mutable": False}
        with (
            self._client.create_table(None, **types, **layout) as table,
            self._client.create_embedding(None, rows[:, None], **layout) as embedding,
        ):
            table.initialize(ids, rows, timeout=timeout)
            self._client.publish({"table": table, "embedding": embedding}, timeout=timeout)
            self._acknowledged = version

    def reader(self, client):
        """A function that reads both once. Its handles follow the names."""
        return partial(
            self._read, client, client.open_table("table"), client.open_embedding("embedding")
        )

    def _read(self, client, table, embedding):
        ids, oldest = self._random.integers(_ROWS, size=64), self._acknowledged
        found, looked_up = client.batch().find(table, ids).lookup(embedding, ids).run()
        version = found[0] // _ROWS
        assert oldest <= version <= self._attempted, f"version {version} was read after {oldest}"
        np.testing.assert_array_equal(found, ids + version * _ROWS)
        np.testing.assert_array_equal(looked_up[:, 0], found)


class Writer:
    """Adds, inserts and removes on some shards, and reads each write back."""

    def __init__(self, table, number, shards, timeout):
        self._table, self._shards, self._timeout = table, shards, timeout
        self._starts = itertools.count(number << 32, 256)
        self._random = random.Random(number)
        self._finished_lanes = []
        self._lane, self._writes = self._new_lane(), 0

    def step(self):
        lane, table, timeout = self._lane, self._table, self._timeout
        number = self._random.randrange(1, 1 << 40)
        numbers = [number] * len(lane.keys)
        # Mostly adds, which show a write that took effect twice.
        (action,) = self._random.choices(["add", "insert", "remove"], [8, 1, 1])
        value = {"add": (lane.value or 0) + number, "insert": number, "remove": None}[action]
        arguments = (lane.keys,) if action == "remove" else (lane.keys, numbers)
        try:
            getattr(table, action)(*arguments, timeout=timeout)
        except MAY_HAVE_HAPPENED:
            lane.failed(value)
            self._change_lane()
            raise
        lane.acknowledged(value)
        self._writes += 1
        if self._writes % _WRITES_TO_A_LANE == 0:
            self._change_lane()
        lane.check(self._read(lane.keys, timeout))

    def audit(self, timeout):
        """Checks every lane that is no longer written, and returns how many there are."""
        lanes = list(self._finished_lanes)
        values = iter(self._read([key for lane in lanes for key in lane.keys], timeout))
        for lane in lanes:
            lane.check(list(itertools.islice(values, len(lane.keys))))
        return len(lanes)

    def _read(self, keys, timeout):
        values, found = self._table.find_with_mask(np.array(keys, np.int64), 0, timeout=timeout)
        return np.where(found, values.astype(object), None).tolist()

    def _change_lane(self):
        self._finished_lanes.append(self._lane)
        self._lane = self._new_lane()

    def _new_lane(self):
        keys = np.arange(256) + next(self._starts)
        shards = shards_of_keys(keys, SHARDS)
        return Lane(
            {int(key): shard for shard in self._shards for key in keys[shards == shard][:4]}
        )
