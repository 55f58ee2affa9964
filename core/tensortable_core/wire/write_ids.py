"""The ids under which resources remember batches, and how a Handover lists a writer."""

import xxhash

from tensortable_core.limits import MAX_WRITER_BYTES
from tensortable_core.proto.batches_pb2 import WriteBatchRequest
from tensortable_core.proto.resource_pb2 import WriteId

# A receipt on one resource must not pass for the outcome of the whole call after a restart. With
# this in front, its writer is longer than any call's can be.
_PART_OF_A_BATCH = bytes(MAX_WRITER_BYTES)
_PART_OF_A_GROUP = b"\1" * MAX_WRITER_BYTES


def id_of_batch(head: WriteBatchRequest) -> WriteId:
    """The id in the receipt of each resource that the batch writes."""
    if head.HasField("rank"):
        return WriteId(writer=_PART_OF_A_GROUP + head.rank.group, sequence=head.rank.sequence)
    return id_of_step(head.batch_id if head.batch_id.writer else head.write_id)


def id_of_step(given: WriteId) -> WriteId:
    """The id in the receipts of a step that has this batch_id."""
    return WriteId(writer=given.writer and _PART_OF_A_BATCH + given.writer, sequence=given.sequence)


def writer_hash(writer: bytes) -> int:
    return xxhash.xxh3_64_intdigest(writer)
