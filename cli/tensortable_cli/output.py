"""Printing. Whatever a user stored is shown as plain text, never as markup or terminal escapes."""

import json
from collections.abc import Collection, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tensortable_core.tokens import without_tokens


def shown(text: str) -> str:
    """The text as it is, or quoted where that would hide something or look quoted."""
    is_plain = text and text.isprintable() and text == text.strip() and text[0] not in "'\""
    return text if is_plain else repr(text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
    lines = [[_inert(cell) for cell in row] for row in rows]
    if header:
        lines.insert(0, [_inert(cell, "bold") for cell in header])
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        for column, cell in enumerate(line):
            cell.align("right" if column in right else "left", widths[column])
    joined = [Text("  ").join(line) for line in lines]
    for text in joined:
        text.rstrip()
    _print(Text("\n").join(joined))


def _inert(text: str, style: str = "") -> Text:
    """The text with its control characters escaped."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), style)


class _RaisingConsole(Console):
    """A console that raises on a closed pipe, where rich's own would exit."""

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def _print(text: Text, *, stderr: bool = False) -> None:
    _RaisingConsole(stderr=stderr, soft_wrap=True).print(text)
