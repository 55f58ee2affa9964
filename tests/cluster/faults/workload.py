"""Clients that read, insert, add and step two replicated tables, and record what they see."""

import itertools
import math
import random
import threading
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from functools import partial

import numpy as np

import tensortable as tt
from tensortable_core.sharding import shards_of_keys
from tests.cluster.faults.history import History, Operation
from tests.support.processes import wait_until

# No fault may stall a call for over 10 seconds.
PATIENT = 10.5
# A call with this timeout fails in a failover, and leaves its write in doubt.
HASTY = 1.0
_NAMES = ("first", "second")
_SHARDS = 3
_KEYS_PER_SHARD = 2
_PAUSE_SECONDS = 0.05
_UNANSWERED = (tt.UnavailableError, tt.DeadlineExceededError)


class Workload(ExitStack):
    """Each job has a client and a thread. Values are whole numbers that float32 holds exactly."""

    def __init__(self, address, seed):
        super().__init__()
        self.history, self.problems, self.doubtful_writes = History(), [], 0
        self._address, self._seed = address, seed
        self._calls, self._longest = Counter(), 0.0
        self._is_over, self._threads = threading.Event(), []
        self._starts, self._fed = itertools.count(0, 100), {}

    def start(self):
        client = self.enter_context(tt.connect(self._address))
        types = {"key_dtype": "int64", "value_dtype": "float32", "optimizer": tt.Sgd(1.0)}
        self._tables = [
            client.create_table(name, **types, shards=_SHARDS, replicas=3) for name in _NAMES
        ]
        self.callback(self._stop)
        self._feed = self._open()[1][0].changes(timeout=PATIENT)
        self._run("feed", self._follow_feed)
        self.move_to_new_keys()
        everything = ["read", "insert", "add", "add", "step", "step", "step both"]
        jobs = {f"patient {number}": (everything, PATIENT) for number in range(2)}
        jobs |= {"hasty": (everything, HASTY), "reader": (["read"], PATIENT)}
        for name, (actions, timeout) in jobs.items():
            rng, (client, tables) = random.Random(f"{self._seed} {name}"), self._open()
            # This one stays longest with a deposed primary. A write would make it look for the new
            # one, and so would a name, which a node that is cut off soon refuses.
            tables = client.pin(*tables) if name == "reader" else tables
            self._repeat(name, partial(self._call, name, client, tables, rng, actions, timeout))
        mirror = self.enter_context(self._open()[1][1].mirror(live=True))
        self._repeat("mirror", partial(self._read_mirror, mirror))

    def move_to_new_keys(self):
        """Writes in doubt pile up on a key and slow the check. It waits for the feed to follow."""
        candidates = np.arange(100) + next(self._starts)
        shards = shards_of_keys(candidates, _SHARDS)
        keys = [
            int(it) for at in range(_SHARDS) for it in candidates[shards == at][:_KEYS_PER_SHARD]
        ]
        for table in self._tables:
            write = partial(table.insert, keys, [0] * len(keys), timeout=PATIENT)
            self._write("set-up", [table], keys, "insert", 0, write)
        self._keys = keys
        wait_until(lambda: self.problems or self._fed.keys() >= set(keys), "the feed", PATIENT)

    def wait_for_progress(self):
        """Of every job but the hasty one, whose calls may all fail on a busy machine."""
        goals = {name: count + 5 for name, count in self._calls.items() if name != "hasty"}
        wait_until(
            lambda: self.problems or all(self._calls[name] >= goals[name] for name in goals),
            "every client to go on",
        )

    def take_longest_stall(self):
        longest, self._longest = self._longest, 0.0
        return longest

    def check(self):
        """Stops the jobs, reads every row, and raises for anything that went wrong."""
        self._is_over.set()
        for thread in self._threads[1:]:
            thread.join()
        keys = list(range(next(self._starts)))
        rows = [self._read("audit", table, keys, PATIENT) for table in self._tables]
        self.history.check()
        assert not self.problems, "\n".join(self.problems)
        present = {
            key: value for key, value in zip(keys, rows[0], strict=True) if value is not None
        }
        wait_until(lambda: self._fed == present, "the feed to give the final rows")

    def _stop(self):
        self._is_over.set()
        if self._threads:
            self._feed.close()
        for thread in self._threads:
            thread.join()

    def _open(self):
        client = self.enter_context(tt.connect(self._address))
        return client, [client.open_table(name) for name in _NAMES]

    def _run(self, name, job):
        def run():
            try:
                job()
            except Exception:
                self.problems.append(f"{name}, at {time.time():.2f}: {traceback.format_exc()}")

        self._threads.append(thread := threading.Thread(target=run, name=name))
        thread.start()

    def _repeat(self, name, call):
        def repeat():
            while not self._is_over.wait(_PAUSE_SECONDS):
                start = time.monotonic()
                try:
                    call()
                    self._calls[name] += 1
                except _UNANSWERED:
                    if name != "hasty":
                        raise
                finally:
                    self._longest = max(self._longest, time.monotonic() - start)

        self._calls[name] = 0
        self._run(name, repeat)

    def _call(self, name, client, tables, rng, actions, timeout):
        action, table = rng.choice(actions), rng.choice(tables)
        keys, amount = rng.sample(self._keys, rng.randint(1, 4)), rng.randint(1, 9999)
        amounts = np.full(len(keys), amount, "float32")
        if action == "read":
            self._read(name, table, keys, timeout)
        elif action == "step both":
            batch = client.batch()
            for each in tables:
                batch = batch.apply_gradients(each, keys, -amounts)
            self._write(name, tables, keys, "add", amount, partial(batch.run, timeout=timeout))
        elif action == "step":
            write = partial(table.apply_gradients, keys, -amounts, timeout=timeout)
            self._write(name, [table], keys, "add", amount, write)
        else:
            write = partial(getattr(table, action), keys, amounts, timeout=timeout)
            self._write(name, [table], keys, action, amount, write)

    def _write(self, name, tables, keys, action, amount, write):
        start, end = time.monotonic(), math.inf
        try:
            write()
            end = time.monotonic()
        finally:
            self.doubtful_writes += end == math.inf
            for table, key in itertools.product(tables, keys):
                self.history.record((table.name, key), Operation(action, amount, start, end, name))

    def _read(self, name, table, keys, timeout, start=None):
        start = start or time.monotonic()
        values, found = table.find_with_mask(keys, 0, timeout=timeout)
        values = np.where(found, values.astype(object), None).tolist()
        self._record_reads(name, table.name, keys, values, start)
        return values

    def _record_reads(self, name, table, keys, values, start):
        end = time.monotonic()
        for key, value in zip(keys, values, strict=True):
            self.history.record((table, key), Operation("read", value, start, end, name))

    def _read_mirror(self, mirror):
        """After `sync`, a mirror's read is as fresh as the server's."""
        start = time.monotonic()
        mirror.sync(timeout=PATIENT)
        self._read("mirror", mirror, self._keys, PATIENT, start)

    def _follow_feed(self):
        """The feed may lag, but each of its rows is one that the key has held."""
        for number, change in enumerate(self._feed):
            assert not (change.reset and number), "the feed was reset"
            keys, values = change.keys.tolist(), change.values.tolist()
            self._record_reads("feed", _NAMES[0], keys, values, -math.inf)
            self._fed.update(zip(keys, values, strict=True))
