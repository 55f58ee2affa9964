"""The options that say how to read a file, and the way from their words to the client's values."""

import re
from dataclasses import asdict, dataclass
from typing import Any

import typer

from tensortable.files import LOAD_FORMATS
from tensortable_cli.options import choice
from tensortable_core.dtypes import KEY_DTYPES


def _option(flag: str, metavar: str | None, help: str, panel: str, callback: Any = None) -> Any:
    return typer.Option(
        None,
        flag,
        metavar=metavar,
        help=help,
        callback=callback,
        rich_help_panel=panel,
        show_default=False,
    )


def _with_tabs(word: str | None) -> str | None:
    """Takes the two characters \\t for a tab, which is hard to type in a shell."""
    return word and word.replace("\\t", "\t")


_FILE, _COLUMNS = "Reading the file", "Columns"


@dataclass(frozen=True)
class FileOptions:
    """The options of `load` that say how to read its file."""

    format: str | None = choice("--format", LOAD_FORMATS, "Recognised unless given.", _FILE)
    kind: str | None = choice(
        "--kind", ("table", "embedding"), "What to make, if not the format's usual.", _FILE
    )
    tensor: str | None = _option(
        "--tensor", "NAME", "Which array of an .npz or safetensors.", _FILE
    )
    encoding: str | None = _option(
        "--encoding", "NAME", "For text that is not Unicode: cp1252, say.", _FILE
    )
    duplicates: str = choice(
        "--duplicates", ("error", "first", "last"), "For a repeated key.", _FILE, "error"
    )
    blank_lines: str = choice(
        "--blank-lines", ("error", "keep", "skip"), "Inside a vocabulary.", _FILE, "error"
    )
    key_column: list[str] | None = _option(
        "--key-column", "COLUMN", "A name, or a number from 0. A,B is a composite key.", _COLUMNS
    )
    value_columns: list[str] | None = _option(
        "--value-columns", "A,B", "Names or numbers. All the others unless given.", _COLUMNS
    )
    key_dtype: str | None = choice(
        "--key-dtype", tuple(map(str, KEY_DTYPES)), "The keys' dtype.", _COLUMNS
    )
    value_dtype: list[str] | None = _option(
        "--value-dtype", "DTYPE", "For all values, or COLUMN=DTYPE, repeated.", _COLUMNS
    )
    event_time: str | None = _option(
        "--event-time", "COLUMN", "Of rows with one key, the latest in it wins.", _COLUMNS
    )
    keep_schema: bool | None = _option(
        "--keep-schema", None, "A record that holds whatever the schema allows.", _COLUMNS
    )
    stack: bool | None = _option("--stack/--no-stack", None, "One vector, or a record.", _COLUMNS)
    fill_null: list[str] | None = _option(
        "--fill-null", "VALUE", "What nulls become, or COLUMN=VALUE, repeated.", _COLUMNS
    )
    header: bool | None = _option(
        "--header/--no-header", None, "Whether the first row is names.", _COLUMNS
    )
    delimiter: str | None = _option(
        "--delimiter", "TEXT", "What stands between cells: '::', say.", _COLUMNS, _with_tabs
    )

    def as_arguments(self) -> dict[str, Any]:
        """The options as `tensortable.files.load` takes them."""
        return asdict(self) | {
            "key_column": columns(self.key_column),
            "event_time": None if self.event_time is None else column(self.event_time),
            "value_columns": columns(self.value_columns),
            "value_dtype": by_column(self.value_dtype, "--value-dtype"),
            "fill_null": by_column(self.fill_null, "--fill-null"),
        }


def column(word: str) -> str | int:
    """Digits are a position. A name that looks like a number is written in double quotes."""
    if len(word) > 1 and word[0] == word[-1] == '"':
        return word[1:-1]
    return int(word) if re.fullmatch(r"[0-9]{1,9}", word) else word


def cells(words: list[str] | None) -> list[str]:
    """The parts of comma-separated words, where double quotes protect a comma."""
    parts = (re.findall(r'(?:^|,)("[^"]*"(?=,|$)|[^,]*)', word) for word in words or ())
    return [cell for each in parts for cell in each]


def columns(words: list[str] | None) -> list[str | int] | None:
    return list(map(column, cells(words))) or None


def by_column(words: list[str] | None, flag: str) -> str | dict[str, str] | None:
    """One value for every column, or COLUMN=VALUE for each of some."""
    if not words or (len(words) == 1 and "=" not in words[0]):
        return words[0] if words else None
    values = {name: value for name, _, value in (word.partition("=") for word in words)}
    if len(values) < len(words) or not all("=" in word for word in words):
        raise typer.BadParameter("give one value, or COLUMN=VALUE once for each", param_hint=flag)
    return values
