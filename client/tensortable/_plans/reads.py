"""Reading rows. Each function converts its arguments at once, and returns the plan for the rest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensortable._arguments import checked_amount, checked_choice, checked_integer
from tensortable._arrays.inputs import to_array, to_integers, to_keys
from tensortable._arrays.outputs import Rows
from tensortable._arrays.records import to_defaults
from tensortable._plans.call import Call, Plan, perform, then
from tensortable._plans.target import Reach
from tensortable._values import OovBuckets
from tensortable_core.arrays import Array, Numbers, Shape
from tensortable_core.dtypes import DType
from tensortable_core.kernels.pooling import Combiner
from tensortable_core.proto.embeddings_pb2 import EmbeddingLookupRequest
from tensortable_core.proto.rows_pb2 import PoolRequest, ScanRequest, ScanResponse
from tensortable_core.proto.tables_pb2 import ContainsRequest, FindRequest
from tensortable_core.spec import Field, Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method

_MASK = (Field("", DType.BOOL),)
_COMBINERS = [combiner.name.lower() for combiner in Combiner]


class _AnswerReader:
    """Gathers some tensor fields of the responses, each into an array with a row for each key."""

    def __init__(self, columns: dict[str, tuple[Field, ...]], shape: Shape, count: int) -> None:
        self._columns, self._shape, self._count = columns, shape, count
        self._rows: dict[str, Rows] = {}

    def add(self, response: Packet[Any]) -> None:
        for name, fields in self._columns.items():
            # Not before, so that a call which the server refuses allocates nothing.
            if name not in self._rows:
                self._rows[name] = Rows(fields, self._count)
            self._rows[name].add(response.repeated(name))

    def result(self) -> list[Numbers]:
        assert all(rows.count == self._count for rows in self._rows.values())
        return [rows.result(self._shape) for rows in self._rows.values()]


def _answer(
    method: Method[Any, Any],
    request: Packet[Any],
    shape: Shape,
    count: int,
    **columns: tuple[Field, ...],
) -> Plan[list[Numbers]]:
    return perform(Call(method, lambda: (request,), lambda: _AnswerReader(columns, shape, count)))


def find(
    reach: Reach, keys: Any, default: Any, *, with_mask: bool, strict: bool
) -> Plan[list[Numbers]]:
    """The values and, if asked for, the mask."""
    spec = reach.spec
    head = FindRequest(table=reach.read_ref, with_mask=with_mask)
    key_array = to_keys(keys, spec.key_dtype, strict=strict)
    defaults = None
    if isinstance(default, OovBuckets):
        head.oov_buckets = default.n
    elif default is not None:
        defaults = to_defaults(default, spec, strict=strict)
        head.fields.extend(spec.field_names)
    request = Packet(head, keys=key_array, defaults=defaults)
    columns = {"values": spec.fields, "found": _MASK} if with_mask else {"values": spec.fields}
    return _answer(methods.STREAM_FIND, request, key_array.shape, key_array.size, **columns)


def contains(reach: Reach, keys: Any, *, strict: bool) -> Plan[Numbers]:
    key_array = to_keys(keys, reach.spec.key_dtype, strict=strict)
    request = Packet(ContainsRequest(table=reach.read_ref), keys=key_array)
    shape, count = key_array.shape, key_array.size
    return then(_answer(methods.STREAM_CONTAINS, request, shape, count, found=_MASK), _only)


def lookup(reach: Reach, ids: Any, max_norm: float | None) -> Plan[Numbers]:
    head = EmbeddingLookupRequest(embedding=reach.read_ref, max_norm=_checked_norm(max_norm))
    array = to_integers(ids, "ids")
    method, request = methods.STREAM_EMBEDDING_LOOKUP, Packet(head, ids=array)
    return then(_answer(method, request, array.shape, array.size, rows=reach.spec.fields), _only)


def pool(
    reach: Reach,
    keys: Any,
    offsets: Any,
    *,
    combiner: str,
    weights: Any,
    max_norm: float | None,
    padding_id: int | None = None,
    missing: str | None = None,
    strict: bool = False,
) -> Plan[Numbers]:
    spec = reach.spec
    head = PoolRequest(
        resource=reach.read_ref,
        combiner="COMBINER_" + checked_choice(combiner, "combiner", _COMBINERS).upper(),
        max_norm=_checked_norm(max_norm),
        padding_id=None if padding_id is None else checked_integer(padding_id, "padding_id"),
        skip_missing=missing is not None and bool(checked_choice(missing, "missing", ["skip"])),
    )
    is_table = spec.kind is Kind.TABLE
    members: Array = (
        to_keys(keys, spec.key_dtype, strict=strict) if is_table else to_integers(keys, "ids")
    )
    bounds = None if offsets is None else to_integers(offsets, "offsets")
    # The server works in float32 for all but float64 rows.
    working = DType.FLOAT64 if spec.fields[0].dtype is DType.FLOAT64 else DType.FLOAT32
    scales = None if weights is None else to_array(weights, working, "weights")
    request = Packet(head, keys=members, offsets=bounds, weights=scales)
    bags = bounds.size - 1 if bounds is not None else members.shape[0] if members.ndim else 0
    return then(_answer(methods.STREAM_POOL, request, (bags,), bags, rows=spec.fields), _only)


def _only(arrays: list[Numbers]) -> Numbers:
    return arrays[0]


def _checked_norm(max_norm: float | None) -> float | None:
    return None if max_norm is None else checked_amount(max_norm, "max_norm")


class Entries:
    """Gathers a scan's rows, and a table's keys before them."""

    def __init__(self, spec: Spec, expected: int) -> None:
        self._keys = Rows((spec.key_field,), expected) if spec.kind is Kind.TABLE else None
        self._values = Rows(spec.fields, expected)

    @property
    def count(self) -> int:
        return self._values.count

    def add(self, response: Packet[ScanResponse], span: slice = slice(None)) -> None:
        if self._keys:
            self._keys.add([response.required("keys")[span]])
        self._values.add([array[span] for array in response.repeated("values")])

    def result(self) -> list[Numbers]:
        return [rows.result() for rows in (self._keys, self._values) if rows]


class _ExportReader:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._entries: Entries | None = None

    def add(self, response: Packet[ScanResponse]) -> None:
        self._entries = self._entries or Entries(self._spec, response.head.size)
        self._entries.add(response)

    def result(self) -> list[Numbers]:
        assert self._entries is not None
        return self._entries.result()


def export(reach: Reach) -> Plan[list[Numbers]]:
    requests = [Packet(ScanRequest(resource=reach.read_ref))]
    return perform(
        Call(methods.SCAN, lambda: requests, lambda: _ExportReader(reach.spec), stepwise=True)
    )


def open_scan(reach: Reach) -> Plan[tuple[Spec, Iterator[Packet[ScanResponse]]]]:
    requests = [Packet(ScanRequest(resource=reach.read_ref))]
    return reach.spec, (yield Call(methods.SCAN, lambda: requests, None, stepwise=True))


class Batches:
    """Regroups a scan's responses into batches of `batch_rows`, and a last one of what is left."""

    def __init__(self, spec: Spec, batch_rows: int) -> None:
        self._spec, self._batch_rows = spec, batch_rows
        self._batch: Entries | None = None

    def add(self, response: Packet[ScanResponse]) -> Iterator[list[Numbers]]:
        start, count = 0, len(response.repeated("values")[0])
        while start < count:
            expected = min(self._batch_rows, response.head.size)
            batch = self._batch = self._batch or Entries(self._spec, expected)
            stop = min(start + self._batch_rows - batch.count, count)
            batch.add(response, slice(start, stop))
            start = stop
            if batch.count == self._batch_rows:
                yield from self.finish()

    def finish(self) -> Iterator[list[Numbers]]:
        batch, self._batch = self._batch, None
        if batch:
            yield batch.result()
