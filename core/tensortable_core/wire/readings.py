"""From the requests that read rows to the readings that answer them."""

from collections.abc import Sequence

import xxhash

from tensortable_core.arrays import Array, raw_bytes
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.bags import Pool
from tensortable_core.kernels.matrix import MatrixContents
from tensortable_core.kernels.pooling import Combiner
from tensortable_core.kernels.readings import Contains, Find, Lookup, Reading
from tensortable_core.kernels.rows import RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.proto.embeddings_pb2 import EmbeddingLookupRequest
from tensortable_core.proto.rows_pb2 import PoolRequest
from tensortable_core.proto.tables_pb2 import ContainsRequest, FindRequest
from tensortable_core.spec import Spec
from tensortable_core.strings import Strings
from tensortable_core.wire.codec import Packet


def find_reading(table: RowContents, request: Packet[FindRequest]) -> Reading:
    assert isinstance(table, TableContents)
    head, defaults = request.head, defaults_in(table.spec, request)
    keys = request.required("keys")
    start = head.oov_start if head.HasField("oov_start") else None
    return Find(table, keys, defaults, head.oov_buckets, start, with_mask=head.with_mask)


def is_plain_find(head: FindRequest) -> bool:
    """Whether it asks for nothing that usual_find() does not give."""
    return not (head.with_mask or head.oov_buckets or head.fields)


def defaults_in(spec: Spec, request: Packet[FindRequest]) -> dict[str, Array]:
    defaults = request.repeated("defaults")
    return by_field(spec, request.head.fields, defaults, "default") if defaults else {}


def contains_reading(table: RowContents, request: Packet[ContainsRequest]) -> Reading:
    assert isinstance(table, TableContents)
    return Contains(table, request.required("keys"))


def lookup_reading(matrix: RowContents, request: Packet[EmbeddingLookupRequest]) -> Reading:
    assert isinstance(matrix, MatrixContents)
    max_norm = request.head.max_norm if request.head.HasField("max_norm") else None
    return Lookup(matrix, request.required("ids"), max_norm)


def pool_reading(contents: RowContents, request: Packet[PoolRequest]) -> Reading:
    head = request.head
    try:
        combiner = Combiner(head.combiner)
    except ValueError:
        raise InvalidArgumentError(
            f"unknown combiner number {head.combiner}", Reason.BAD_ARGUMENT
        ) from None
    return Pool(
        contents,
        request.required("keys"),
        request.optional("offsets"),
        combiner=combiner,
        weights=request.optional("weights"),
        max_norm=head.max_norm if head.HasField("max_norm") else None,
        padding_id=head.padding_id if head.HasField("padding_id") else None,
        skip_missing=head.skip_missing,
    )


def by_field(spec: Spec, names: Sequence[str], arrays: list[Array], what: str) -> dict[str, Array]:
    """A request's tensors, by the names of their fields."""
    if names or spec.is_record:
        spec.check_field_names(names, what, complete=what == "values")
    if len(arrays) != (len(names) if spec.is_record else 1):
        expected = f"one for each of {len(names)} named fields" if spec.is_record else "one"
        raise InvalidArgumentError(
            f"got {len(arrays)} tensors for the {what}; expected {expected}", Reason.BAD_MESSAGE
        )
    return dict(zip(names or [""], arrays, strict=True))


def scan_checksum(arrays: Sequence[Array]) -> int:
    """See ScanResponse.checksum."""
    digest = xxhash.xxh3_64()
    for array in arrays:
        for numbers in (array.data, array.offsets) if isinstance(array, Strings) else (array,):
            digest.update(raw_bytes(numbers))
    return digest.intdigest()
