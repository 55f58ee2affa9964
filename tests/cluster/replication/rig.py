"""Nodes in this process, and what the tests of replication do to them."""

import threading
from unittest import mock

import numpy as np

import tensortable as tt
from tensortable import admin
from tensortable_server.replication.replica import Replica
from tests.cluster.nodes.rig import KEYS
from tests.support.processes import wait_until


class Rig:
    def __init__(self, nodes, client):
        self.nodes, self.client = nodes, client

    def shards(self, name="counts"):
        layouts = (each.layout for each in admin.cluster_status(self.client).resources)
        return next(each.shards for each in layouts if name in each.description.names)

    def server(self, node):
        (address,) = (it.address for it in admin.cluster_status(self.client).nodes if it.id == node)
        return next(each for each in self.nodes.servers if each.address == address)

    def holders(self, name="counts"):
        """The servers of shard 0, with its primary first."""
        replicas = self.shards(name)[0]
        return [self.server(node) for node in (*replicas.nodes, *replicas.followers)]

    def folder(self, server):
        return self.nodes._folder / f"node-{self.nodes.servers.index(server)}"

    def wait_for_copies(self, count, name="counts"):
        def has_them():
            return all(len(each.in_sync) + 1 == count for each in self.shards(name))

        wait_until(has_them, f"{count} replicas to be in sync")

    def hand_over(self, name="counts"):
        """Has a follower lead shard 0."""
        self.wait_for_copies(len(self.nodes.servers), name)
        (old,) = self.shards(name)[0].nodes
        admin.drain(self.client, old, undo=False)
        wait_until(lambda: self.shards(name)[0].nodes != [old], "the handover")
        admin.drain(self.client, old, undo=True)


def crash(server):
    """Stops a node, which hands nothing over."""
    with mock.patch.object(Replica, "leave"):
        server.stop()


def counts(client, name="counts", **options):
    table = client.create_table(name, key_dtype="int64", value_dtype="int64", **options)
    table.insert(KEYS, np.zeros_like(KEYS))
    return table


class Adders:
    """Threads that add 1 to each row while this is entered. Every add must be there, once."""

    def __init__(self, table):
        self._table, self._ending = table, threading.Event()
        self._added, self._failures = [], []
        self._threads = [threading.Thread(target=self._add, daemon=True) for _ in range(2)]

    def _add(self):
        try:
            while not self._ending.wait(0.01):
                self._table.add(KEYS, np.ones_like(KEYS))
                self._added.append(None)
                least = len(self._added)
                assert self._table.find(KEYS).min() >= least
        except (tt.TensorTableError, AssertionError) as error:
            self._failures.append(error)

    def go_on(self):
        count = len(self._added) + 4
        wait_until(lambda: len(self._added) >= count or self._failures, "more adds")

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.go_on()
        return self

    def __exit__(self, kind, *exception):
        try:
            kind or self.go_on()
        finally:
            self._ending.set()
            for thread in self._threads:
                thread.join()
        if self._failures:
            raise self._failures[0]
        assert kind or set(self._table.find(KEYS).tolist()) == {len(self._added)}
