"""What a load, a copy or a publish keeps of the shards and replicas that it replaces."""

import numpy as np
import pytest

import tensortable as tt
from tensortable import admin
from tensortable_cli.main import run

MATRIX = np.arange(60, dtype="float32").reshape(30, 2)


def spread(client, name):
    (info,) = [each for each in client.list_resources() if each.name == name]
    return info.shards, info.replicas


@pytest.fixture
def vocabulary(tmp_path):
    path = tmp_path / "vocab.txt"
    path.write_text("".join(f"word{number}\n" for number in range(30)))
    return path


def test_a_load_keeps_the_shards_and_replicas_that_are_not_given(start, vocabulary):
    nodes, client = start()
    client.load_table("v", vocabulary, shards=3, replicas=2)
    client.load_table("v", vocabulary, replace=True)
    assert spread(client, "v") == (3, 2)
    load = ["load", "v", str(vocabulary), "--replace", "--address", nodes.address]
    assert (run(load), spread(client, "v")) == (0, (3, 2))
    assert (run([*load, "--shards", "1"]), spread(client, "v")) == (0, (1, 2))
    client.create_embedding("e", MATRIX, shards=2, replicas=3)
    client.create_embedding("e", -MATRIX, replace=True)
    assert spread(client, "e") == (2, 3)


def test_a_copy_has_its_sources_shards_and_a_checkpoint_records_them(start, tmp_path):
    _, client = start()
    source = client.create_embedding("e", MATRIX, mutable=True, shards=3)
    source.copy("copy")
    source.copy("whole", shards=1)
    source.save(tmp_path / "e.parquet", state=True)
    client.load_embedding("resumed", tmp_path / "e.parquet")
    client.load_embedding("two", tmp_path / "e.parquet", shards=2)
    shards = {info.name: info.shards for info in client.list_resources()}
    assert shards == {"e": 3, "copy": 3, "whole": 1, "resumed": 3, "two": 2}


def test_a_sharded_checkpoint_loads_on_a_lone_server(start, tmp_path, server, container):
    _, client = start()
    client.create_embedding("e", MATRIX, shards=3).save(tmp_path / "e.arrow", state=True)
    with tt.connect(server.address, container=container) as lone:
        assert np.array_equal(lone.load_embedding(None, tmp_path / "e.arrow").export(), MATRIX)


def test_a_name_that_is_published_over_keeps_its_replicas(start):
    nodes, client = start()
    served = client.create_embedding("e", MATRIX, shards=3, replicas=2)
    trained = client.create_embedding("trained", -MATRIX, mutable=True, shards=3)
    client.publish({"e": trained.copy(None)})
    nodes.servers[0].stop()
    assert spread(client, "e") == (3, 2)
    assert np.array_equal(served.lookup(np.arange(30)), -MATRIX)


def test_a_name_with_a_shard_down_is_not_ready_and_can_be_replaced(start, vocabulary, capsys):
    nodes, client = start()
    client.load_table("v", vocabulary, mutable=True, shards=3)
    address = ["--address", nodes.servers[0].address]
    assert run(["wait", "v", *address]) == 0
    nodes.servers[2].stop()
    assert run(["wait", "v", "--timeout", "1", *address]) != 0
    assert "no node answers for shard" in capsys.readouterr().err
    assert run(["load", "v", str(vocabulary), "--replace", *address]) == 0
    assert run(["wait", "v", *address]) == 0
    info = client.open_table("v").info()
    assert (info.size, info.shards, info.mutable) == (30, 3, True)


def test_status_has_a_mutable_shards_present_size(start, cluster_command):
    nodes, client = start()
    table = client.create_table("t", key_dtype="int64", value_dtype="int64", shards=2)
    table.insert(np.arange(50_000), np.arange(50_000))
    shards = cluster_command(nodes.address, "status", "--json").json["shards"]
    assert sum(shard["nbytes"] for shard in shards) == table.info().nbytes > 800_000


def test_a_name_does_not_move_while_the_new_replicas_cannot_be_fetched(start, tmp_path):
    token = tmp_path / "peer-token"
    token.write_text("no fetch works with this")
    _, client = start(2, cluster={"peer_token_file": token})
    served = client.create_embedding("e", MATRIX, replicas=2)
    draft = client.create_embedding(None, -MATRIX)
    with pytest.raises(tt.UnavailableError, match="up, and shard 0 has 1") as caught:
        client.publish({"e": draft}, timeout=3)
    assert caught.value.reason == "REPLICATING"
    assert np.array_equal(served.export(), MATRIX)
    token.write_text("")
    client.publish({"e": draft})
    assert np.array_equal(served.export(), -MATRIX)


def test_another_kind_keeps_the_counts_and_errors_say_where_they_came_from(start, vocabulary):
    nodes, client = start(2)
    client.create_embedding("v", MATRIX, shards=3, replicas=2)
    client.load_table("v", vocabulary, replace=True)
    assert spread(client, "v") == (3, 2)
    hint = "replicas=2 is kept from the resource that has the name; give `replicas`"
    with pytest.raises(tt.AlreadyExistsError):
        client.load_table("v", vocabulary, mutable=True)
    capped = client.create_table(key_dtype="int64", value_dtype="int64", max_rows=2)
    capped.save(checkpoint := vocabulary.with_name("capped.arrow"), state=True)
    with pytest.raises(tt.FailedPreconditionError, match="shards=3 is kept"):
        client.load_table("v", checkpoint, replace=True, mutable=True, replicas=1)
    nodes.servers[1].stop()
    client.load_table("v", vocabulary, replace=True)
    assert spread(client, "v") == (3, 2)
    admin.drain(client, nodes.servers[1].address, undo=False)
    with pytest.raises(tt.FailedPreconditionError, match=hint):
        client.load_table("v", vocabulary, replace=True)
    client.load_table("v", vocabulary, replace=True, replicas=1)
    assert spread(client, "v") == (3, 1)
