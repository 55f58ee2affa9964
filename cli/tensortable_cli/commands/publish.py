"""`tensortable publish`."""

from typing import Annotated

import typer

from tensortable_cli.connection import Address, AsJson, Container, connect, open_any
from tensortable_cli.output import print_json, print_line, shown
from tensortable_core.addresses import DEFAULT_ADDRESS
from tensortable_core.errors import quoted
from tensortable_core.names import DEFAULT_CONTAINER


def publish(
    pairs: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME=SOURCE...", help="A name, and the name of what it is to mean."
        ),
    ],
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Even free a mutable resource for a static one, or another kind."
        ),
    ] = False,
    address: Address = DEFAULT_ADDRESS,
    container: Container = DEFAULT_CONTAINER,
    json: AsJson = False,
) -> None:
    """Point names at other names' resources, all at one instant.

    Nothing is copied, and the sources keep their names. To roll back, publish the old ones again.

    Examples:
      tensortable publish vocab=vocab-v2 vectors=vectors-v2
      tensortable publish vocab=vocab-v1 vectors=vectors-v1
    """
    sources = dict(map(_split, pairs))
    if len(sources) < len(pairs):
        raise typer.BadParameter("a name is given twice", param_hint="NAME=SOURCE")
    with connect(address, container) as client:
        handles = {name: open_any(client, source) for name, source in sources.items()}
        client.publish(handles, replace=replace)
    if json:
        print_json({"published": sources})
    else:
        links = (f"{shown(source)} as {shown(name)}" for name, source in sources.items())
        print_line(f"Published {', '.join(links)}.")


def _split(pair: str) -> tuple[str, str]:
    name, _, source = pair.partition("=")
    if not (name and source):
        problem = f"expected such as vocab=vocab-v2; got {quoted(pair)}"
        raise typer.BadParameter(problem, param_hint="NAME=SOURCE")
    return name, source
