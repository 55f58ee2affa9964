"""Arrow's types as column types, and back."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from tensortable._arrays.arrow_arrays import (
    ArrowType,
    arrow_type,
    is_binary,
    is_list,
    is_permuted,
    is_text,
)
from tensortable_core.column_types import (
    DATE,
    ColumnType,
    Decimal,
    FixedList,
    List,
    Plain,
    Struct,
    Temporal,
    map_type,
    tensor_of,
    tensor_type,
)
from tensortable_core.dtypes import DType, dtype_from_numpy
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.fields import Field

_TEMPORAL_KINDS = {
    "timestamp": pa.types.is_timestamp,
    "time": pa.types.is_time,
    "duration": pa.types.is_duration,
}


def type_from_arrow(kind: ArrowType) -> ColumnType:
    """The type that holds an Arrow type's values, without its encoding."""
    types = pa.types
    if isinstance(kind, pa.FixedShapeTensorType) and not is_permuted(kind):
        return tensor_type(type_from_arrow(kind.value_type), tuple(kind.shape))
    if isinstance(kind, pa.BaseExtensionType):
        return Plain(DType.STR) if is_uuid(kind) else type_from_arrow(kind.storage_type)
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return type_from_arrow(kind.value_type)
    if types.is_map(kind):
        return map_type(type_from_arrow(kind.key_type), type_from_arrow(kind.item_type))
    if is_list(kind):
        item = type_from_arrow(kind.value_type)
        return FixedList(item, kind.list_size) if types.is_fixed_size_list(kind) else List(item)
    if types.is_struct(kind):
        members = tuple(type_from_arrow(field.type) for field in kind)
        return Struct(tuple(field.name for field in kind), members)
    return _scalar_from_arrow(kind)


def _scalar_from_arrow(kind: ArrowType) -> ColumnType:
    types = pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return Plain(dtype_from_numpy(np.dtype(kind.to_pandas_dtype())) or DType.FLOAT64)
    if is_text(kind) or is_binary(kind) or kind == pa.month_day_nano_interval():
        return Plain(DType.STR if is_text(kind) else DType.BYTES)
    if types.is_null(kind):
        return Plain(DType.INT64)
    if types.is_decimal(kind):
        return Decimal(kind.precision, kind.scale)
    if types.is_date(kind):
        return DATE
    for name, is_kind in _TEMPORAL_KINDS.items():
        if is_kind(kind):
            return Temporal(name, kind.unit, getattr(kind, "tz", None) or "")
    raise InvalidArgumentError(f"a table cannot hold {quoted(str(kind))}", Reason.BAD_DTYPE)


def is_uuid(kind: ArrowType) -> bool:
    return getattr(kind, "extension_name", "") == "arrow.uuid"


@lru_cache(maxsize=8192)
def type_to_arrow(type_: ColumnType, *, has_fixed_lists: bool = True) -> ArrowType:
    """The usual Arrow type for these values."""

    def inner(child: ColumnType) -> ArrowType:
        return type_to_arrow(child, has_fixed_lists=has_fixed_lists)

    if isinstance(type_, Struct):
        return pa.struct(zip(type_.names, map(inner, type_.members), strict=True))
    if isinstance(type_, FixedList):
        return pa.list_(inner(type_.item), type_.size if has_fixed_lists else -1)
    if isinstance(type_, List):
        item = inner(type_.item)
        return pa.map_(item[0].type, item[1].type) if type_.is_map else pa.list_(item)
    if isinstance(type_, Decimal):
        make = pa.decimal128 if type_.precision <= 38 else pa.decimal256
        return make(type_.precision, type_.scale)
    if isinstance(type_, Temporal):
        return _temporal_to_arrow(type_)
    strings = {DType.STR: pa.string(), DType.BYTES: pa.binary()}
    return strings[type_.dtype] if type_.dtype.is_string else arrow_type(type_.dtype)


def _temporal_to_arrow(type_: Temporal) -> ArrowType:
    if type_.kind == "timestamp":
        return pa.timestamp(type_.unit, type_.zone or None)
    if type_.kind == "time":
        return (pa.time32 if type_.stored.itemsize == 4 else pa.time64)(type_.unit)
    return pa.date32() if type_ == DATE else pa.duration(type_.unit)


def field_from_arrow(name: str, kind: ArrowType, *, is_nullable: bool) -> Field:
    """The field for an Arrow type. A tensor of a dtype is packed only if it may hold nulls."""
    type_ = type_from_arrow(kind)
    (item, shape), noted = tensor_of(type_), noted_type(type_, kind)
    if isinstance(item, Plain) and not is_nullable:
        return Field(name, item.dtype, shape, None, noted)
    return Field.packed(name, type_, noted)


def noted_type(type_: ColumnType, kind: ArrowType) -> bytes:
    """What Field.arrow needs for values of this type to be read back as `kind`."""
    if kind == type_to_arrow(type_):
        return b""
    return bytes(pa.schema([("", kind)]).serialize())


def arrow_type_of(field: Field) -> ArrowType:
    """The Arrow type that a field was made from, or else the usual one."""
    noted = _read_note(field.arrow) if field.arrow else None
    return type_to_arrow(field.value_type) if noted is None else noted


@lru_cache(maxsize=8192)
def _read_note(note: bytes) -> Any:
    try:
        return pa.ipc.read_schema(pa.py_buffer(note)).field(0).type
    except (pa.ArrowException, OSError, LookupError, ValueError):
        # A later pyarrow may have written a type that this one does not know.
        return None
