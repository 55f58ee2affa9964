"""`tensortable find`."""

import json
import math
import os
import re
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import tensortable as tt
from tensortable_cli.connection import AsJson, Name, RemoteContainer, open_any
from tensortable_cli.file_options import cells
from tensortable_cli.keys import STRINGS, parse_keys
from tensortable_cli.options import choice
from tensortable_cli.output import print_json, print_table, shown
from tensortable_cli.values import as_json, as_text, from_arrow
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted

_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
# The keys, their values, and whether each was found.
_Answer = tuple[list[Any], NDArray[Any] | list[Any], NDArray[np.bool_]]


def find(
    name: Name,
    keys: Annotated[
        list[str],
        typer.Argument(metavar="KEY", help="A table's or a map's keys, or an embedding's ids."),
    ],
    default: Annotated[
        str | None,
        typer.Option(
            metavar="VALUE",
            help="What a missing key gets: text for strings, else JSON. Without it, one fails.",
        ),
    ] = None,
    fields: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Only these fields of a record.")
    ] = None,
    key_dtype: str | None = choice(
        "--key-dtype", tuple(map(str, DType)), "Of a map's keys, if not int64, float64 or text."
    ),
    *,
    remote: RemoteContainer,
    json: AsJson = False,
) -> None:
    """Look up keys in a table or a map, or ids in an embedding.

    Long rows are shortened; --json prints them whole.

    Examples:
      tensortable find vocab hello world --default -1
      tensortable find items 42 -7 --default '{"price": 0}' --json
      tensortable find visits oslo,42 lima,7 --fields spend,tags
      tensortable find cache 7 '[1, 2]' some-text
      tensortable find vocab -- --key-with-dashes
    """
    names = [cell.strip('"') for cell in cells(fields)]
    with remote.connect() as client:
        resource = open_any(client, name)
        if isinstance(resource, tt.TensorMap):
            if names:
                raise typer.BadParameter("a map has no fields", param_hint="--fields")
            answer = _look_up_entries(resource, keys, default, key_dtype)
        elif key_dtype:
            raise typer.BadParameter("it is only for a map", param_hint="--key-dtype")
        else:
            answer = _look_up(resource, keys, default, names or None)
    if json:
        print_json(
            [
                {"key": as_json(key), "value": as_json(value), "found": bool(found)}
                for key, value, found in zip(*answer, strict=True)
            ]
        )
    else:
        _print_answer(answer)


def _look_up(
    resource: tt.Table | tt.Embedding,
    words: list[str],
    default: str | None,
    fields: list[str] | None,
) -> _Answer:
    """Reads the words as the resource's keys, and looks those up."""
    if isinstance(resource, tt.Table):
        info = resource.info()
        keys = parse_keys(words, info)
        fallback: Any = None if default is None else _parse_default(default, info)
        if _holds_nulls(info):
            is_record = isinstance(info.value_dtype, dict)
            return keys, *_find_with_nulls(resource, keys, fallback, fields, is_record=is_record)
        return keys, *resource.find_with_mask(keys, fallback, fields=fields)
    if default is not None:
        raise typer.BadParameter("an embedding has no defaults", param_hint="--default")
    if fields:
        raise typer.BadParameter("an embedding has no fields", param_hint="--fields")
    ids = parse_keys(words, resource.info())
    return ids, resource.lookup(ids), np.ones(len(ids), np.bool_)


def _look_up_entries(
    entries: tt.TensorMap, words: list[str], default: str | None, key_dtype: str | None
) -> _Answer:
    keys = [_parse_tensor(word, key_dtype) for word in words]
    values = entries.lookup_many(keys) if default is None else entries.lookup_many(keys, None)
    found = np.array([value is not None for value in values])
    fallback = None if default is None else _parse_tensor(default, None)
    values = [fallback if value is None else value for value in values]
    return list(map(_unwrapped, keys)), list(map(_unwrapped, values)), found


