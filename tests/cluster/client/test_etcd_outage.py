import signal

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.limits import MIB
from tests.cluster.client.samples import KEYS, ONES, counters, filled
from tests.support.cluster import Etcd, Nodes


@pytest.fixture(scope="module", params=["killed", pytest.param("paused", marks=pytest.mark.long)])
def outage(request, etcd, tmp_path_factory):
    """A cluster whose own etcd is down, a client from before, and a handle that it pinned."""
    with (
        Etcd(tmp_path_factory.mktemp("etcd")) as own,
        Nodes(own.url) as nodes,
        tt.connect(nodes.address) as client,
    ):
        counters(client, "t")
        client.create_table(
            "wide", key_dtype="int64", value_dtype="uint8", value_shape=MIB, shards=2
        )
        pinned = filled(client, "e", 5, shards=3, replicas=2).pin()
        own.process.send_signal(signal.SIGKILL if request.param == "killed" else signal.SIGSTOP)
        yield nodes, client, pinned
        own.process.send_signal(signal.SIGCONT)


def test_rows_are_read_and_written_by_old_clients_and_new(outage, tmp_path):
    nodes, old, pinned = outage
    with tt.connect(nodes.servers[1].address) as new:
        for client in (old, new):
            table, words = counters(client, "t"), client.open_embedding("e")
            table.add(KEYS, ONES)
            batch = client.batch().apply_gradients(table, KEYS, -ONES).find(table, KEYS)
            _, found, rows = batch.lookup(words, KEYS).run()
            assert (set(found), set(rows.flat), table.size()) == ({2}, {5}, 60)
            assert len(client.list_resources()) == 3
    pinned.save(tmp_path / "e.npy")
    with pinned.mirror(tmp_path) as mirror:
        assert np.array_equal(np.load(tmp_path / "e.npy"), mirror.export())


def test_so_is_a_write_that_goes_in_parts(outage):
    wide = outage[1].open_table("wide")
    wide.insert(range(65), np.repeat(np.arange(65, dtype="uint8"), MIB).reshape(65, MIB))
    assert (wide.size(), wide.find([0, 64])[:, -1].tolist()) == (65, [0, 64])


def test_changes_to_the_catalog_say_why_they_fail(outage):
    with tt.connect(outage[0].address, wait_for_ready=False) as client:
        table = client.open_table("t")
        for change in (
            lambda: counters(client, "new"),
            lambda: client.publish({"new": table}),
            *(table.pin, table.copy, table.delete, client.reset),
        ):
            with pytest.raises(tt.UnavailableError, match="etcd") as caught:
                change()
            assert caught.value.reason == "CATALOG_DOWN"
    with pytest.raises(tt.UnavailableError, match="etcd"):
        outage[1].reset(timeout=0.5)
    assert not outage[1].open_table("t").contains(-1)
