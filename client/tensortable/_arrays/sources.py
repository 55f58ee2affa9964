"""Other libraries' arrays as numpy arrays, without importing any of those libraries."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from tensortable_core.arrays import Numbers
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.limits import MAX_RANK
from tensortable_core.strings import Strings

# An Arrow table keeps pandas' unnamed index under this name, as after a filter.
PANDAS_INDEX = "__index_level_0__"
_LIBRARIES = ("pandas", "polars", "pyarrow", "torch")
# The dtype, and the bytes of an offset, by the name of an Arrow array's class.
_ARROW_STRINGS = {
    "StringArray": (DType.STR, 4),
    "LargeStringArray": (DType.STR, 8),
    "BinaryArray": (DType.BYTES, 4),
    "LargeBinaryArray": (DType.BYTES, 8),
}
_COLUMN_LISTS = ("column_names", "columns")


def is_array(given: object) -> bool:
    """Whether it has a dtype of its own. numpy's scalars do, but for those that are strings."""
    return hasattr(given, "__array__") and not isinstance(given, str | bytes)


def is_frame_column(given: object) -> bool:
    """Whether it is one column of pandas, polars or Arrow, which can hold nulls."""
    return _library(given) in ("pandas", "polars", "pyarrow") and columns_of(given) is None


def named_columns(given: Any, *, with_index: bool = False) -> list[tuple[Any, Any]] | None:
    """The columns of a mapping, a structured array or a frame. None for anything else.

    `with_index` adds the named levels of a pandas index.
    """
    if isinstance(given, Mapping):
        return list(given.items())
    if isinstance(given, np.ndarray | np.void) and given.dtype.names:
        return [(name, given[name]) for name in given.dtype.names]
    columns = columns_of(given)
    if with_index and _library(given) == "pandas":
        index: Any = (
            given if hasattr(type(given), "levels") else None if columns is None else given.index
        )
        taken = {None, *(name for name, _ in columns or ())}
        names = [] if index is None else [name for name in index.names if name not in taken]
        return [(name, index.get_level_values(name)) for name in names] + (columns or []) or None
    return columns


def is_encoded_column(given: Any) -> bool:
    """Whether it is an Arrow column without nulls that numpy would read as Python's objects."""
    if is_arrow_strings(given):
        return False
    if _library(given) != "pyarrow" or not hasattr(given, "null_count") or _has_nulls(given):
        return False
    return not str(given.type).startswith(("int", "uint", "float", "half", "double", "bool"))


def is_tensor(given: object) -> bool:
    return is_array(given) and _library(given) == "torch"


def is_arrow_strings(given: Any) -> bool:
    """Whether it is an Arrow array of offsets and bytes, with no nulls."""
    kind = type(given)
    is_known = kind.__name__ in _ARROW_STRINGS and kind.__module__ == "pyarrow.lib"
    return is_known and not given.null_count


def arrow_strings(flat: Any) -> Strings:
    """Reads such an array from its buffers. The bytes are not copied."""
    (dtype, width), count = _ARROW_STRINGS[type(flat).__name__], len(flat)
    _, offset_buffer, data = flat.buffers()
    if not count:
        return Strings.from_bytes(dtype, [])
    offsets = np.frombuffer(offset_buffer, f"i{width}", count + 1, width * flat.offset)
    first = offsets.item(0)
    used = np.frombuffer(data or b"", np.uint8, offsets.item(-1) - first, first)
    return Strings(dtype, (count,), used, np.subtract(offsets, first, dtype=np.int64))


def as_numpy(given: Any, what: str) -> Numbers:
    """Refuses nulls, which numpy would turn into NaN or whatever lies beneath them."""
    if _has_nulls(given):
        raise InvalidArgumentError(f"{what} must have no nulls", Reason.BAD_VALUE)
    if _library(given) == "torch":
        return _from_torch(given, what)
    return np.asarray(given)


