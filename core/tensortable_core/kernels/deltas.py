"""The arguments of `add` and `apply_gradients`, which client and server check alike."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tensortable_core.arrays import Array, Mask, Numbers, dtype_of, flatten, show_element
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.fields import Field
from tensortable_core.kernels.matrix import checked_ids
from tensortable_core.spec import Kind, Spec


@dataclass(frozen=True)
class Deltas:
    """Flat keys, and a row to add or a gradient for each."""

    keys: Array
    rows: Numbers
    lr: float | None = None
    # Whether they are the late part of a step that is already in the count of steps.
    is_counted: bool = False


def delta_field(spec: Spec, what: str) -> Field:
    """The field that deltas or gradients go with, if the resource can take any."""
    spec.check_mutable()
    dtype = spec.fields[0].dtype
    if not (spec.is_plain_numbers and (dtype.is_float or (dtype.is_integer and what == "deltas"))):
        kinds = "numbers" if what == "deltas" else "floats"
        raise InvalidArgumentError(
            f"{what} need plain rows of {kinds}; this is a {spec}", Reason.BAD_DTYPE
        )
    return spec.fields[0]


def is_rounded_add(spec: Spec, deltas: Array) -> bool:
    """Whether the deltas are finer than the rows, so that their sums are rounded stochastically."""
    return dtype_of(deltas) is spec.working_dtype is not spec.fields[0].dtype


def checked_deltas(
    spec: Spec, size: int, keys: Array, given: Array, what: str, lr: float | None = None
) -> Deltas:
    """Checks the keys and the deltas or gradients against a resource of `size` rows."""
    field = delta_field(spec, what)
    if field.dtype is not spec.working_dtype and dtype_of(given) is spec.working_dtype:
        field = replace(field, dtype=spec.working_dtype)
    if spec.kind is Kind.TABLE:
        spec.check_new_keys(keys)
    else:
        keys = checked_ids(keys, size).astype(np.int64, copy=False)
    rows = field.checked_rows(given, keys.shape, what)
    assert isinstance(rows, np.ndarray)
    return Deltas(flatten(keys), rows, lr)


def check_finite(deltas: Deltas, what: str) -> None:
    """Raises an error that names the first key whose row is not finite."""
    if not (is_finite := np.isfinite(deltas.rows)).all():
        row = first_row(~is_finite)
        raise InvalidArgumentError(
            f"{what} must be finite, but those of the key {show_element(deltas.keys, row)} have "
            f"{deltas.rows[~is_finite][0]}",
            Reason.BAD_VALUE,
        )


def first_row(mask: Mask) -> int:
    """The number of the first row that has a true element."""
    return int(mask.argmax()) // (mask.size // len(mask))
