"""Writes of many map entries, and of only absent keys, through groups, retries and crashes."""

import random
from functools import partial

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.packed_tensors import pack
from tensortable_core.proto.resource_pb2 import Ref, WriteId
from tensortable_core.proto.tables_pb2 import InsertRequest
from tensortable_core.proto.tensor_maps_pb2 import InsertEntriesRequest
from tensortable_core.wire import methods
from tests.client.training.tables import floats, state_of
from tests.server.storage.groups import together
from tests.server.storage.serving import everything, folder_of, recovered, restart, serving
from tests.support.plain import Stubs, tensor


def packed(numbers):
    return tensor([pack(np.array(number)) for number in numbers], "bytes")


@pytest.mark.parametrize(("keys", "count", "bits"), [([1, 2, 1, 3], 2, b"\x0a"), ([1], 0, b"")])
@pytest.mark.parametrize("kind", ["table", "map"])
def test_a_retry_after_a_restart_is_told_what_the_first_attempt_stored(
    data, kind, keys, count, bits
):
    write_id, ref = WriteId(writer=b"w", sequence=1), Ref(name="r")
    with serving(data) as (server, client):
        if kind == "table":
            resource = client.create_table("r", key_dtype="int64", value_dtype="int64")
            rpc, erase = "InsertAbsent", resource.remove
            request = InsertRequest(
                write_id=write_id, table=ref, keys=tensor(keys), values=[tensor(keys)]
            )
        else:
            resource = client.create_map("r")
            rpc, erase = "InsertEntries", resource.erase
            request = InsertEntriesRequest(
                write_id=write_id,
                map=ref,
                keys=packed(keys),
                values=packed(keys),
                keep_existing=True,
            )
        resource.insert(1, 0)
        for attempt in range(3):
            with Stubs(server.address) as stubs:
                (reply,) = stubs.complete(rpc, request)
            assert (reply.count, reply.bits) == (count, bits)
            if not attempt:
                erase(1)
            else:
                restart(server)
        assert sorted(everything(client)["r"]) == sorted(set(keys) - {1})


def test_a_torn_write_of_many_entries_leaves_none_of_them(data):
    with serving(data) as (_, client):
        cache = client.create_map("m")
        cache.insert_many([1, 2], [10, 20])
        (journal,) = folder_of(data, cache).glob("*.journal")
        before = journal.read_bytes()
        cache.insert_many([2, 3, 4], [21, 30, 40])
        record = journal.read_bytes()[len(before) :]
    for length in (len(record) // 2, len(record) - 1):
        journal.write_bytes(before + record[:length])
        assert recovered(data) == {"m": {1: 10, 2: 20}}
    journal.write_bytes(before + record)
    assert recovered(data) == {"m": {1: 10, 2: 21, 3: 30, 4: 40}}


def test_a_group_of_a_maps_writes_ends_as_they_would_in_turn(data):
    with serving(data) as (server, client):
        cache = client.create_map("m")
        calls = [
            lambda: cache.insert_many([1, 2], [10, 20]).tolist(),
            lambda: cache.insert(2, 21, overwrite=False),
            lambda: cache.erase_many([1]),
            lambda: cache.erase_many([2, 1]),
            lambda: cache.insert_many([1, 2], [11, 22], overwrite=False).tolist(),
        ]
        outcomes = together(server, [cache], calls)
        assert outcomes == [[True, True], False, None, "KEY_NOT_FOUND", [True, False]]
        restart(server)
        assert everything(client) == {"m": {1: 11, 2: 20}}


@pytest.mark.parametrize(
    "options",
    [
        {"ttl": 2.5, "optimizer": tt.Adam(0.1)},
        {"max_rows": 12},
        {"max_rows": 12, "evict": "least_frequent"},
    ],
)
def test_a_group_stores_the_absent_keys_that_its_writes_would_in_turn(data, client, clock, options):
    def write(action, keys, table):
        if action == "remove":
            return table.remove(keys)
        stored = table.insert(keys, np.float32(keys) + len(action), overwrite=action == "insert")
        return None if stored is None else stored.tolist()

    rng = random.Random(0)
    with serving(data) as (server, durable):
        twin, table = (floats(each, "t", **options) for each in (client, durable))
        for _ in range(12):
            actions = rng.choices(["insert", "absent only", "remove"], [2, 5, 1], k=5)
            writes = [partial(write, action, rng.choices(range(30), k=2)) for action in actions]
            outcomes = together(server, [table], [partial(each, table) for each in writes])
            assert outcomes == [each(twin) for each in writes]
            clock.advance(rng.randrange(2))
        restart(server)
        assert state_of(table) == state_of(twin)


def test_a_server_that_lacks_the_call_overwrites_nothing(data):
    with serving(data) as (server, client):
        table = client.create_table("t", key_dtype="int64", value_dtype="int64")
        table.insert(1, 10)
        del server._service._dispatcher.routes[methods.INSERT_ABSENT.path]
        with pytest.raises(tt.TensorTableError, match="no method"):
            table.insert(1, 11, overwrite=False)
        assert table.find(1) == 10
