"""A table's values and defaults, as one Array for each field."""

from typing import Any

import numpy as np

from tensortable._arrays.inputs import to_array
from tensortable._arrays.sources import PANDAS_INDEX, is_encoded_column, named_columns
from tensortable._arrays.typed_inputs import through_arrow, to_typed, without_nulls
from tensortable_core.arrays import Array, Shape
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.fields import Field
from tensortable_core.packing import pack
from tensortable_core.spec import Spec


def to_values(
    given: Any, spec: Spec, key_shape: Shape, *, strict: bool, complete: bool = True
) -> dict[str, Array]:
    """The rows of each field that is given, by its name."""
    by_name = by_field_name(given, spec, "values", complete=complete)
    return {
        field.name: to_rows(by_name[field.name], field, key_shape, "values", strict=strict)
        for field in spec.fields
        if field.name in by_name
    }


def to_rows(given: Any, field: Field, key_shape: Shape, plain: str, *, strict: bool) -> Array:
    what = field.noun(plain)
    if field.type:
        packed = pack(to_typed(given, field.type, key_shape, what, strict=strict))
        return packed.reshape(key_shape + field.shape)
    if len(key_shape) == 1 and not strict and is_encoded_column(given):
        return without_nulls(through_arrow(given, field.value_type, what), what)
    array = to_array(given, field.dtype, what, strict=strict)
    # An empty list cannot show the shape of its rows.
    if array.shape == key_shape and not array.size and not isinstance(given, np.ndarray):
        return field.zeros(key_shape)
    return array


def by_field_name(given: Any, spec: Spec, what: str, *, complete: bool) -> dict[str, Any]:
    """The data of each field, by its name. A plain table's one field has an empty name.

    Any key columns among the values are left out, and so are pandas' row labels.
    """
    if not (spec.is_record or (spec.value_name and what == "values")):
        return {"": given}
    columns = named_columns(given)
    if columns is not None and spec.key_names and what == "values":
        others = {*spec.key_names, PANDAS_INDEX} - {*spec.field_names, spec.value_name}
        columns = [(name, column) for name, column in columns if name not in others]
    if not spec.is_record:
        is_named = columns and [name for name, _ in columns] == [spec.value_name]
        return {"": columns[0][1] if columns and is_named else given}
    if columns is None:
        raise InvalidArgumentError(
            f"the {what} of a record table must be a mapping, a DataFrame or a structured array; "
            f"got {type(given).__name__}",
            Reason.BAD_ARGUMENT,
        )
    spec.check_field_names([name for name, _ in columns], what, complete=complete)
    return dict(columns)
