"""Printing. Whatever a user stored is shown as plain text, never as markup or terminal escapes."""

import json
from collections.abc import Collection, Sequence

from rich.console import Console
from rich.text import Text

from tensortable.display import aligned, inert
from tensortable.display import counted as counted
from tensortable.display import shown as shown
from tensortable_core.tokens import without_tokens


def print_line(line: str) -> None:
    _print(_inert(line))


def print_note(note: str) -> None:
    """A remark for people, kept out of what a pipe reads."""
    _print(_inert(note, "dim"), stderr=True)


def print_error(message: str, hint: str = "") -> None:
    _print(Text.assemble(("error: ", "bold red"), _inert(without_tokens(message))), stderr=True)
    if hint:
        print_note(hint)


def print_json(value: object) -> None:
    # ASCII only, so that no control character reaches a terminal this way either.
    print(json.dumps(value, allow_nan=False), flush=True)


def print_outcome(line: str, value: object, *, json: bool) -> None:
    """What a command did: as a line for people or, with `json`, as a value for programs."""
    if json:
        print_json(value)
    else:
        print_line(line)


def print_table(
    rows: Sequence[Sequence[str]], *, header: Sequence[str] = (), right: Collection[int] = ()
) -> None:
    """Aligned columns, one line to a row. rich's own tables would cut or fold long names."""
    cells = [list(map(inert, row)) for row in ([header, *rows] if header else rows)]
    lines = list(map(Text, aligned(cells, right)))
    if header:
        lines[0].stylize("bold")
    _print(Text("\n").join(lines))


def _inert(text: str, style: str = "") -> Text:
    return Text(inert(text), style)


class _RaisingConsole(Console):
    """A console that raises on a closed pipe, where rich's own would exit."""

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def _print(text: Text, *, stderr: bool = False) -> None:
    _RaisingConsole(stderr=stderr, soft_wrap=True).print(text)
