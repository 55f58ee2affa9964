"""Keys that are given as named columns, and the parts of composite keys."""

from typing import Any

import numpy as np

from tensortable._arrays.inputs import to_keys
from tensortable._arrays.sources import is_encoded_column, named_columns
from tensortable._arrays.typed_inputs import through_arrow, without_nulls
from tensortable_core.arrays import Array, Shape, flatten
from tensortable_core.column_types import ColumnType, Plain, Struct
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.packing import pack_keys, unpack_keys
from tensortable_core.spec import Spec
from tensortable_core.strings import Strings
from tensortable_core.typed_arrays import TypedArray


def to_table_keys(given: Any, spec: Spec, *, strict: bool, by_name: bool = False) -> Array:
    """Converts keys of any form. With `by_name`, a frame gives its column of a single key's name.

    Otherwise such a frame is a matrix of keys.
    """
    if spec.key_type:
        return _composite(_parts(given, spec.key_type), spec.key_type, strict)
    columns = dict(named_columns(given, with_index=True) or ()) if spec.key_name else {}
    if spec.key_name in columns and (by_name or isinstance(given, dict)):
        return _column(columns[spec.key_name], spec.key_dtype, strict)
    try:
        return _column(given, spec.key_dtype, strict)
    except InvalidArgumentError as error:
        if spec.key_name not in columns:
            raise
        advice = f"this call takes a frame as a matrix, so give its column {quoted(spec.key_name)}"
        raise InvalidArgumentError(f"{error}; {advice}", error.reason) from None


def _column(given: Any, dtype: DType, strict: bool) -> Array:
    is_encoded = is_encoded_column(given) and not hasattr(given.type, "value_field")
    if is_encoded or _has_decimals_or_uuids(given):
        return without_nulls(through_arrow(given, Plain(dtype), "keys"), "keys")
    return to_keys(given, dtype, strict=strict)


def _has_decimals_or_uuids(given: Any) -> bool:
    """Whether it is a column of pandas with these objects, which a load takes as keys."""
    is_series = hasattr(given, "isna") and given.ndim == 1 and given.dtype == object
    return is_series and type(next(iter(given), None)).__name__ in ("Decimal", "UUID")


def _parts(given: Any, key: Struct) -> list[Any]:
    """What was given for each of the key's columns."""
    if (named := named_columns(given, with_index=True)) is not None:
        columns = dict(named)
        if absent := [name for name in key.names if name not in columns]:
            raise _bad_keys(key, f"the column {quoted(absent[0])} is missing")
        return [columns[name] for name in key.names]
    if len(key.names) == 1:
        return [given]
    if isinstance(given, tuple) and len(given) == len(key.names) and not _has_rows(given):
        return list(given)
    if isinstance(given, list) and all(
        isinstance(row, tuple) and len(row) == len(key.names) for row in given
    ):
        return [[row[number] for row in given] for number in range(len(key.names))]
    raise _bad_keys(key, f"got {quoted(given)}")


def _has_rows(items: tuple[Any, ...]) -> bool:
    return any(isinstance(item, tuple) for item in items)


def _bad_keys(key: Struct, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"keys must be a mapping, a DataFrame or an Arrow table with the columns "
        f"{quoted(list(key.names))}, or a list of tuples; {problem}",
        Reason.BAD_ARGUMENT,
    )


def _composite(parts: list[Any], key: Struct, strict: bool) -> Array:
    shapes, members = [], []
    for name, type_, given in zip(key.names, key.members, parts, strict=True):
        try:
            shape, values = _part(given, type_, strict)
        except InvalidArgumentError as error:
            raise error.about(f"the key column {quoted(name)}") from None
        shapes.append(shape)
        members.append(values)
    if len(set(shapes)) > 1:
        raise InvalidArgumentError(
            f"the key's columns must have one shape; got {shapes}", Reason.BAD_SHAPE
        )
    return pack_keys(TypedArray(key, members[0].count, children=(*members,))).reshape(shapes[0])


def _part(given: Any, type_: ColumnType, strict: bool) -> tuple[Shape, TypedArray]:
    if isinstance(type_, Plain):
        array = _column(given, type_.dtype, strict)
        return array.shape, TypedArray(type_, array.size, None, flatten(array))
    is_scalar = np.isscalar(given) or not hasattr(given, "__len__")
    values = through_arrow([given] if is_scalar else given, type_, "keys")
    if values.has_nulls:
        raise InvalidArgumentError("keys must have no nulls", Reason.BAD_VALUE)
    return () if is_scalar else (values.count,), values


def key_columns(spec: Spec, keys: Array) -> dict[str, TypedArray]:
    """Flat, stored keys as their columns by name."""
    if spec.key_type and isinstance(keys, Strings):
        return dict(zip(spec.key_names, unpack_keys(spec.key_type, keys).children, strict=True))
    return {spec.key_name or "key": TypedArray.of_rows(keys)}
