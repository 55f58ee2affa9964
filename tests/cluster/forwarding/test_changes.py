"""One Changes stream for all of a resource's shards, through any node."""

import grpc
import numpy as np
import pytest

import tensortable as tt
from tensortable import admin
from tensortable_core.limits import MIB
from tensortable_core.proto.changes_pb2 import ChangesRequest
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_server import Cluster, Server
from tensortable_server.access.token_edits import add_token
from tensortable_server.access.tokens import Level
from tests.cluster.forwarding.test_access import guarded  # noqa: F401
from tests.cluster.forwarding.test_limits import is_idle
from tests.cluster.nodes.rig import mutable
from tests.support.cluster import Nodes
from tests.support.plain import Stubs, array_of
from tests.support.processes import wait_until

KEYS = np.arange(3000)


class Reader:
    """Applies responses as changes.proto says."""

    def __init__(self, stubs, ref):
        self.stubs, self.ref = stubs, ref
        self.rows, self.cursor, self.resets, self.records, self.specs = {}, None, 0, 0, 0

    def open(self, **options):
        return self.stubs.Changes(ChangesRequest(resource=self.ref, cursor=self.cursor, **options))

    def apply(self, response):
        if response.reset:
            self.rows, self.resets = {}, self.resets + 1
        contents = [response.contents] if response.HasField("contents") else []
        for record in (*contents, *response.records):
            keys = array_of(record.keys).tolist()
            if record.values:
                self.rows.update(zip(keys, array_of(record.values[0]).flat, strict=True))
            else:
                for key in keys:
                    self.rows.pop(key, None)
        self.cursor, self.records = response.cursor, self.records + len(response.records)
        self.specs += response.HasField("spec")
        return response

    def catch_up(self):
        *_, last = map(self.apply, self.open())
        assert last.cursor == last.latest
        return self.rows


def numbers(client, name="t", shards=3):
    table = client.create_table(name, key_dtype="int64", value_dtype="int64", shards=shards)
    table.insert(KEYS, KEYS)
    return table


def rows_of(table):
    return dict(zip(*table.export(), strict=True))


@pytest.mark.parametrize("shards", [1, 3])
def test_a_reader_goes_on_from_any_response_through_any_node(stubs, client, ref, shards):
    table, reader = numbers(client, shards=shards), Reader(stubs, ref("t"))
    calls = 0
    while not reader.cursor or reader.cursor.HasField("download"):
        stream = reader.open(max_bytes=12_000)
        next(it for it in map(reader.apply, stream) if it.HasField("contents"))
        stream.cancel()
        calls += 1
    assert (reader.rows, calls > shards) == (rows_of(table), True)
    table.add(KEYS, KEYS)
    table.remove(KEYS[::2])
    assert reader.catch_up() == reader.catch_up() == rows_of(table)
    assert (reader.resets, reader.specs, reader.records) == (1, 1, 2 * shards)


def test_a_follower_gets_writes_heartbeats_and_one_reset_for_a_publish(nodes, stubs, client, ref):
    table, reader = numbers(client), Reader(stubs, ref("t"))
    stream = reader.open(follow=True)

    def reaches(rows):
        responses = map(reader.apply, stream)
        return next(it for it in responses if it.cursor == it.latest and reader.rows == rows)

    reaches(rows_of(table))
    table.insert(KEYS, -KEYS)
    last, heartbeat = reaches(rows_of(table)), next(stream)
    assert (heartbeat.cursor, heartbeat.records) == (last.cursor, [])
    (other := numbers(client, None, shards=2)).remove(KEYS[5:])
    client.publish({"t": other})
    reaches(rows_of(other))
    assert reader.resets == 2
    client.reset()
    with pytest.raises(grpc.RpcError) as caught:
        list(stream)
    assert caught.value.code() is grpc.StatusCode.NOT_FOUND
    wait_until(lambda: all(map(is_idle, nodes.servers)), "the reads of the shards to end")


def test_an_embeddings_keys_are_its_ids(stubs, client, ref):
    matrix = client.create_embedding("e", KEYS[:, None], mutable=True, shards=3)
    reader, later = Reader(stubs, ref("e")), Reader(stubs, ref("e"))
    (present,) = later.open(latest_only=True)
    later.cursor = present.latest
    assert reader.catch_up() == dict(enumerate(KEYS))
    matrix.update([4, 8], [[-4], [-8]])
    assert later.catch_up() == {4: -4, 8: -8}
    assert reader.catch_up() == dict(enumerate(matrix.export().flat))


def test_new_shards_of_a_static_resource_cause_a_reset(stubs, client, ref):
    client.create_embedding("e", KEYS[:, None], shards=3)
    (reader := Reader(stubs, ref("e"))).catch_up()
    admin.reshard(client, "e", 2)
    assert (reader.catch_up(), reader.resets) == (dict(enumerate(KEYS)), 2)


def test_a_slow_reader_holds_one_response_of_each_shard(start, stack):
    nodes, client = start(1, memory_limit=64 * MIB)
    client.create_embedding("e", np.ones((48, MIB), "uint8"), shards=3)
    (server,), stubs = nodes.servers, stack.enter_context(Stubs(nodes.address))
    held = [
        server._service._budget.forwarded
        for response in stubs.Changes(ChangesRequest(resource=Ref(name="e")))
    ]
    assert len(held) >= 48
    assert 0 < max(held) < 7 * MIB
    next(stream := stubs.Changes(ChangesRequest(resource=Ref(name="e"), follow=True)))
    stream.cancel()
    wait_until(lambda: is_idle(server), "the stream's memory to be given back")


def test_the_shards_check_the_readers_own_token(url, tmp_path, stack, guarded):  # noqa: F811
    options, writer = guarded
    nodes = stack.enter_context(Nodes(url, 1, **options))
    mutable(stack.enter_context(tt.connect(nodes.address, token=writer)), shards=2)
    # Only the node without the shards knows the second token.
    (own := tmp_path / "own").write_bytes(options["tokens"].read_bytes())
    stranger = add_token(own, {"*": Level.ADMIN}, None)[1]
    entry = stack.enter_context(Server(tokens=own, cluster=Cluster(etcd=url, **options["cluster"])))
    request = ChangesRequest(resource=Ref(name="counts"))
    for token, reason in ((writer, None), (stranger, "BAD_TOKEN")):
        with Stubs(entry.address, token) as stubs:
            assert stubs.outcome("Changes", request).reason == reason
