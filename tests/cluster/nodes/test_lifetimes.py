import sys

import pytest

import tensortable as tt
from tensortable._cluster.allocation import Allocator
from tests.cluster.nodes.rig import is_whole, keys_in, mutable, records_in, static, stored
from tests.support.processes import start_function, wait_until


def hold_on(address, when):
    def wait(*_, **__):
        print("ready", flush=True)
        sys.stdin.read()

    client = tt.connect(address)
    if when == "before its commit":
        Allocator.commit = wait
    with static(client, None, shards=3, replicas=2):
        wait()


@pytest.mark.parametrize("when", ["holding a private resource", "before its commit"])
def test_a_client_that_dies_leaves_no_file_and_no_key(start, url, tmp_path, when):
    nodes, _ = start(lease_seconds=2)
    with start_function(hold_on, nodes.address, when) as process:
        assert process.stdout.readline() == "ready\n"
        assert len(stored(tmp_path)) == 6
        process.kill()
    wait_until(lambda: not records_in(url), "the resource to be freed")
    assert stored(tmp_path) == []
    # Receipts go with a lease of their own.
    kinds = {key.split("/")[0] for key in keys_in(url)}
    assert kinds <= {"head", "etcd-log", "nodes", "up", "name-leases", "receipts"}


def test_a_node_that_was_away_drops_what_was_deleted_and_no_more(start, url, tmp_path):
    nodes, client = start()
    doomed, kept = mutable(client, "doomed", shards=3), mutable(client, "kept", shards=3)
    nodes.servers[2].stop()
    doomed.delete()
    wait_until(lambda: len(stored(tmp_path)) == 4, "the other two to delete theirs")
    assert len(records_in(url)) == 2
    nodes.servers[2].start()
    wait_until(lambda: len(records_in(url)) == 1, "the last tombstone to go")
    assert len(stored(tmp_path)) == 3
    assert is_whole(kept)


def test_a_pin_outlives_the_name_and_a_restart_of_every_node(start, url, tmp_path):
    nodes, client = start(2)
    table = mutable(client, shards=2)
    with table.pin() as pinned:
        table.delete()
        for server in nodes.servers:
            server.stop()
            server.start()
        assert is_whole(pinned)
    wait_until(lambda: not records_in(url), "the resource to be freed")
    assert stored(tmp_path) == []


def test_records_too_large_for_one_transaction_are_freed_in_several(start, url):
    _, client = start(1)
    fields = {f"{number:0200}": "int8" for number in range(1000)}
    for number in range(9):
        client.create_table(f"t{number}", key_dtype="int64", value_dtype=fields, mutable=False)
    assert sum(record.ByteSize() for record in records_in(url)) > 1.5 * 2**20
    client.reset()
    wait_until(lambda: not records_in(url), "the resources to be freed")
