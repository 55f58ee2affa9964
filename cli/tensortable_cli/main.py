"""The `tensortable` command: its subcommands, and how their failures become exit codes."""

import contextlib
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import tensortable as tt
from tensortable.files import as_exhaustion
from tensortable_cli.commands import cluster
from tensortable_cli.commands.backups import backup, check, restore
from tensortable_cli.commands.copy import copy
from tensortable_cli.commands.export import export
from tensortable_cli.commands.find import find
from tensortable_cli.commands.load import load
from tensortable_cli.commands.names import info, ls, publish, reset, rm
from tensortable_cli.commands.serve import serve
from tensortable_cli.commands.token import token
from tensortable_cli.commands.top_k import top_k
from tensortable_cli.commands.transport import transport
from tensortable_cli.commands.wait import wait
from tensortable_cli.commands.watch import watch
from tensortable_cli.keys import TakesNegativeNumbers
from tensortable_cli.options import with_option_groups
from tensortable_cli.output import print_error, print_line

_FAILED = 1
_BAD_USAGE = 2
_NO_ANSWER = 3
# A shell adds the signal's number to this.
_SIGNALLED = 128


class _EndsWithItsReader(TyperGroup):
    """Exits as SIGPIPE would when a reader such as `head` stops. Typer would exit with 1."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Or Python complains at exit of what it could not flush.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(_SIGNALLED + signal.SIGPIPE) from None


app = typer.Typer(
    name="tensortable",
    cls=_EndsWithItsReader,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    *(serve, load, export, copy, publish, ls, info, find, top_k, rm, reset, wait, transport),
    *(watch, backup, restore, check, token),
)
for _command in _COMMANDS:
    _class = TakesNegativeNumbers if _command in (find, top_k) else None
    app.command(cls=_class)(with_option_groups(_command))
app.add_typer(cluster.app, name="cluster")


def _show_version(asked: bool) -> None:
    if asked:
        print_line(f"tensortable {tt.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Lookup tables, embeddings and TensorMaps, served over gRPC.

    Exit codes: 0 done, 1 failed, 2 bad usage, 3 no answer from the server.

    Examples:
      tensortable serve
      tensortable load vocab vocab.txt
      tensortable find vocab hello world
    """


def run(arguments: Sequence[str]) -> int:
    """Runs one command line, and returns its exit code."""
    command = typer.main.get_command(app)
    try:
        code = command.main(list(arguments) or ["--help"], "tensortable", standalone_mode=False)
    except tt.TensorTableError as error:
        hint = "Is `tensortable serve` running there?" if error.reason == "UNREACHABLE" else ""
        print_error(f"{error} [{error.reason}]", hint)
        is_silent = error.reason in ("UNREACHABLE", "TIMED_OUT", "OUTCOME_UNKNOWN")
        return _NO_ANSWER if is_silent else _FAILED
    except ImportError as error:
        # An optional library, which the message says how to install.
        print_error(str(error))
        return _FAILED
    except Exception as error:
        if exhaustion := as_exhaustion(error, "finish the command"):
            print_error(f"{exhaustion} [{exhaustion.reason}]")
            return _FAILED
        # Typer would print the user's text raw. The class of its usage errors differs by version.
        if not hasattr(error, "format_message"):
            raise
        context = getattr(error, "ctx", None)
        path = context.command_path if context else "tensortable"
        print_error(error.format_message(), f"Try `{path} --help`.")
        return _BAD_USAGE
    return code if isinstance(code, int) else 0


def main() -> None:
    """Runs the process's command line, and exits with its code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A key may have characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.argv[1:2] != ["serve"]:
        # Or gRPC logs a failed handshake above the error that explains it.
        os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
        _clean_up_on_signals()
    code = run(sys.argv[1:])
    if code == _FAILED:
        # Python would report a full disk again at exit, and change the code.
        with contextlib.suppress(OSError):
            sys.stdout.close()
    sys.exit(code)


def _clean_up_on_signals() -> None:
    """Has SIGTERM and SIGHUP unwind the command as Ctrl-C does, so that it removes its drafts."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        # One that is ignored, as under nohup, stays so.
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(_SIGNALLED + received))
