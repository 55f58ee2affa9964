"""The token and TLS options, which every command that takes --address gets."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

import tensortable as tt

_PANEL = "Credentials"


def _option(flag: str, help: str, metavar: str | None = None) -> Any:
    variable = "TENSORTABLE_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, envvar=variable, metavar=metavar, help=help, rich_help_panel=_PANEL)


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """The token and TLS options that every client command takes."""

    token: Annotated[
        str | None,
        _option("--token", "Prefer the variable: other users can see a command line.", "TOKEN"),
    ] = field(default=None, repr=False)
    tls: Annotated[bool, _option("--tls", "Use TLS. The options below imply it.")] = False
    tls_ca: Annotated[
        Path | None,
        _option("--tls-ca", "Who signed the server's certificate, if no public CA did.", "FILE"),
    ] = None
    tls_client_cert: Annotated[
        Path | None,
        _option("--tls-client-cert", "A certificate, for a server that asks for one.", "FILE"),
    ] = None
    tls_client_key: Annotated[
        Path | None, _option("--tls-client-key", "That certificate's private key.", "FILE")
    ] = None
    insecure: Annotated[
        bool, _option("--insecure", "Allow a token to cross the network without TLS.")
    ] = False

    def tls_settings(self) -> tt.Tls | None:
        files = (self.tls_ca, self.tls_client_cert, self.tls_client_key)
        return tt.Tls(*files) if self.tls or any(files) else None


_given: ContextVar[Credentials] = ContextVar("credentials")
_OPTIONS = [
    inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=getattr(Credentials, name), annotation=option
    )
    for name, option in inspect.get_annotations(Credentials).items()
]


def given_credentials() -> Credentials:
    """Those of the command that is running."""
    return _given.get(Credentials())


def offer_credentials(app: typer.Typer) -> None:
    """Call it once the commands are registered."""
    for command in app.registered_commands:
        if command.callback and "address" in inspect.signature(command.callback).parameters:
            command.callback = _with_credentials(command.callback)


def _with_credentials(command: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def run(**arguments: Any) -> Any:
        options = {option.name: arguments.pop(option.name) for option in _OPTIONS}
        before = _given.set(Credentials(**options))
        try:
            return command(**arguments)
        finally:
            _given.reset(before)

    own = inspect.signature(command, eval_str=True)
    parameters = [*own.parameters.values(), *_OPTIONS]
    run.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
