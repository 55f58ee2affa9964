"""Keys and defaults from the command line, read exactly or refused."""

import json
import math
import os
import re

import typer

import tensortable as tt
from tensortable_core.errors import quoted

# int() alone would also take "1_000", " 7" and the digits of other scripts.
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
_STRINGS = ("str", "bytes")


def parse_keys(words: list[str], dtype: str) -> list[int] | list[bytes]:
    if dtype in _STRINGS:
        return [os.fsencode(word) for word in words]
    for word in words:
        if not _INTEGER.fullmatch(word):
            raise typer.BadParameter(f"expected {dtype}; got {quoted(word)}", param_hint="KEY")
    return [int(word) for word in words]


def parse_default(word: str, table: tt.ResourceInfo) -> object:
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
