"""Rows from the wire as Arrow arrays and tables, in the types that they were given in."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensortable._arrays.arrow_arrays import ArrowArray, ArrowType, flat_arrow, is_permuted
from tensortable._arrays.arrow_inputs import ARROW_MISFITS
from tensortable._arrays.arrow_types import arrow_type_of, is_uuid, type_to_arrow
from tensortable._arrays.keys import key_columns
from tensortable_core.arrays import Array, Indices, Mask, Numbers
from tensortable_core.column_types import (
    ColumnType,
    Decimal,
    FixedList,
    List,
    Plain,
    Struct,
    Temporal,
    map_scalars,
)
from tensortable_core.dtypes import DType
from tensortable_core.errors import Reason, ResourceExhaustedError
from tensortable_core.fields import Field, unused_name
from tensortable_core.spec import Spec
from tensortable_core.strings import Strings
from tensortable_core.typed_arrays import TypedArray, mask_or_none

_MAX_SMALL_OFFSET = (1 << 31) - 1
_LARGE = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
# A value that was written later may not suit the type that the first ones came in.
_UNSUITED = (*ARROW_MISFITS, ValueError, TypeError, AttributeError)


def table_of(
    spec: Spec,
    fields: Sequence[Field],
    arrays: Sequence[Array],
    found: Mask | None = None,
    keys: Array | None = None,
) -> Any:
    """Any key columns, and then the fields, which are null where a key was not `found`.

    The table may share the arrays' memory.
    """
    columns = {} if keys is None else key_columns(spec, keys)
    names = [field.name or spec.value_name or "value" for field in fields]
    names = [*(unused_name(name, names) for name in columns), *names]
    converted = [to_arrow(each, type_to_arrow(each.type)) for each in columns.values()]
    found = mask_or_none(found)
    for field, array in zip(fields, arrays, strict=True):
        values = field.unpacked(array)
        if found is not None and not field.type:
            values = replace(values, valid=found)
        try:
            converted.append(to_arrow(values, arrow_type_of(field)))
        except _UNSUITED:
            converted.append(to_arrow(values, type_to_arrow(values.type)))
    return pa.Table.from_arrays(converted, names)


def to_python(array: TypedArray) -> list[Any]:
    """The values as JSON can hold them. Times and decimals are text, and a map is its pairs."""
    kind = type_to_arrow(map_scalars(array.type, _in_json))
    values: list[Any] = to_arrow(array, kind).to_pylist()
    return values


def _in_json(scalar: ColumnType) -> ColumnType:
    if isinstance(scalar, Plain):
        return Plain(DType.FLOAT64) if scalar.dtype.is_float else scalar
    return Plain(DType.STR)


def to_arrow(array: TypedArray, kind: ArrowType) -> ArrowArray:
    """The values as an array of an Arrow type that can hold them."""
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _storage(array, kind))
    if isinstance(kind, pa.DictionaryType):
        # The order of the categories is not kept, so the result must not claim to have one.
        encoded = to_arrow(array, kind.value_type).dictionary_encode()
        return encoded.cast(pa.dictionary(kind.index_type, kind.value_type))
    if isinstance(kind, pa.RunEndEncodedType):
        return pc.run_end_encode(to_arrow(array, kind.value_type), run_end_type=kind.run_end_type)
    valid = array.valid
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    if isinstance(array.type, Struct):
        members = [
            to_arrow(*each) for each in zip(array.children, (f.type for f in kind), strict=True)
        ]
        kind = pa.struct([old.with_type(new.type) for old, new in zip(kind, members, strict=True)])
        return pa.Array.from_buffers(kind, array.count, [bitmap], children=members)
    if isinstance(array.type, FixedList | List):
        return _lists(array, kind, bitmap)
    return _scalars(array, kind, bitmap)


def _storage(array: TypedArray, kind: ArrowType) -> ArrowArray:
    if is_uuid(kind) and array.type == Plain(DType.STR):
        texts = to_arrow(array, pa.large_string()).to_pylist()
        return pa.array(
            [None if it is None else uuid.UUID(it).bytes for it in texts], pa.binary(16)
        )
    if isinstance(kind, pa.FixedShapeTensorType) and not is_permuted(kind):
        items = array
        while isinstance(items.type, FixedList):
            (items,) = items.children
        flat = FixedList(items.type, kind.storage_type.list_size)
        array = replace(array, type=flat, children=(items,))
    return to_arrow(array, kind.storage_type)


def _lists(array: TypedArray, kind: ArrowType, bitmap: Any) -> ArrowArray:
    (items,), types = array.children, pa.types
    if types.is_map(kind):
        child = to_arrow(items, pa.struct([kind.key_field, kind.item_field]))
    else:
        child = to_arrow(items, kind.value_type)
    if child.type != kind.field(0).type:
        raise ValueError(kind)
    buffers = [bitmap]
    if not types.is_fixed_size_list(kind):
        offsets = array.offsets
        if isinstance(array.type, FixedList):
            offsets = np.arange(array.count + 1) * array.type.size
            if array.valid is not None:
                # Parquet refuses a null list that has items.
                child = child.filter(flat_arrow(array.valid.repeat(array.type.size)))
                offsets[1:] = array.valid.cumsum() * array.type.size
        if not (types.is_large_list(kind) or types.is_large_list_view(kind)):
            offsets = _small(offsets)
        buffers.append(pa.py_buffer(offsets))
        if types.is_list_view(kind) or types.is_large_list_view(kind):
            buffers.append(pa.py_buffer(np.diff(offsets)))
    return pa.Array.from_buffers(kind, array.count, buffers, children=[child])


def _small(offsets: Indices) -> Numbers:
    if offsets[-1] > _MAX_SMALL_OFFSET:
        raise ResourceExhaustedError(
            "a column has more bytes or items than its Arrow type can count; ask for fewer rows",
            Reason.ANSWER_TOO_LARGE,
        )
    return offsets.astype(np.int32)


def _scalars(array: TypedArray, kind: ArrowType, bitmap: Any) -> ArrowArray:
    type_, values, own = array.type, array.values, type_to_arrow(array.type)
    if isinstance(values, Strings):
        own = own if kind == own else _LARGE[own]
        buffers = [_small(values.offsets) if own in _LARGE else values.offsets, values.data]
    elif isinstance(type_, Decimal):
        words = values.view(np.int64).reshape(len(values), values.itemsize // 8)
        buffers = [np.hstack([words, words >> 63]) if values.itemsize == 8 else values]
    elif isinstance(type_, Temporal) or (values.dtype.kind in "iuf" and values.flags.aligned):
        buffers = [values]
    else:
        buffers = flat_arrow(values).buffers()[1:]
    result = pa.Array.from_buffers(own, array.count, [bitmap, *map(pa.py_buffer, buffers)])
    if own == kind:
        return result
    if pa.types.is_null(kind) and result.null_count == len(result):
        return pa.nulls(len(result))
    if kind == pa.month_day_nano_interval():
        return result.cast(pa.binary(16)).view(kind)
    if pa.types.is_decimal(kind) and pa.types.is_integer(own):
        result = result.cast(pa.decimal128(20, 0))
    return result.cast(kind)
