"""Converts arrays to Arrow's and back, without a copy where their layouts agree."""

import math
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensortable_core.arrays import Array, Numbers, Shape, dtype_of, flatten
from tensortable_core.dtypes import DType
from tensortable_core.strings import Strings

# pyarrow has no types.
ArrowArray: TypeAlias = Any
ArrowType: TypeAlias = Any


def arrow_type(dtype: DType, shape: Shape = ()) -> ArrowType:
    """Returns Arrow's type for a column. Arrow has no bfloat16, so that becomes float32."""
    if shape:
        inner = arrow_type(dtype, shape[1:])
        # Parquet cannot read back a fixed size of 0.
        return pa.list_(inner, shape[0] or -1)
    if dtype.is_string:
        return pa.large_string() if dtype is DType.STR else pa.large_binary()
    return pa.float32() if dtype is DType.BFLOAT16 else pa.from_numpy_dtype(dtype.numpy)


def flat_arrow(array: Array) -> ArrowArray:
    """Converts the elements, in row-major order."""
    array, dtype = flatten(array), dtype_of(array)
    if isinstance(array, Strings):
        buffers = [None, pa.py_buffer(_aligned(array.offsets)), pa.py_buffer(array.data)]
        return pa.Array.from_buffers(arrow_type(dtype), array.size, buffers)
    if dtype is DType.BFLOAT16:
        array = array.astype(np.float32)
    # Not pa.array, which imports pandas.
    data = np.packbits(array, bitorder="little") if dtype is DType.BOOL else _aligned(array)
    return pa.Array.from_buffers(arrow_type(dtype), array.size, [None, pa.py_buffer(data)])


def _aligned(array: Any) -> Any:
    return np.require(array, requirements=["A", "C"])


def to_arrow(array: Array) -> ArrowArray:
    """Converts an array to one item for each row, in nested lists if rows have a shape."""
    return nested(flat_arrow(array), array.shape)


def nested(flat: ArrowArray, shape: Shape) -> ArrowArray:
    """Gathers elements into a list for each row, and a list within it for each further axis."""
    for axis in range(len(shape) - 1, 0, -1):
        count, kind = math.prod(shape[:axis]), pa.list_(flat.type, shape[axis] or -1)
        offsets = [] if shape[axis] else [pa.py_buffer(np.zeros(count + 1, np.int32))]
        flat = pa.Array.from_buffers(kind, count, [None, *offsets], children=[flat])
    return flat


def numbers_of(flat: ArrowArray) -> Numbers:
    """Converts one or more numbers or booleans, with no nulls."""
    if pa.types.is_boolean(flat.type):
        return numbers_of(flat.cast(pa.uint8())).view(np.bool_)
    dtype = np.dtype(flat.type.to_pandas_dtype())
    return np.frombuffer(flat.buffers()[1], dtype, len(flat), flat.offset * dtype.itemsize)


def is_text(kind: ArrowType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_binary(kind: ArrowType) -> bool:
    is_sized = pa.types.is_fixed_size_binary(kind)
    return is_sized or kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def is_time(kind: ArrowType) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def is_list(kind: ArrowType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    is_any_list = isinstance(kind, lists | pa.ListViewType | pa.LargeListViewType)
    return is_any_list and not pa.types.is_map(kind)


def is_permuted(tensors: ArrowType) -> bool:
    return bool(tensors.permutation) and tensors.permutation != sorted(tensors.permutation)


def is_spark_vector(kind: ArrowType) -> bool:
    """Says whether this is the struct in which Spark ML stores a vector."""
    names = [field.name for field in kind] if pa.types.is_struct(kind) else None
    return names == ["type", "size", "indices", "values"]


def unwrapped(array: ArrowArray) -> ArrowArray:
    """Returns the same values, with no dictionary, run lengths or extension around them."""
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType) and not is_permuted(kind):
        rows, size = array.storage, array.storage.type.list_size
        tensors = nested(rows.values[rows.offset * size :], (len(rows), *kind.shape))
        return tensors if not rows.null_count else pc.if_else(rows.is_valid(), tensors, None)
    if isinstance(kind, pa.BaseExtensionType):
        return unwrapped(array.storage)
    if is_spark_vector(kind):
        return pc.struct_field(array, "values")
    if pa.types.is_dictionary(kind):
        return unwrapped(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        return unwrapped(pc.run_end_decode(array))
    if kind in (pa.string_view(), pa.binary_view()):
        return array.cast(pa.large_string() if is_text(kind) else pa.large_binary())
    return array
