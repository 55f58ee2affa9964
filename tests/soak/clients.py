"""The soak's clients. Each knows what every answer must be.

A row describes itself: it is made from its key and a version, so a torn or misplaced one shows.
"""

import itertools
import json
import sys
import threading
import traceback
from collections import Counter

import numpy as np

import tensortable as tt
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tests.server.limits.probes import open_call
from tests.support.plain import tensor

WIDTH = 32
KEYS_EACH = 512
MATRIX_ROWS = 256
# With 64 clients on a busy machine, one call can wait behind many.
TIMEOUT = 90


def rows_of(keys, versions):
    keys, versions = np.broadcast_arrays(keys, versions)
    return versions[:, None] + keys[:, None] * np.arange(WIDTH)


def text_of(key, version):
    return f"{key}:{version}" * (1 + version % 7)


def expect(what, found, expected):
    assert np.array_equal(found, expected), f"{what}: expected {expected}, found {found}"


def shared_table(client):
    return client.create_table("rows", key_dtype="int64", value_dtype="int64", value_shape=(WIDTH,))


def publish_pair(client, version):
    """Two embeddings that must only ever be seen together."""
    ids = np.arange(MATRIX_ROWS)
    with (
        client.create_embedding(None, rows_of(ids, version)) as left,
        client.create_embedding(None, -rows_of(ids, version)) as right,
    ):
        client.publish({"left": left, "right": right})


class SoakClient:
    """It owns a range of the shared table's keys, a table of text, and a map."""

    def __init__(self, address, number, clients):
        self._address, self._number, self._clients = address, number, clients
        self._random = np.random.default_rng(number)
        self._versions = itertools.count(1)
        self._keys = np.arange(KEYS_EACH) + number * KEYS_EACH
        # The version under each of its keys, or 0 for none.
        self._model = np.zeros(KEYS_EACH, np.int64)
        self._texts, self._entries = {}, {}
        self.calls = Counter()
        self._connect()

    def _connect(self):
        self._client = client = tt.connect(self._address, timeout=TIMEOUT)
        self._table = shared_table(client)
        self._text = client.create_table(f"text {self._number}", key_dtype="str", value_dtype="str")
        self._map = client.create_map(f"map {self._number}")

    def _some(self, below, most=128):
        return self._random.integers(below, size=self._random.integers(1, most))

    def insert(self):
        at, version = self._some(KEYS_EACH), next(self._versions)
        self._table.insert(self._keys[at], rows_of(self._keys[at], version))
        self._model[at] = version

    def remove(self):
        at = self._some(KEYS_EACH)
        self._table.remove(self._keys[at])
        self._model[at] = 0

    def find_own(self):
        expected = rows_of(self._keys, self._model) * (self._model > 0)[:, None]
        expect("its own rows", self._table.find(self._keys, default=0), expected)

    def find_any(self):
        keys = self._some(self._clients * KEYS_EACH, 1024)
        rows, found = self._table.find_with_mask(keys, 0)
        expect("others' rows", rows, rows_of(keys, rows[:, 0]) * found[:, None])

    def change_text(self):
        version = next(self._versions)
        new = {str(key): text_of(key, version) for key in self._some(200, 40)}
        gone = [str(key) for key in self._some(200, 40)]
        self._text.insert(list(new), list(new.values()))
        self._text.remove(gone)
        self._texts = {key: text for key, text in (self._texts | new).items() if key not in gone}
        self.read_text()

    def read_text(self):
        expect("its text", dict(zip(*self._text.export(), strict=True)), self._texts)

    def change_map(self):
        key = int(self._random.integers(16))
        if self._entries.pop(key, None):
            self._map.erase(key)
        else:
            self._entries[key] = next(self._versions)
            self._map.insert(key, np.full(500, self._entries[key]))
        self.read_map()

    def read_map(self):
        with self._map.copy() as copy:
            expect("its map", {int(key): value[-1] for key, value in copy.items()}, self._entries)

    def delete(self):
        self._text.delete()
        self._texts = {}
        self._text = self._client.create_table(self._text.name, key_dtype="str", value_dtype="str")
        self.read_text()

    def publish(self):
        publish_pair(self._client, next(self._versions) * self._clients + self._number)

    def read_pair(self):
        client, ids = self._client, self._some(MATRIX_ROWS)
        left, right = client.pin(client.open_embedding("left"), client.open_embedding("right"))
        with left, right:
            rows = left.lookup(ids)
            expect("one version", rows, rows_of(ids, rows[0, 0]))
            expect("the same version", right.lookup(ids), -rows)

    def disconnect(self):
        """In the middle of a scan and of an upload, and holding a private resource."""
        part = CreateEmbeddingRequest(
            destination={"name": "left"}, replace=True, rows=tensor(np.ones((256, WIDTH), np.int64))
        )
        with open_call(self._address, "CreateEmbedding", part):
            private = self._client.create_map()
            private.insert(0, np.ones(10_000))
            scan = self._table.scan(batch_rows=64)
            for keys, rows in itertools.islice(scan, 1):
                expect("scanned rows", rows, rows_of(keys, rows[:, 0]))
            self._client.close()
        self._connect()

    def run(self, stop):
        often = [self.insert, self.find_own, self.find_any] * 4
        sometimes = [self.remove, self.change_text, self.change_map, self.read_pair] * 2
        actions = [*often, *sometimes, self.delete, self.publish, self.disconnect]
        # Each starts at another place, so that even a short soak does everything.
        upcoming = [actions[self._number % len(actions)]]
        while upcoming:
            action = upcoming.pop()
            action()
            self.calls[action.__name__] += 1
            if not stop.is_set():
                upcoming.append(actions[self._random.integers(len(actions))])
        for check in (self.find_own, self.read_text, self.read_map):
            check()
        self._client.close()


def run_clients(address, numbers, clients):
    """Says when they are ready, runs them until its input ends, and prints what happened."""
    stop, errors = threading.Event(), []
    members = [SoakClient(address, number, clients) for number in numbers]

    def run(member):
        try:
            member.run(stop)
        except Exception:
            errors.append(traceback.format_exc())

    threads = [threading.Thread(target=run, args=[member]) for member in members]
    for thread in threads:
        thread.start()
    print("ready", flush=True)
    sys.stdin.read()
    stop.set()
    for thread in threads:
        thread.join()
    calls = sum((member.calls for member in members), Counter())
    print(json.dumps({"calls": calls, "errors": errors}))
