"""What is decoded from memory equals what is decoded afresh."""

import contextlib

import numpy as np

from tensortable_core.errors import InvalidArgumentError
from tensortable_core.proto.batches_pb2 import BatchRequest, Step
from tensortable_core.proto.embeddings_pb2 import EmbeddingLookupRequest
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.tables_pb2 import FindRequest
from tensortable_core.wire.codec import Packet, decode, encode
from tensortable_core.wire.repeats import KnownSteps


def batch_of(count, **number):
    find = Packet(FindRequest(table=Ref(name="t")), defaults=np.array(7.0), keys=np.arange(count))
    lookup = Packet(EmbeddingLookupRequest(embedding=Ref(name="e")), ids=np.arange(count) + 1)
    steps = [
        Packet(Step(**number)).holding("find", [find]),
        Packet(Step()).holding("lookup", [lookup]),
    ]
    return b"".join(encode(Packet(BatchRequest()).holding("steps", steps)))


def as_bytes(packet):
    return b"".join(encode(packet))


def test_steps_are_known_again_with_any_number_of_keys():
    known, heads = KnownSteps(), []
    for count in (1, 2, 300, 0):
        batch = known.decode(memoryview(batch_of(count, number=5)), 2)
        assert as_bytes(batch) == batch_of(count, number=5)
        heads.append(batch.children["steps"][0].children["find"][0].head)
    assert all(head is heads[0] for head in heads)
    assert known.decode(memoryview(batch_of(1)), 1) is None


def test_a_message_with_any_byte_changed_is_decoded_as_usual_or_not_at_all():
    known, message, agreed = KnownSteps(), batch_of(2, number=5), 0
    for position in range(len(message)):
        for value in (0, 0x0A, 0x12, 0x1A, 0x22, message[position] ^ 1, 0x80):
            assert known.decode(memoryview(message), 2)
            changed = message[:position] + bytes([value]) + message[position + 1 :]
            batch = None
            with contextlib.suppress(InvalidArgumentError):
                batch = known.decode(memoryview(changed), 2)
            if batch:
                assert as_bytes(batch) == as_bytes(decode(BatchRequest, changed))
                agreed += 1
    assert agreed > len(message)
