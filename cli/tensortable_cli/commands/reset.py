"""`tensortable reset`."""

from typing import Annotated

import typer

from tensortable_cli.connection import Address, AsJson, connect
from tensortable_cli.output import print_json, print_line
from tensortable_core.addresses import DEFAULT_ADDRESS


def reset(
    target: Annotated[str, typer.Argument(metavar="CONTAINER", help="The container to empty.")],
    address: Address = DEFAULT_ADDRESS,
    # Taken so that a script can pass the same flags to every client command.
    container: Annotated[
        str | None, typer.Option(metavar="CONTAINER", help="If given, it must be the same one.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Delete every name in a container.

    Pinned resources live on until their pins end.

    Examples:
      tensortable reset experiment-7
    """
    # Elsewhere an empty container means the default one, but here it is likely an unset variable.
    if not target:
        raise typer.BadParameter("it is empty; name the container", param_hint="CONTAINER")
    if container not in (None, target):
        raise typer.BadParameter("it differs from the container to reset", param_hint="--container")
    with connect(address, target) as client:
        client.reset()
    if json:
        print_json({"reset": target})
    else:
        print_line(f"The container {target} is now empty.")
