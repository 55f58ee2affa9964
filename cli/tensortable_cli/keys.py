"""Keys and ids that are given on the command line."""

import csv
import os
import re
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

import tensortable as tt
from tensortable_core.errors import quoted

# int() alone would also take "1_000", " 7" and the digits of other scripts.
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
STRINGS = ("str", "bytes")
_TIME = re.compile("time|date|duration")
_OPTION = re.compile(r"-[^0-9]")


def parse_keys(words: list[str], resource: tt.ResourceInfo, hint: str = "KEY") -> list[Any]:
    """The words as a table's keys or an embedding's ids. `hint` names them in an error."""
    try:
        if isinstance(resource.key_dtype, dict):
            return [_parse_composite_key(word, resource.key_dtype) for word in words]
        return _parse_keys(words, resource.key_dtype or "int64")
    except typer.BadParameter as error:
        raise typer.BadParameter(error.message, param_hint=hint) from None


def _parse_composite_key(word: str, types: dict[str, str]) -> Any:
    """The parts of a key, which commas separate as in CSV."""
    parts = next(csv.reader([word], strict=False), []) or [""]
    if len(parts) != len(types):
        expected = f"{quoted(list(types))}, separated by commas"
        raise typer.BadParameter(f"expected {expected}; got {quoted(word)}")
    key = tuple(
        _parse_keys([part], kind)[0] for part, kind in zip(parts, types.values(), strict=True)
    )
    return key if len(key) > 1 else key[0]


def _parse_keys(words: list[str], dtype: str) -> list[Any]:
    if _TIME.match(dtype):
        return words
    if dtype == "bool" and set(words) <= {"true", "false"}:
        return [word == "true" for word in words]
    if dtype in STRINGS:
        return [os.fsencode(word) for word in words]
    for word in words:
        if not _INTEGER.fullmatch(word):
            raise typer.BadParameter(f"expected {dtype}; got {quoted(word)}")
    return [int(word) for word in words]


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