def columns_of(given: Any) -> list[tuple[Any, Any]] | None:
    """The names and columns of a DataFrame or an Arrow table. None for anything else."""
    # Asked of the type, as pandas also offers its labels as attributes, and those are any words.
    attribute = next((name for name in _COLUMN_LISTS if hasattr(type(given), name)), None)
    if attribute is None:
        return None
    # These two allow a repeated name, which indexing would stumble on.
    if (library := _library(given)) == "pyarrow":
        return list(zip(given.column_names, given.columns, strict=True))
    if library == "pandas":
        return list(given.items())
    return [(name, given[name]) for name in getattr(given, attribute)]


def with_numpy_inside(given: Any, what: str) -> Any:
    """Nested lists, with each array in them read as it would be on its own."""
    level = [given]
    for _ in range(MAX_RANK + 1):
        types = set(map(type, level))
        if any(map(_needs_reading, types)):
            return _read_each(given, what)
        if not types or not all(issubclass(kind, list | tuple) for kind in types):
            break
        level = level[0] if len(level) == 1 else list(chain.from_iterable(level))
    return given


def _needs_reading(kind: type) -> bool:
    return kind is bytearray or (hasattr(kind, "__array__") and not issubclass(kind, np.generic))


def _read_each(given: Any, what: str) -> Any:
    if type(given) is np.ndarray:
        return given if given.ndim else given[()]
    if isinstance(given, list | tuple):
        return [_read_each(item, what) for item in given]
    if isinstance(given, bytearray):
        # numpy would take it for a row of numbers.
        return bytes(given)
    return _read_each(as_numpy(given, what), what) if _needs_reading(type(given)) else given


def _library(given: object) -> str | None:
    """The library that the object's class, or any of its bases, comes from."""
    for kind in type(given).__mro__:
        if (library := kind.__module__.partition(".")[0]) in _LIBRARIES:
            return library
    return None


def _has_nulls(given: Any) -> bool:
    if (columns := columns_of(given)) is not None:
        return any(_has_nulls(column) for _, column in columns)
    library = _library(given)
    if library == "pyarrow":
        return _has_arrow_nulls(given)
    if library == "pandas":
        if hasattr(given.dtype, "pyarrow_dtype"):
            # isna() does not look inside lists.
            return _has_arrow_nulls(getattr(given, "array", given).__arrow_array__())
        # In a column of a numpy dtype, NaN is an ordinary value.
        return not isinstance(given.dtype, np.dtype) and bool(given.isna().any())
    if library == "polars":
        return bool(given.null_count())
    return isinstance(given, np.ndarray) and hasattr(given, "mask") and np.ma.is_masked(given)


def _has_arrow_nulls(given: Any) -> bool:
    """Whether an Arrow array has a null at any depth."""
    if hasattr(given, "chunks"):
        return any(map(_has_arrow_nulls, given.chunks))
    # null_count sees only the outermost layer.
    if given.null_count:
        return True
    if hasattr(given, "storage"):
        return _has_arrow_nulls(given.storage)
    if hasattr(given, "dictionary_decode"):
        return _has_arrow_nulls(given.dictionary_decode())
    if hasattr(given, "run_ends"):
        runs = given.values.slice(given.find_physical_offset(), given.find_physical_length())
        return _has_arrow_nulls(runs)
    is_list = hasattr(given.type, "value_type") and hasattr(given, "flatten")
    return is_list and _has_arrow_nulls(given.flatten())


def _from_torch(tensor: Any, what: str) -> Numbers:
    if tensor.device.type != "cpu":
        raise InvalidArgumentError(
            f"{what} must be on the CPU; got a tensor on {tensor.device}, so call .cpu() first",
            Reason.BAD_ARGUMENT,
        )
    tensor = tensor.detach()
    if str(tensor.dtype) == "torch.bfloat16":
        # numpy has no such type to ask for, so the bits cross as integers.
        int16 = tensor.new_empty(0).short().dtype
        return np.asarray(np.asarray(tensor.view(int16)).view(DType.BFLOAT16.numpy))
    return np.asarray(tensor)
