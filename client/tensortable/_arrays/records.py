"""A table's values and defaults, as one Array for each field."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensortable._arrays.inputs import to_array
from tensortable._arrays.sources import columns_of
from tensortable_core.arrays import Array, Shape, zeros
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.fields import Field
from tensortable_core.spec import Spec


def to_values(given: Any, spec: Spec, key_shape: Shape, *, strict: bool) -> list[Array]:
    by_name = _by_name(given, spec, "values", complete=True)
    return [
        to_rows(by_name[field.name], field, key_shape, "values", strict=strict)
        for field in spec.fields
    ]


def to_rows(given: Any, field: Field, key_shape: Shape, plain: str, *, strict: bool) -> Array:
    array = to_array(given, field.dtype, field.noun(plain), strict=strict)
    # An empty list cannot show the shape of its rows.
    if array.shape == key_shape and not array.size and not isinstance(given, np.ndarray):
        return zeros(field.dtype, key_shape + field.shape)
    return array


def to_defaults(given: Any, spec: Spec, *, strict: bool) -> list[Array]:
    by_name = _by_name(given, spec, "default", complete=False)
    return [
        to_array(by_name[field.name], field.dtype, field.noun("default"), strict=strict)
        if field.name in by_name
        else zeros(field.dtype, ())
        for field in spec.fields
    ]


def _by_name(given: Any, spec: Spec, what: str, *, complete: bool) -> dict[str, Any]:
    """The data of each field, by its name. A plain table's one field has an empty name."""
    if not spec.is_record:
        return {"": given}
    fields = _named_parts(given)
    if fields is None:
        raise InvalidArgumentError(
            f"the {what} of a record table must be a mapping, a DataFrame or a structured array; "
            f"got {type(given).__name__}",
            Reason.BAD_ARGUMENT,
        )
    spec.check_field_names([name for name, _ in fields], what, complete=complete)
    return dict(fields)


def _named_parts(given: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(given, Mapping):
        return list(given.items())
    if isinstance(given, np.ndarray | np.void) and given.dtype.names:
        return [(name, given[name]) for name in given.dtype.names]
    return columns_of(given)
