"""`tensortable cluster reshard`."""

from typing import Annotated

import typer

from tensortable import admin
from tensortable_cli.connection import AsJson, Name, RemoteContainer
from tensortable_cli.options import with_option_groups
from tensortable_cli.output import counted, print_outcome, shown
from tensortable_core.limits import MAX_SHARDS


@with_option_groups
def reshard(
    name: Name,
    shards: Annotated[int, typer.Argument(metavar="SHARDS", min=1, max=MAX_SHARDS)],
    timeout: Annotated[
        float, typer.Option(min=1, metavar="SECONDS", help="How long each step may take.")
    ] = 600,
    *,
    remote: RemoteContainer,
    json: AsJson = False,
) -> None:
    """Change the count of shards of a table or an embedding, while it is read and written.

    The rows pass through this command. If it is interrupted, the resource keeps its old shards.

    Examples:
      tensortable cluster reshard users 8
    """
    with remote.connect() as client:
        made = admin.reshard(client, name, shards, timeout=timeout)
    print_outcome(
        f"{shown(name)} has {counted(made.size, 'row')} in {counted(made.shards, 'shard')}.",
        {"name": name, "size": made.size, "shards": made.shards},
        json=json,
    )
