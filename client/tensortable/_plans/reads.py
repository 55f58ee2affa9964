"""Reading rows by key or id. Each function checks and converts its arguments into a Read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tensortable._arguments import checked_amount, checked_choice, checked_integer
from tensortable._arrays.inputs import to_array, to_integers, to_keys
from tensortable._arrays.outputs import MASK, Rows
from tensortable._arrays.records import to_defaults
from tensortable._plans.call import Call, Plan, perform
from tensortable._plans.target import Reach
from tensortable._values import OovBuckets
from tensortable_core.arrays import Array, Numbers, Shape
from tensortable_core.dtypes import DType
from tensortable_core.fields import Field
from tensortable_core.kernels.pooling import Combiner
from tensortable_core.proto.embeddings_pb2 import EmbeddingLookupRequest
from tensortable_core.proto.rows_pb2 import PoolRequest
from tensortable_core.proto.tables_pb2 import ContainsRequest, FindRequest
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.methods import Method

_COMBINERS = [combiner.name.lower() for combiner in Combiner]


@dataclass(slots=True)
class Read:
    """A request whose answer has `count` rows, laid out in `shape`."""

    method: Method[Any, Any]
    request: Packet[Any]
    shape: Shape
    count: int
    # For each array of the result: the response's Tensor field, and the columns in it.
    columns: dict[str, tuple[Field, ...]]

    def plan(self) -> Plan[list[Numbers]]:
        return perform(Call(self.method, lambda: (self.request,), lambda: AnswerReader(self)))


class AnswerReader:
    def __init__(self, read: Read) -> None:
        self._read = read
        # The number of tensors in each part.
        self.width = sum(map(len, read.columns.values()))
        self._rows: list[Rows] = []

    def add(self, response: Packet[Any]) -> None:
        self.add_arrays([array for name in self._read.columns for array in response.repeated(name)])

    def add_arrays(self, arrays: list[Array]) -> None:
        # Not before, so that a call which the server refuses allocates nothing.
        if not self._rows:
            self._rows = [Rows(fields, self._read.count) for fields in self._read.columns.values()]
        start = 0
        for rows in self._rows:
            rows.add(arrays[start : start + len(rows.fields)])
            start += len(rows.fields)

    def result(self) -> list[Numbers]:
        if not self._rows or self._rows[0].count != self._read.count:
            raise malformed(f"the answer does not have the {self._read.count:,} rows asked for")
        return [rows.result(self._read.shape) for rows in self._rows]


def find(reach: Reach, keys: Any, default: Any, *, with_mask: bool = False, strict: bool) -> Read:
    """The values and, if asked for, the mask."""
    spec = reach.spec
    head = FindRequest(table=reach.read_ref, with_mask=with_mask)
    key_array = to_keys(keys, spec.key_dtype, strict=strict)
    defaults = None
    if isinstance(default, OovBuckets):
        head.MergeFrom(FindRequest(oov_buckets=default.n, oov_start=default.start))
    elif default is not None:
        defaults = to_defaults(default, spec, strict=strict)
        if spec.is_record:
            head.fields.extend(spec.field_names)
    # The keys come last, so that the rest can be repeated as it is.
    request = Packet(head, defaults=defaults, keys=key_array)
    columns = {"values": spec.fields, "found": MASK} if with_mask else {"values": spec.fields}
    return Read(methods.STREAM_FIND, request, key_array.shape, key_array.size, columns)


def contains(reach: Reach, keys: Any, *, strict: bool) -> Read:
    array = to_keys(keys, reach.spec.key_dtype, strict=strict)
    request = Packet(ContainsRequest(table=reach.read_ref), keys=array)
    return Read(methods.STREAM_CONTAINS, request, array.shape, array.size, {"found": MASK})


def lookup(reach: Reach, ids: Any, max_norm: float | None) -> Read:
    head = EmbeddingLookupRequest(embedding=reach.read_ref, max_norm=checked_norm(max_norm))
    array = to_integers(ids, "ids")
    method, request = methods.STREAM_EMBEDDING_LOOKUP, Packet(head, ids=array)
    return Read(method, request, array.shape, array.size, {"rows": reach.spec.fields})


def pool(reach: Reach, keys: Any, offsets: Any, **options: Any) -> Read:
    request = pool_request(reach.spec, keys, offsets, **options)
    request.head.resource.CopyFrom(reach.read_ref)
    members, bounds = request.required("keys"), request.optional("offsets")
    bags = bounds.size - 1 if bounds is not None else members.shape[0] if members.ndim else 0
    return Read(methods.STREAM_POOL, request, (bags,), bags, {"rows": reach.spec.fields})


def pool_request(
    spec: Spec,
    keys: Any,
    offsets: Any,
    *,
    combiner: str,
    weights: Any,
    max_norm: float | None,
    padding_id: int | None = None,
    missing: str | None = None,
    strict: bool = False,
) -> Packet[PoolRequest]:
    head = PoolRequest(
        combiner="COMBINER_" + checked_choice(combiner, "combiner", _COMBINERS).upper(),
        max_norm=checked_norm(max_norm),
        padding_id=None if padding_id is None else checked_integer(padding_id, "padding_id"),
        skip_missing=missing is not None and bool(checked_choice(missing, "missing", ["skip"])),
    )
    is_table = spec.kind is Kind.TABLE
    members = to_keys(keys, spec.key_dtype, strict=strict) if is_table else to_integers(keys, "ids")
    bounds = None if offsets is None else to_integers(offsets, "offsets")
    # The kernel works in float32 for all but float64 rows.
    working = DType.FLOAT64 if spec.fields[0].dtype is DType.FLOAT64 else DType.FLOAT32
    scales = None if weights is None else to_array(weights, working, "weights")
    return Packet(head, keys=members, offsets=bounds, weights=scales)


def checked_norm(max_norm: float | None) -> float | None:
    return None if max_norm is None else checked_amount(max_norm, "max_norm")
