"""`tensortable token`."""

from pathlib import Path
from typing import Annotated

import typer

from tensortable_cli.connection import AsJson
from tensortable_cli.output import print_json, print_note, print_outcome
from tensortable_core.errors import quoted
from tensortable_core.tokens import without_tokens
from tensortable_server.admin import (
    LEVELS,
    TOKEN_NAME,
    Level,
    add_token,
    is_grantable,
    revoke_token,
)


def token(
    tokens: Annotated[
        Path,
        typer.Option(envvar="TENSORTABLE_TOKENS", metavar="FILE", help="The server's tokens file."),
    ],
    grant: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONTAINER=LEVEL",
            help="read, write or admin. Repeat it for more containers, or give * for all.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="What errors and --revoke call the token."),
    ] = None,
    revoke: Annotated[
        str | None, typer.Option(metavar="NAME", help="Withdraw this token, and add none.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Add a token to a tokens file and print it, or revoke one.

    The file keeps only a hash, so this is the one time that the token is shown.

    A running server sees the change at once.

    Examples:
      tensortable token --tokens tokens --grant ranking=write --grant shared=read --name trainer
      tensortable token --tokens tokens --grant '*=admin'
      tensortable token --tokens tokens --revoke trainer
    """
    # As when TENSORTABLE_TOKENS is set in place of TENSORTABLE_TOKEN.
    for flag, text in {"--tokens": str(tokens), "--name": name, "--revoke": revoke}.items():
        if text and without_tokens(text) != text:
            raise typer.BadParameter("it takes a name, and was given a token", param_hint=flag)
    if revoke is not None:
        if grant or name is not None:
            raise typer.BadParameter("it cannot go with --grant or --name", param_hint="--revoke")
        revoke_token(tokens, revoke)
        print_outcome(f"Revoked the token {revoke}.", {"revoked": revoke}, json=json)
        return
    if name is not None and not TOKEN_NAME.fullmatch(name):
        raise typer.BadParameter(f"it must match {TOKEN_NAME.pattern}", param_hint="--name")
    name, secret = add_token(tokens, _parse_grants(grant or []), name)
    if json:
        print_json({"name": name, "token": secret})
    else:
        print_note(f"Added the token {name}. It cannot be shown again.")
        print(secret, flush=True)


def _parse_grants(words: list[str]) -> dict[str, Level]:
    """The level for each container, from words such as ranking=read."""
    if not words:
        raise typer.BadParameter("give one or more, such as ranking=read", param_hint="--grant")
    grants: dict[str, Level] = {}
    for word in words:
        container, _, level = word.partition("=")
        if level not in LEVELS or not is_grantable(container):
            raise typer.BadParameter(
                f"expected a container or *, then =read, =write or =admin; got {quoted(word)}",
                param_hint="--grant",
            )
        if grants.setdefault(container, LEVELS[level]) != LEVELS[level]:
            raise typer.BadParameter(f"{container} is given two levels", param_hint="--grant")
    return grants
