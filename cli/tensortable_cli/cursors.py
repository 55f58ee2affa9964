"""Cursors, which the command line shows and takes in hex."""

import typer


def cursor_from(text: str | None, flag: str) -> bytes | None:
    try:
        return None if text is None else bytes.fromhex(text)
    except ValueError:
        raise typer.BadParameter("a cursor is hex digits, as printed", param_hint=flag) from None
