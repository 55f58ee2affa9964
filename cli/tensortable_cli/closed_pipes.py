"""Ending as other tools do when a reader such as `head` has had enough."""

import os
import sys
from typing import Any

import typer
from rich.console import Console
from typer.core import TyperGroup

# What a shell reports for a process that SIGPIPE has ended.
_PIPE_CLOSED = 141


class EndsWithItsReader(TyperGroup):
    """Exits with 141 on a closed pipe. Typer would exit with 1, like a failure."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Or Python complains at exit of what it could not flush.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(_PIPE_CLOSED) from None


class RaisingConsole(Console):
    """A console that raises on a closed pipe, where rich's own would exit."""

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError
