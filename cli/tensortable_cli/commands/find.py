"""`tensortable find`."""

import json
import math
import os
import re
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray
from typer.core import TyperCommand, TyperOption

import tensortable as tt
from tensortable_cli.connection import AsJson, Name, RemoteContainer, open_any
from tensortable_cli.output import print_json, print_table, shown
from tensortable_cli.values import as_json, as_text
from tensortable_core.errors import Reason, quoted

# int() alone would also take "1_000", " 7" and the digits of other scripts.
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_STRINGS = ("str", "bytes")
_OPTION = re.compile(r"-[^0-9]")
# The keys, their values, and whether each was found.
_Answer = tuple[list[int] | list[bytes], NDArray[Any], NDArray[np.bool_]]


def find(
    name: Name,
    keys: Annotated[
        list[str], typer.Argument(metavar="KEY", help="A table's keys, or an embedding's ids.")
    ],
    default: Annotated[
        str | None,
        typer.Option(
            metavar="VALUE",
            help="What a missing key gets: text for strings, else JSON. Without it, one fails.",
        ),
    ] = None,
    *,
    remote: RemoteContainer,
    json: AsJson = False,
) -> None:
    """Look up keys in a table, or ids in an embedding.

    Long rows are shortened; --json prints them whole.

    Examples:
      tensortable find vocab hello world --default -1
      tensortable find items 42 -7 --default '{"price": 0}' --json
      tensortable find vocab -- --key-with-dashes
    """
    with remote.connect() as client:
        answer = _look_up(open_any(client, name), keys, default)
    if json:
        print_json(
            [
                {"key": as_json(key), "value": as_json(value), "found": bool(found)}
                for key, value, found in zip(*answer, strict=True)
            ]
        )
    else:
        _print_answer(answer)


def _look_up(resource: tt.Handle, words: list[str], default: str | None) -> _Answer:
    """Reads the words as the resource's keys, and looks those up."""
    if isinstance(resource, tt.Table):
        info = resource.info()
        keys = _parse_keys(words, str(info.key_dtype))
        fallback: Any = None if default is None else _parse_default(default, info)
        return keys, *resource.find_with_mask(keys, fallback)
    if isinstance(resource, tt.Embedding):
        if default is not None:
            raise typer.BadParameter("an embedding has no defaults", param_hint="--default")
        ids = _parse_keys(words, "int64")
        return ids, resource.lookup(ids), np.ones(len(ids), np.bool_)
    raise tt.InvalidArgumentError(
        f"find reads tables and embeddings, and {quoted(resource.name)} is a map", Reason.WRONG_KIND
    )


def _print_answer(answer: _Answer) -> None:
    keys, values, found = answer
    fields = values.dtype.names or ()
    columns = [values[field] for field in fields] or [values]
    rows = [
        [as_text(key), *(as_text(column[i]) for column in columns), "" if found[i] else "(default)"]
        for i, key in enumerate(keys)
    ]
    print_table(rows, header=["KEY", *map(shown, fields or ["VALUE"]), ""])


def _parse_keys(words: list[str], dtype: str) -> list[int] | list[bytes]:
    if dtype in _STRINGS:
        return [os.fsencode(word) for word in words]
    for word in words:
        if not _INTEGER.fullmatch(word):
            raise typer.BadParameter(f"expected {dtype}; got {quoted(word)}", param_hint="KEY")
    return [int(word) for word in words]


def _parse_default(word: str, table: tt.ResourceInfo) -> object:
    """A string as it is, and anything else as JSON. The client checks that it fits the table."""
    if table.value_dtype in _STRINGS and not (table.value_shape and word.startswith("[")):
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


class TakesNegativeNumbers(TyperCommand):
    """A command that lets `-7` be an argument, while a misspelt option is still an error."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with_value = {
            spelling
            for parameter in self.params
            if isinstance(parameter, TyperOption) and not parameter.is_flag
            for spelling in parameter.opts
        }
        options: list[str] = []
        arguments: list[str] = []
        words = iter(args)
        for word in words:
            if word == "--":
                arguments.extend(words)
            elif word in with_value:
                if (value := next(words, None)) is None:
                    # The parser reports the missing value.
                    return super().parse_args(ctx, [word])
                options += [word, value]
            else:
                (options if _OPTION.match(word) else arguments).append(word)
        return super().parse_args(ctx, [*options, "--", *arguments])
