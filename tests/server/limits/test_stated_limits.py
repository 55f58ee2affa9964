"""Each limit is refused with a message that names it."""

import numpy as np
import pytest

import tensortable as tt
from tensortable_core import limits
from tensortable_core.limits import GIB, MIB
from tensortable_core.proto.catalog_pb2 import CreateRequest
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_core.proto.leases_pb2 import GrantRequest, LeaseRequest
from tensortable_core.proto.rows_pb2 import PoolRequest
from tensortable_core.proto.tables_pb2 import FindRequest
from tensortable_core.proto.tensor_pb2 import Tensor
from tensortable_core.wire import methods
from tests.server.limits.probes import announcing, rows_for, wait_until_holding, wide_table
from tests.support.plain import Stubs, tensor


def creation(name="new", container="default", fields=({"dtype": "DTYPE_INT8"},)):
    spec = {"kind": "KIND_TABLE", "key_dtype": "DTYPE_INT64", "fields": fields, "mutable": True}
    return CreateRequest(destination={"container": container, "name": name}, spec=spec)


def finding(keys):
    return FindRequest(table={"name": "t"}, keys=keys)


def hollow(*shape, dtype="DTYPE_INT64"):
    return Tensor(dtype=dtype, shape=shape)


TOO_MUCH = {
    "name": ("Create", lambda: creation("n" * 1025), "1,024 bytes"),
    "container": ("Create", lambda: creation(container="c" * 1025), "1,024 bytes"),
    "fields": ("Create", lambda: creation(fields=[{}] * 4097), "4,096 fields"),
    "row": (
        "Create",
        lambda: creation(fields=[{"dtype": "DTYPE_INT8", "shape": [GIB + 1]}]),
        "1 GiB",
    ),
    "rank": ("Find", lambda: finding(hollow(*[0] * 33)), "limit is 32"),
    "elements": ("Find", lambda: finding(hollow(1 << 41, 0)), "1,099,511,627,776 elements"),
    "key": ("Find", lambda: finding(tensor([bytes(16 * MIB + 1)], "bytes")), "16 MiB"),
    "message fields": ("Find", lambda: b"\x30\x01" * 70_000, "65,536 fields"),
    "request without tensors": ("AddPins", lambda: b"\x12\x00" * (4 * MIB + 1), "8 MiB"),
    "empty rows": (
        "CreateEmbedding",
        lambda: CreateEmbeddingRequest(destination={"name": "z"}, rows=hollow(1 << 33, 0)),
        "4,294,967,296",
    ),
    "empty bags": (
        "StreamPool",
        lambda: PoolRequest(resource={"name": "e"}, keys=hollow(1 << 30, 0)),
        "1,048,576 bags",
    ),
    "answer in one message": (
        "Pool",
        lambda: PoolRequest(resource={"name": "e"}, keys=hollow(1 << 17, 0)),
        "64 MiB",
    ),
}


@pytest.mark.parametrize("what", TOO_MUCH)
def test_a_request_past_a_limit_is_refused_by_name_and_leaves_nothing(start, own, what):
    server, client = start()
    client.create_table("t", key_dtype="bytes", value_dtype="int8")
    client.create_embedding("e", rows_for([1]))
    rpc, request, limit = TOO_MUCH[what]
    refusal = own(Stubs(server.address)).refusal(rpc, request())
    assert refusal.code in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED")
    assert limit in refusal.message
    client.reset()
    wait_until_holding(server)


@pytest.mark.parametrize(
    ("method", "size", "limit"),
    [
        (methods.INSERT, 2**64 - 1, "limit is 16 GiB"),
        (methods.INSERT, 8 * GIB, "memory limit"),
        (methods.RENEW, 9 * MIB, "limit is 8 MiB"),
        (methods.PUBLISH, 33 * MIB, "limit is 32 MiB"),
    ],
)
def test_a_request_that_is_announced_as_too_large_is_refused_unsent(start, method, size, limit):
    server, _ = start()
    with announcing(server.address, method, size) as (call, _):
        assert limit in next(call).failure.message
        wait_until_holding(server)


def test_the_count_of_resources_includes_private_ones(start, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RESOURCES", 2)
    _, client = start()
    client.create_map("m")
    with client.create_map(), pytest.raises(tt.ResourceExhaustedError, match="2 resources"):
        client.create_map("third")
    client.create_map("third")


def test_at_the_limit_of_names_they_can_still_be_switched(start, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NAMES", 2)
    server, client = start()
    first, second = client.create_map("a"), client.create_map("b")
    for naming in (lambda: client.publish({"c": first}), lambda: client.create_map("c")):
        with pytest.raises(tt.ResourceExhaustedError, match="2 names"):
            naming()
    client.publish({"b": first})
    assert second.info().uid == first.info().uid
    client.reset()
    wait_until_holding(server)


def test_pins_past_the_limit_are_refused_together(start, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PINS", 2)
    _, client = start()
    entries = client.create_map("m")
    with pytest.raises(tt.ResourceExhaustedError, match="2 pins"):
        client.pin(entries, entries, entries)
    assert len(client.pin(entries, entries)) == 2


def test_a_revoked_lease_makes_room_for_another(start, own, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LEASES", 1)
    stubs = own(Stubs(start()[0].address))
    lease = stubs.Grant(GrantRequest())
    assert "1 leases" in stubs.refusal("Grant", GrantRequest()).message
    stubs.Revoke(LeaseRequest(lease=lease.id))
    assert stubs.Grant(GrantRequest()).id


def test_at_the_limit_of_writers_known_ones_go_on(start, own, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WRITERS", 1)
    server, client = start()
    entries, request = client.create_map("m"), creation()
    request.write_id.writer = b"another"
    refusal = own(Stubs(server.address)).refusal("Create", request)
    assert (refusal.code, "1 writers" in refusal.message) == ("UNAVAILABLE", True)
    assert entries.insert(1, 1)


def test_a_tunnel_past_the_limit_is_shed_until_one_closes(start, own, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TUNNELS", 1)
    server, client = start()
    client.list_containers()
    refusal = own(Stubs(server.address)).refusal("Exchange")
    assert (refusal.reason, "1 tunnels" in refusal.message) == ("OVERLOADED", True)
    client.close()
    assert own(tt.connect(server.address)).list_containers() == []


def test_an_answer_past_the_limit_is_refused_whether_or_not_its_size_is_known(start, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ANSWER_BYTES", MIB)
    _, client = start()
    text = client.create_table("text", key_dtype="int64", value_dtype="bytes")
    for table, default in ((wide_table(client), 0), (text, bytes(1024))):
        with pytest.raises(tt.ResourceExhaustedError, match="limit of 1 MiB"):
            table.find(np.arange(2000), default)


def test_descriptions_past_the_limit_are_refused_and_pin_nothing(start, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LISTING_BYTES", 4096)
    _, client = start()
    table = client.create_table("t", key_dtype="int64", value_dtype={"f" * 1000: "int8"})
    with pytest.raises(tt.ResourceExhaustedError, match="4 KiB"):
        client.pin(*[table] * 5)
    assert table.info().refcount == 1
    client.publish(dict.fromkeys("abcd", table))
    with pytest.raises(tt.ResourceExhaustedError, match="4 KiB"):
        client.list_resources()
