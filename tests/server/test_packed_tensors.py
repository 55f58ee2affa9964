"""A map's calls on many entries, as another language makes them."""

import struct

import pytest

from tensortable_core.proto.tensor_maps_pb2 import InsertEntriesRequest, LookupEntriesRequest
from tests.support.plain import array_of, tensor

SEVEN = struct.pack("<BBq", 5, 0, 7)


def test_the_layout_is_that_of_the_proto(stubs, client, ref):
    client.create_map("m").insert(7, ["ab", "c"])
    request = LookupEntriesRequest(
        map=ref("m"), keys=tensor([SEVEN, b"?"], "bytes"), missing_ok=True
    )
    (response,) = stubs.LookupEntries(request)
    assert array_of(response.values).tolist() == [struct.pack("<BBqq", 15, 1, 2, 2) + b"abc", b""]


@pytest.mark.parametrize(
    "bad",
    [
        b"",
        b"\x63\0",
        b"\x10\0",
        b"\x0e\0text",
        b"\x01\0\x02",
        b"\x05\x01\0",
        SEVEN[:-1],
        SEVEN + b"\0",
        struct.pack("<BBq", 5, 1, -1),
        struct.pack("<BBq", 15, 1, 1 << 39),
        struct.pack("<BBq", 15, 1, 0) + b"x",
        struct.pack("<BBqq", 15, 1, 2, 4) + b"abc",
        struct.pack("<BBqq", 15, 1, 2, -1) + b"abc",
    ],
)
def test_a_malformed_key_or_value_stores_nothing(stubs, client, ref, bad):
    cache, good = client.create_map("m"), tensor([SEVEN, SEVEN], "bytes")
    for field in ("keys", "values"):
        lists = {"keys": good, "values": good, field: tensor([SEVEN, bad], "bytes")}
        refusal = stubs.refusal("InsertEntries", InsertEntriesRequest(map=ref("m"), **lists))
        assert refusal.code == "INVALID_ARGUMENT"
    assert cache.size() == 0


@pytest.mark.parametrize("keys", [tensor([7]), tensor(SEVEN, "bytes"), tensor([], "bytes")])
def test_the_keys_must_be_a_list_as_long_as_the_values(stubs, client, ref, keys):
    client.create_map("m")
    request = InsertEntriesRequest(map=ref("m"), keys=keys, values=tensor([SEVEN], "bytes"))
    assert stubs.refusal("InsertEntries", request).code == "INVALID_ARGUMENT"