def _parse_tensor(word: str, dtype: str | None) -> Any:
    """A word that is JSON as its numbers, strings or lists, and any other as text."""
    try:
        parsed = json.loads(word, parse_float=_finite_float)
    except (ValueError, RecursionError):
        parsed = None
    if parsed is None or isinstance(parsed, dict) or (dtype in STRINGS and word[:1] not in '["'):
        parsed = os.fsencode(word)
    if dtype is None or dtype in STRINGS:
        return parsed
    try:
        with np.errstate(all="raise"):
            array = np.array(parsed, DType[dtype.upper()].numpy)
        if not isinstance(parsed, bytes) and ("float" in dtype or array.tolist() == parsed):
            return array
    except (ValueError, TypeError, ArithmeticError):
        pass
    raise typer.BadParameter(f"expected {dtype} as JSON; got {quoted(word)}", param_hint="KEY")


def _unwrapped(tensor: Any) -> Any:
    """A tensor of no dimensions as its one element."""
    return tensor[()] if isinstance(tensor, np.ndarray) else tensor


def _holds_nulls(table: tt.ResourceInfo) -> bool:
    types = (
        table.value_dtype.values() if isinstance(table.value_dtype, dict) else [table.value_dtype]
    )
    return any(isinstance(each, str) and each.upper() not in DType.__members__ for each in types)


def _find_with_nulls(
    table: tt.Table, keys: list[Any], default: Any, fields: list[str] | None, *, is_record: bool
) -> tuple[list[Any], NDArray[np.bool_]]:
    """The values as Python's, in which a null stays None. Only a missing key takes the default."""
    answer, found = table.find_arrow(keys, fields), table.contains(keys)
    if not found.all():
        if default is None:
            # This raises for the first key that is missing, before any null is looked at.
            table.find(keys, fields=fields)
        missing = [key for key, is_found in zip(keys, found, strict=True) if not is_found]
        # This raises for a default that does not fit.
        table.find(missing, default, fields=fields)

    def value_at(row: int) -> Any:
        if not is_record:
            return from_arrow(answer[0][row]) if found[row] else default
        return {
            name: from_arrow(answer[name][row]) if found[row] else default.get(name)
            for name in answer.column_names
        }

    return list(map(value_at, range(len(keys)))), found


def _print_answer(answer: _Answer) -> None:
    keys, values, found = answer
    columns: list[Any]
    if isinstance(values, list):
        fields = tuple(values[0]) if all(isinstance(each, dict) for each in values) else ()
        columns = [[row.get(field) for row in values] for field in fields] or [values]
    else:
        fields = values.dtype.names or ()
        columns = [values[field] for field in fields] or [values]
    rows = [
        [as_text(key), *(as_text(column[i]) for column in columns), "" if found[i] else "(default)"]
        for i, key in enumerate(keys)
    ]
    print_table(rows, header=["KEY", *map(shown, fields or ["VALUE"]), ""])


def _parse_default(word: str, table: tt.ResourceInfo) -> object:
    """A string as it is, and anything else as JSON. The client checks that it fits the table."""
    if str(table.value_dtype).removesuffix("?") in STRINGS and not (
        table.value_shape and word.startswith("[")
    ):
        return os.fsencode(word)
    if _NOT_FINITE.fullmatch(word):
        return float(word)
    try:
        default = json.loads(word, parse_float=_finite_float)
    except (ValueError, RecursionError):
        default = None
    if isinstance(table.value_dtype, dict):
        expected, fits = "a JSON object by field, such as {}", isinstance(default, dict)
    else:
        expected, fits = f"{table.value_dtype} as JSON, alone or in a list", default is not None
    if not fits:
        raise typer.BadParameter(f"expected {expected}; got {quoted(word)}", param_hint="--default")
    return default


def _finite_float(word: str) -> float:
    if math.isinf(number := float(word)):
        raise ValueError(word)
    return number
