"""Checks of the small arguments, so that a wrong type is an InvalidArgumentError too."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum
from numbers import Integral, Real
from typing import Any

import numpy as np

from tensortable_core.arrays import Shape
from tensortable_core.dtypes import parse_dtype
from tensortable_core.errors import quoted
from tensortable_core.fields import Field
from tensortable_core.names import checked_name, is_encodable
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.resource_pb2 import Destination
from tensortable_core.sharding import Sharding
from tensortable_core.spec import Kind, Spec

_INT64_MAX = (1 << 63) - 1


class Keep(Enum):
    """The default of an argument for which None means "clear"."""

    KEEP = "keep"

    def __repr__(self) -> str:
        return "<unchanged>"


def checked_integer(given: object, what: str, *, least: int = -_INT64_MAX - 1) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral):
        raise bad_argument(what, "an integer", given)
    if int(given) < least:
        raise bad_argument(what, f"{least} or more", given)
    if int(given) > _INT64_MAX:
        raise bad_argument(what, "below 2**63", given)
    return int(given)


def checked_amount(given: object, what: str) -> float:
    """A number that is 0 or more. Infinity is allowed."""
    if isinstance(given, bool) or not isinstance(given, Real) or given < 0 or given != given:
        raise bad_argument(what, "a number, 0 or more", given)
    try:
        return float(given)
    except OverflowError:
        return math.inf


def checked_flag(given: object, what: str) -> bool:
    if not isinstance(given, bool | np.bool_):
        raise bad_argument(what, "True or False", given)
    return bool(given)


def checked_choice(given: object, what: str, choices: Sequence[str]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise bad_argument(what, f"one of {', '.join(map(repr, choices))}", given)
    return given


def checked_destination(
    container: str, name: object, shards: object = None, replicas: object = None
) -> Destination:
    """Where a new resource goes. A name or a count of None is left unset."""
    counts: dict[str, Any] = {
        what: checked_integer(count, what)
        for what, count in (("shards", shards), ("replicas", replicas))
        if count is not None
    }
    # This checks their ranges.
    Sharding(**counts)
    destination = Destination(container=container, **counts)
    if name is not None:
        destination.name = checked_name(name)
    return destination


def table_spec(key_dtype: Any, value_dtype: Any, value_shape: object, mutable: object) -> Spec:
    """The specification that the arguments of `create_table` describe."""
    shape = _checked_shape(value_shape, "value_shape")
    if isinstance(value_dtype, np.dtype) and value_dtype.names:
        parts = {name: value_dtype[name] for name in value_dtype.names}
        value_dtype = {name: (part.base, part.shape) for name, part in parts.items()}
    if not isinstance(value_dtype, Mapping):
        fields = [Field("", parse_dtype(value_dtype, "value_dtype"), shape)]
    elif shape:
        raise bad_argument("value_shape", "() for records, whose fields have their own", shape)
    else:
        fields = [_record_field(name, given) for name, given in value_dtype.items()]
    keys = parse_dtype(key_dtype, "key_dtype")
    return Spec(Kind.TABLE, keys, tuple(fields), checked_flag(mutable, "mutable"))


def _record_field(name: object, given: Any) -> Field:
    if not isinstance(name, str) or not name or not is_encodable(name):
        raise bad_argument("a field's name", "a non-empty str", name)
    dtype, shape = given if isinstance(given, tuple | list) and len(given) == 2 else (given, ())
    what = f"of the field {quoted(name)}"
    return Field(
        name, parse_dtype(dtype, f"the dtype {what}"), _checked_shape(shape, f"the shape {what}")
    )


def _checked_shape(given: object, what: str) -> Shape:
    dimensions = given if isinstance(given, tuple | list) else (given,)
    return tuple(checked_integer(size, f"each dimension of {what}", least=0) for size in dimensions)
