"""The rows of a copy, which may be stored in another form than those of its source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensortable_core.arrays import Array, Numbers
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.quantization import Quantization
from tensortable_core.spec import Kind, Spec

ALL_IDS = range(1 << 62)
_FLOAT16_PROBLEM = "is outside float16's range of -65,504 to 65,504; int8 holds larger values"


def as_read(spec: Spec, arrays: Sequence[Array]) -> list[Array]:
    """Any keys and the values of a scan's part, with quantised rows as float32."""
    return [*arrays[:-1], spec.dequantized(arrays[-1])] if spec.quantization else list(arrays)


def as_copied(source: Spec, copy: Spec, arrays: Sequence[Array], ids: range) -> list[Array]:
    """A part of the source's scan, as the copy stores it. Errors name a matrix's rows by `ids`."""
    if copy.quantization is source.quantization:
        # Quantising them again could change their bits.
        return list(arrays)
    return as_stored(copy, as_read(source, arrays), ids)


def as_stored(spec: Spec, arrays: Sequence[Any], ids: range = ALL_IDS) -> list[Array]:
    """Any keys and the values, with rows of floats quantised if the specification says so."""
    if not spec.quantization:
        return list(arrays)
    stored = [*arrays[:-1], spec.quantization.quantize(arrays[-1], spec.fields[0])]
    check_finite(spec, stored, ids, arrays[-1])
    return stored


def check_finite(
    spec: Spec, arrays: Sequence[Any], ids: range = ALL_IDS, given: Numbers | None = None
) -> None:
    """Refuses quantised rows that are not finite. `given` are the floats that they were made of."""
    assert spec.quantization
    is_finite = spec.quantization.is_finite(arrays[-1])
    if is_finite.all():
        return
    at = int(is_finite.argmin())
    if given is None or not np.isfinite(given[at]).all():
        problem = "has a NaN or an infinity"
    elif spec.quantization is Quantization.INT8:
        problem = "spans more than float32 holds"
    else:
        problem = _FLOAT16_PROBLEM
    row = f"key {spec.show_key(arrays[0], at)}" if spec.kind is Kind.TABLE else f"id {ids[at]}"
    raise InvalidArgumentError(
        f"the row of the {row} cannot be quantised to {spec.quantization}, as it {problem}",
        Reason.BAD_VALUE,
    )
