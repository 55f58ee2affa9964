"""The options that client commands share, and the way from them to a resource."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import tensortable as tt
from tensortable_cli.options import setting, switch
from tensortable_core.addresses import DEFAULT_ADDRESS
from tensortable_core.names import DEFAULT_CONTAINER


def _not_empty(container: str | None) -> str | None:
    # It is what `--container "$UNSET"` gives, and the command would then act on `default`.
    if container == "":
        raise typer.BadParameter("it is empty; for the default container, give `default`")
    return container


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


class _Transport(StrEnum):
    """The choices of --transport."""

    AUTO = "auto"
    GRPC = "grpc"
    DIRECT = "direct"


_PANEL = "Credentials"
_credential = partial(setting, rich_help_panel=_PANEL)


# With no repr, which would show the token.
@dataclass(frozen=True, repr=False)
class Remote:
    """The options that say where the server is, and how to prove who is calling."""

    address: str = setting(
        "TENSORTABLE_ADDRESS",
        "ADDRESS",
        "The server: host:port or unix:path. Of a cluster, any nodes, with commas.",
        DEFAULT_ADDRESS,
    )
    transport: _Transport = setting(
        "TENSORTABLE_TRANSPORT",
        "auto|grpc|direct",
        "With auto, calls take the direct transport where they can.",
        _Transport.AUTO,
        case_sensitive=False,
    )
    token: str | None = _credential(
        "TENSORTABLE_TOKEN", "TOKEN", "Prefer the variable: other users can see a command line."
    )
    tls: bool = switch(
        "TENSORTABLE_TLS", "Use TLS. The options below imply it.", rich_help_panel=_PANEL
    )
    tls_ca: Path | None = _credential(
        "TENSORTABLE_TLS_CA", "FILE", "Who signed the server's certificate, if no public CA did."
    )
    tls_client_cert: Path | None = _credential(
        "TENSORTABLE_TLS_CLIENT_CERT", "FILE", "A certificate, for a server that asks for one."
    )
    tls_client_key: Path | None = _credential(
        "TENSORTABLE_TLS_CLIENT_KEY", "FILE", "That certificate's private key."
    )
    insecure: bool = switch(
        "TENSORTABLE_INSECURE",
        "Allow a token to cross the network without TLS.",
        rich_help_panel=_PANEL,
    )

    def connect(self, container: str = "") -> tt.Client:
        files = (self.tls_ca, self.tls_client_cert, self.tls_client_key)
        return tt.connect(
            self.address,
            container=container,
            # Someone at a prompt would rather hear at once that the server is down.
            wait_for_ready=False,
            token=self.token,
            tls=tt.Tls(*files) if self.tls or any(files) else None,
            insecure=self.insecure,
            transport=self.transport.value,
        )


@dataclass(frozen=True, repr=False)
class RemoteContainer(Remote):
    """The server's options and --container, for a command that acts on one container."""

    container: str = setting(
        "TENSORTABLE_CONTAINER",
        "CONTAINER",
        "The container that names are in.",
        DEFAULT_CONTAINER,
        callback=_not_empty,
    )

    def connect(self, container: str = "") -> tt.Client:
        return super().connect(container or self.container)


def open_any(client: tt.Client, name: str) -> tt.Table | tt.Embedding | tt.TensorMap:
    """The resource under a name, of whatever kind it is."""
    for open_kind in (client.open_table, client.open_embedding):
        try:
            return open_kind(name)
        except tt.InvalidArgumentError as error:
            if error.reason != tt.Reason.WRONG_KIND:
                raise
    return client.open_map(name)


def occupant(client: tt.Client, name: str) -> tt.Handle | None:
    """What has the name, if anything does that is not damaged."""
    try:
        return open_any(client, name)
    except (tt.NotFoundError, tt.DataLossError):
        return None
