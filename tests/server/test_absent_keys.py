"""InsertAbsent, as another language calls it."""

import secrets

from tensortable_core.proto.resource_pb2 import WriteId
from tensortable_core.proto.tables_pb2 import InsertRequest
from tests.support.plain import tensor


def test_each_attempt_gets_a_bit_for_each_key_of_any_shape(stubs, table, ref):
    keys, write_id = [[1, 3, 4], [3, 2, 5]], WriteId(writer=secrets.token_bytes(8), sequence=1)
    request = InsertRequest(
        write_id=write_id, table=ref("t"), keys=tensor(keys), values=[tensor(keys, "float32")]
    )
    for _ in range(3):
        reply = stubs.InsertAbsent(request)
        assert (reply.count, reply.bits) == (3, bytes([0b100110]))
    assert table.find([1, 2, 3, 4, 5]).tolist() == [10, 20, 3, 4, 5]


def test_a_bad_request_stores_nothing(stubs, table, ref):
    for given in ({"values": [tensor([1], "float32")]}, {"keep_other_fields": True}):
        fields = {"keys": tensor([3, 4, 5]), "values": [tensor([3, 4, 5], "float32")], **given}
        refusal = stubs.refusal("InsertAbsent", InsertRequest(table=ref("t"), **fields))
        assert (refusal.code, table.size()) == ("INVALID_ARGUMENT", 2)
