"""The arguments that describe a table's columns, as a specification."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tensortable._arguments import checked_flag, checked_integer
from tensortable_core.arrays import Shape
from tensortable_core.column_types import (
    Plain,
    Struct,
    Temporal,
    parse_type,
    tensor_of,
    tensor_type,
)
from tensortable_core.dtypes import KEY_DTYPES, DType, parse_dtype
from tensortable_core.errors import InvalidArgumentError, quoted
from tensortable_core.fields import Field
from tensortable_core.names import is_encodable
from tensortable_core.parameters import bad_argument
from tensortable_core.spec import Kind, Spec


def table_spec(
    *,
    key_dtype: Any,
    value_dtype: Any,
    value_shape: object,
    schema: Any,
    key_column: Any,
    event_time: object,
    mutable: object,
) -> Spec:
    """The specification that the arguments of `create_table` describe."""
    shape, names = _checked_shape(value_shape, "value_shape"), _key_names(key_column)
    if schema is not None:
        if key_dtype is not None or value_dtype is not None or shape:
            raise bad_argument(
                "schema", "given without key_dtype, value_dtype and value_shape", schema
            )
        keys, fields = _split(record_fields(schema, "schema"), names)
    else:
        keys, fields = _key_fields(key_dtype, names), _value_fields(value_dtype, shape)
    if not isinstance(event_time, str | None) or event_time == "":
        raise bad_argument("event_time", "the name of a field", event_time)
    return keyed_spec(keys, fields, event_time or "", mutable=checked_flag(mutable, "mutable"))


def keyed_spec(keys: list[Field], fields: list[Field], event_time: str, *, mutable: bool) -> Spec:
    """A table with these key columns. A key is composite unless it is one column of a dtype."""
    (first, *others), names = keys, tuple(key.name for key in keys)
    type_, key_type = first.value_type, None
    if isinstance(type_, Plain) and not others:
        dtype = type_.dtype
    else:
        dtype, names = DType.BYTES, names if first.name else ("key",)
        key_type = Struct(names, tuple(key.value_type for key in keys))
    key_name = "" if key_type else first.name
    return Spec(
        Kind.TABLE,
        dtype,
        (*fields,),
        mutable,
        key_type=key_type,
        key_name=key_name,
        event_time=event_time,
    )


def _key_names(given: Any) -> list[str]:
    if given is None:
        return []
    names = list(given) if isinstance(given, list | tuple) else [given]
    if not names:
        raise bad_argument("key_column", "one or more names", given)
    return [_checked_name(name, "key_column") for name in names]


def _split(columns: list[Field], names: list[str]) -> tuple[list[Field], list[Field]]:
    """A schema's key columns, which are the first unless they are named, and its other fields."""
    by_name, names = {each.name: each for each in columns}, names or [columns[0].name]
    if not by_name.keys() >= set(names):
        raise bad_argument("key_column", f"among the schema's {quoted(list(by_name))}", names)
    keys = [by_name[name] for name in names]
    type_ = keys[0].value_type
    is_integer = isinstance(type_, Plain) and type_.dtype.is_integer
    if len(keys) == 1 and is_integer and type_ not in [*map(Plain, KEY_DTYPES)]:
        keys = [Field(names[0], DType.INT64)]
    return keys, [each for each in columns if each.name not in names]


def _key_fields(given: Any, names: list[str]) -> list[Field]:
    if isinstance(given, Mapping):
        if names and set(names) != given.keys():
            raise bad_argument("key_dtype", f"a mapping from {quoted(names)}", given)
        names = names or _key_names(list(given))
        given = [given[name] for name in names]
    elif not (names and isinstance(given, list | tuple)):
        names = names or [""]
        given = [given] * len(names)
    if len(given) != len(names):
        raise bad_argument("key_dtype", f"one type for each of {quoted(names)}", given)
    return [field_of(name, each, "key_dtype") for name, each in zip(names, given, strict=True)]


def _value_fields(given: Any, shape: Shape) -> list[Field]:
    if isinstance(given, np.dtype) and given.names:
        given = {name: (given[name].base, given[name].shape) for name in given.names}
    if not isinstance(given, Mapping):
        return [field_of("", given, "value_dtype", shape)]
    if shape:
        raise bad_argument("value_shape", "() for records, whose fields have their own", shape)
    return record_fields(given, "value_dtype")


def record_fields(given: Any, what: str, *, is_nullable: bool = False) -> list[Field]:
    """The fields in a mapping from names to types, or in an Arrow schema."""
    if _is_from_pyarrow(given) and hasattr(given, "names") and len(given):
        from tensortable._arrays.arrow_types import field_from_arrow

        return [
            field_from_arrow(
                _checked_name(each.name, "a field's name"),
                each.type,
                is_nullable=is_nullable or each.nullable,
            )
            for each in given
        ]
    if not isinstance(given, Mapping) or not (given or what != "schema"):
        raise bad_argument(what, "a mapping from names to types, or an Arrow schema", given)
    fields = []
    for name, each in given.items():
        _checked_name(name, "a field's name")
        about = f"of the field {quoted(name)}"
        type_, shape = each if isinstance(each, tuple | list) and len(each) == 2 else (each, ())
        field = field_of(
            name, type_, f"the dtype {about}", _checked_shape(shape, f"the shape {about}")
        )
        fields.append(Field.packed(name, field.value_type, field.arrow) if is_nullable else field)
    return fields


def field_of(name: str, given: Any, what: str, shape: Shape = ()) -> Field:
    """The field for a dtype, the name of a type, or an Arrow type, in a tensor of this shape."""
    if _is_from_pyarrow(given) and hasattr(given, "num_fields"):
        from tensortable._arrays.arrow_types import field_from_arrow

        field = field_from_arrow(name, given, is_nullable=True)
    else:
        field = _named_type(name, given, what)
    if not shape:
        return field
    if field.type:
        return Field.packed(name, tensor_type(field.type, shape))
    return replace(field, shape=shape + field.shape)


def _named_type(name: str, given: Any, what: str) -> Field:
    if isinstance(given, str) and given.startswith(("datetime64[", "timedelta64[")):
        given = _numpy_dtype(given)
    if isinstance(given, np.dtype) and given.kind in "mM":
        unit = np.datetime_data(given)[0]
        kind = "duration" if given.kind == "m" else "timestamp"
        given = "date" if given == "M8[D]" else str(Temporal(kind, unit))
    try:
        return Field(name, parse_dtype(given, what))
    except InvalidArgumentError as error:
        if not isinstance(given, str):
            raise
        try:
            type_ = parse_type(given)
        except InvalidArgumentError as other:
            raise (error if given.isalnum() else other.about(what)) from None
    item, shape = tensor_of(type_)
    if isinstance(item, Plain) and not given.rstrip().endswith("?"):
        return Field(name, item.dtype, shape)
    return Field.packed(name, type_)


def _numpy_dtype(text: str) -> Any:
    try:
        return np.dtype(text)
    except TypeError:
        return text


def _is_from_pyarrow(given: object) -> bool:
    return any(kind.__module__.startswith("pyarrow") for kind in type(given).__mro__)


def _checked_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not name or not is_encodable(name):
        raise bad_argument(what, "a non-empty str", name)
    return name


def _checked_shape(given: object, what: str) -> Shape:
    dimensions = given if isinstance(given, tuple | list) else (given,)
    return tuple(checked_integer(size, f"each dimension of {what}", least=0) for size in dimensions)
