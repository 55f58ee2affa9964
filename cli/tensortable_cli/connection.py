"""The options that client commands share, and the way from them to a resource."""

from typing import Annotated

import typer

import tensortable as tt
from tensortable_cli.credentials import given_credentials


def _not_empty(container: str | None) -> str | None:
    # It is what `--container "$UNSET"` gives, and the command would then act on `default`.
    if container == "":
        raise typer.BadParameter("it is empty; for the default container, give `default`")
    return container


Address = Annotated[
    str,
    typer.Option(
        "--address",
        envvar="TENSORTABLE_ADDRESS",
        metavar="ADDRESS",
        help="The server: host:port or unix:path. Of a cluster, any nodes, with commas.",
    ),
]
Container = Annotated[
    str,
    typer.Option(
        "--container",
        envvar="TENSORTABLE_CONTAINER",
        metavar="CONTAINER",
        help="The container that names are in.",
        callback=_not_empty,
    ),
]
# No variable sets this one: a backup must never be narrowed by something left in the shell.
OnlyContainer = Annotated[
    str | None,
    typer.Option(
        "--container",
        metavar="CONTAINER",
        help="This container alone, instead of all.",
        callback=_not_empty,
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The resource's name.")]


def connect(address: str, container: str) -> tt.Client:
    given = given_credentials()
    # Someone at a prompt would rather hear at once that the server is down.
    return tt.connect(
        address,
        container=container,
        wait_for_ready=False,
        token=given.token,
        tls=given.tls_settings(),
        insecure=given.insecure,
    )


def open_any(client: tt.Client, name: str) -> tt.Handle:
    """The resource under a name, of whatever kind it is."""
    for open_kind in (client.open_table, client.open_embedding):
        try:
            return open_kind(name)
        except tt.InvalidArgumentError as error:
            if error.reason != "WRONG_KIND":
                raise
    return client.open_map(name)
