"""What the tests of nodes look at: etcd's keys, the nodes' files, and a reader's answers."""

import subprocess
import threading
from contextlib import closing

import numpy as np

import tensortable as tt
from tensortable_core.proto.cluster_records_pb2 import ResourceRecord
from tensortable_server import Cluster
from tensortable_server.cluster.etcd import Etcd
from tensortable_server.cluster.identity import read_identity
from tensortable_server.cluster.options import EtcdOptions
from tests.support.folders import paths_under
from tests.support.processes import wait_until

ROWS = np.arange(4000, dtype="float32").reshape(500, 8)
KEYS = np.arange(60)


def etcd_at(url):
    return closing(Etcd(EtcdOptions.of(Cluster(etcd=url))))


def etcdctl(etcd, *arguments):
    command = ["etcdctl", "--endpoints", etcd.url, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def keys_in(url, prefix=""):
    """The values by key, without the prefix."""
    with etcd_at(url) as etcd:
        entries, _ = etcd.get_all()
    return {it.key.removeprefix(prefix): it.value for it in entries if it.key.startswith(prefix)}


def records_in(url):
    return [*map(ResourceRecord.FromString, keys_in(url, "resources/").values())]


def settled(url):
    """The records, once nothing is moving or waiting to be deleted."""

    def look():
        records = records_in(url)
        return not any(each.moves or each.tombstones for each in records) and [records]

    return wait_until(look, "the moves and deletions to end")[0]


def node_id(data_dir):
    return read_identity(data_dir).node_id


def stored(folder):
    """The folder of each shard in this data directory, or in any below it."""
    return [path for path in paths_under(folder) if path.parent.name == "resources"]


def static(client, name="rows", **spread):
    return client.create_embedding(name, ROWS, **spread)


def mutable(client, name="counts", **spread):
    table = client.create_table(name, key_dtype="int64", value_dtype="int64", **spread)
    table.insert(KEYS, KEYS * 10)
    return table


def is_whole(handle):
    if isinstance(handle, tt.Embedding):
        return np.array_equal(handle.lookup(np.arange(len(ROWS))), ROWS)
    return np.array_equal(handle.find(KEYS, default=-1), KEYS * 10)


class Reader(threading.Thread):
    """Reads "rows" for as long as it is entered. No read may fail, or be wrong."""

    def __init__(self, address):
        super().__init__(daemon=True)
        self._address, self._ending = address, threading.Event()
        self._reads, self._failure = 0, None

    def run(self):
        try:
            with tt.connect(self._address) as client:
                rows = client.open_embedding("rows")
                while not self._ending.wait(0.005):
                    assert is_whole(rows)
                    self._reads += 1
        except Exception as error:
            self._failure = error

    def _read_again(self):
        reads = self._reads + 2
        wait_until(lambda: self._reads >= reads or self._failure, "a read")

    def __enter__(self):
        self.start()
        self._read_again()

    def __exit__(self, *exception):
        try:
            self._read_again()
        finally:
            self._ending.set()
            self.join()
        if self._failure:
            raise self._failure
