"""The options that say how to read a file, and the way from their words to the client's values."""

import re
from typing import Annotated, Any

import typer

from tensortable.files import LOAD_FORMATS
from tensortable_core.dtypes import KEY_DTYPES
from tensortable_core.errors import quoted


def choice(flag: str, choices: tuple[str, ...], help: str, panel: str | None = None) -> Any:
    def checked(word: str | None) -> str | None:
        if word is not None and word not in choices:
            raise typer.BadParameter(f"expected one of {', '.join(choices)}; got {quoted(word)}")
        return word

    return typer.Option(
        flag,
        metavar=flag.removeprefix("--").split("-")[-1].upper(),
        help=f"{help} One of {', '.join(choices)}.",
        callback=checked,
        autocompletion=lambda: list(choices),
        rich_help_panel=panel,
    )


def _option(flag: str, metavar: str | None, help: str, panel: str, callback: Any = None) -> Any:
    return typer.Option(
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

Format = Annotated[str | None, choice("--format", LOAD_FORMATS, "Recognised unless given.", _FILE)]
Kind = Annotated[
    str | None,
    choice("--kind", ("table", "embedding"), "What to make, if not the format's usual.", _FILE),
]
Encoding = Annotated[
    str | None, _option("--encoding", "NAME", "For text that is not Unicode: cp1252, say.", _FILE)
]
Tensor = Annotated[
    str | None, _option("--tensor", "NAME", "Which array of an .npz or safetensors.", _FILE)
]
Duplicates = Annotated[
    str, choice("--duplicates", ("error", "first", "last"), "For a repeated key.", _FILE)
]
BlankLines = Annotated[
    str, choice("--blank-lines", ("error", "keep", "skip"), "Inside a vocabulary.", _FILE)
]
Header = Annotated[
    bool | None, _option("--header/--no-header", None, "Whether the first row is names.", _COLUMNS)
]
Delimiter = Annotated[
    str | None,
    _option("--delimiter", "TEXT", "What stands between cells: '::', say.", _COLUMNS, _with_tabs),
]
KeyColumn = Annotated[
    str | None, _option("--key-column", "COLUMN", "A name, or a number from 0.", _COLUMNS)
]
ValueColumns = Annotated[
    list[str] | None,
    _option("--value-columns", "A,B", "Names or numbers. All the others unless given.", _COLUMNS),
]
KeyDtype = Annotated[
    str | None, choice("--key-dtype", tuple(map(str, KEY_DTYPES)), "The keys' dtype.", _COLUMNS)
]
ValueDtype = Annotated[
    list[str] | None,
    _option("--value-dtype", "DTYPE", "For all values, or COLUMN=DTYPE, repeated.", _COLUMNS),
]
Stack = Annotated[
    bool | None, _option("--stack/--no-stack", None, "One vector, or a record.", _COLUMNS)
]
FillNull = Annotated[
    list[str] | None,
    _option("--fill-null", "VALUE", "What nulls become, or COLUMN=VALUE, repeated.", _COLUMNS),
]


def column(word: str) -> str | int:
    """Digits are a position. A name that looks like a number is written in double quotes."""
    if len(word) > 1 and word[0] == word[-1] == '"':
        return word[1:-1]
    return int(word) if re.fullmatch(r"[0-9]{1,9}", word) else word


def columns(words: list[str] | None) -> list[str | int] | None:
    cells = (re.findall(r'(?:^|,)("[^"]*"(?=,|$)|[^,]*)', word) for word in words or ())
    return [column(cell) for each in cells for cell in each] or None


def by_column(words: list[str] | None, flag: str) -> str | dict[str, str] | None:
    """One value for every column, or COLUMN=VALUE for each of some."""
    if not words or (len(words) == 1 and "=" not in words[0]):
        return words[0] if words else None
    values = {name: value for name, _, value in (word.partition("=") for word in words)}
    if len(values) < len(words) or not all("=" in word for word in words):
        raise typer.BadParameter("give one value, or COLUMN=VALUE once for each", param_hint=flag)
    return values
