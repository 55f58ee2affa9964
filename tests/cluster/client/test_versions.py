"""Names that move while clients read and write, and a node that hears of it late."""

import threading
from typing import NamedTuple

import numpy as np
import pytest

import tensortable as tt
from tensortable._cluster.fan_out import FanOut
from tensortable_server import Cluster, Server
from tests.cluster.client.samples import (
    KEYS,
    ONES,
    SHARDS,
    addresses_of,
    counters,
    filled,
    repeating,
)
from tests.support.cluster import Nodes
from tests.support.proxy import Proxy, Valve


class Laggard(NamedTuple):
    """One of three nodes. What etcd tells it goes through the valve `news`."""

    address: str
    news: Valve
    # Of this node, and of another.
    client: tt.Client
    admin: tt.Client


@pytest.fixture
def laggard(etcd):
    url = etcd.new_cluster_url()
    with (
        Proxy(direct := f"127.0.0.1:{etcd.port}") as proxy,
        Server(cluster=Cluster(etcd=url.replace(direct, proxy.address))) as late,
        Nodes(url, count=2) as others,
        tt.connect(late.address) as client,
        tt.connect(others.address) as admin,
    ):
        yield Laggard(late.address, proxy.replies, client, admin)
        proxy.replies.open()


def version_of(client, number, replicas=2):
    return {
        "a": filled(client, None, number, shards=3, replicas=replicas),
        "b": filled(client, None, number, replicas=replicas),
    }


def version_reader(client):
    """Each call checks that it read one version, and no older one than before."""
    a, b, seen = client.open_embedding("a"), client.open_embedding("b"), [0]

    def read():
        first, second = client.batch().lookup(a, KEYS).lookup(b, KEYS).run()
        (version,) = {*first.flat, *second.flat}
        assert version >= seen[-1]
        seen.append(version)
        return version

    return read


@pytest.mark.parametrize("publishes", [4, pytest.param(60, marks=pytest.mark.long)])
def test_a_batch_never_mixes_versions(client, other, publishes):
    client.publish(version_of(client, 0))
    with repeating(version_reader(client), version_reader(other)) as run_more:
        for number in range(1, publishes):
            client.publish(version_of(client, number))
            run_more(2)


def test_nor_does_it_when_one_node_is_behind(laggard):
    admin = laggard.admin
    admin.publish(version_of(admin, 0))
    read, new = version_reader(laggard.client), version_of(admin, 1)
    assert read() == 0
    laggard.news.hold()
    admin.publish(new)
    # The client's only address is the node that knows no better, and yet it finds out.
    assert [read() for _ in range(30)][-1] == 1


def test_a_batch_waits_for_a_node_that_is_behind_rather_than_mix(laggard):
    admin = laggard.admin
    admin.publish(version_of(admin, 0, replicas=1))
    a, b = admin.open_embedding("a"), admin.open_embedding("b")
    batch, new = admin.batch().lookup(a, KEYS).lookup(b, KEYS), version_of(admin, 1, replicas=1)
    assert not np.any(batch.run())
    laggard.news.hold()
    admin.publish(new)
    with pytest.raises(tt.UnavailableError, match="shard"):
        batch.run(timeout=1.5)
    laggard.news.open()
    assert np.all(batch.run())


def test_once_publish_returns_even_a_slow_node_knows(laggard):
    admin = laggard.admin
    old, new = counters(admin, "t").pin(), counters(admin, None)
    (shard,) = [at for at, each in enumerate(addresses_of(admin, old)) if laggard.address in each]
    table, key = laggard.client.open_table("t"), KEYS[shard == SHARDS][0]
    laggard.news.hold()
    threading.Timer(0.2, laggard.news.open).start()
    admin.publish({"t": new})
    table.add([key], [1])
    assert (old.find(key), new.find(key)) == (0, 1)


@pytest.fixture
def midway(monkeypatch):
    """Has a change made once the next call to several nodes has reached the first."""
    real = FanOut.try_once

    def call(change):
        def try_once(fan_out, calls, deadline):
            if len(calls) > 1:
                monkeypatch.setattr(FanOut, "try_once", real)
                real(fan_out, calls[:1], deadline)
                change()
                calls = calls[1:]
            real(fan_out, calls, deadline)

        monkeypatch.setattr(FanOut, "try_once", try_once)

    return call


def test_a_write_whose_name_moves_midway_stays_with_one_resource(client, other, midway):
    old, table = counters(other, "t").pin(), client.open_table("t")
    new = counters(other, None)
    midway(lambda: other.publish({"t": new}))
    table.add(KEYS, ONES)
    assert (set(old.find(KEYS)), set(new.find(KEYS))) == ({1}, {0})
    table.add(KEYS, ONES)
    assert (set(old.find(KEYS)), set(new.find(KEYS))) == ({1}, {1})


def test_a_table_deleted_midway_takes_no_other_steps_of_the_batch_with_it(client, other, midway):
    doomed, kept = counters(client, "doomed"), counters(client, "kept")
    batch = client.batch().apply_gradients(doomed, KEYS, ONES).apply_gradients(kept, KEYS, ONES)
    batch.run()
    midway(other.open_table("doomed").delete)
    batch.run()
    assert set(kept.find(KEYS)) == {-2}
