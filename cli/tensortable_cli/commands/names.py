"""`tensortable ls`, `info`, `publish`, `rm` and `reset`, which show and change names."""

from dataclasses import asdict
from typing import Annotated

import typer

import tensortable as tt
from tensortable.display import (
    counted,
    holder_of,
    keys_of,
    listing,
    miss_rate_of,
    state_of,
    values_of,
)
from tensortable_cli.connection import AsJson, Name, Remote, RemoteContainer, open_any
from tensortable_cli.descriptions import training_of
from tensortable_cli.output import print_json, print_note, print_outcome, print_table, shown
from tensortable_core.errors import quoted
from tensortable_core.limits import format_bytes


def ls(
    everything: Annotated[
        bool,
        typer.Option("--all", "-a", help="Every container, unnamed resources too, with holders."),
    ] = False,
    *,
    remote: RemoteContainer,
    json: AsJson = False,
) -> None:
    """List the names in a container.

    Examples:
      tensortable ls
      tensortable ls --container ranking --json
      tensortable ls --all
    """
    with remote.connect() as client:
        found = client.list_all() if everything else client.list_resources(unnamed=not json)
        listed = [resource for resource in found if everything or resource.name]
        if json:
            print_json([asdict(resource) for resource in listed])
            return
        if listed:
            table = listing(listed, is_full=everything)
            print_table(table.rows, header=table.header, right=table.right)
        if everything and not found:
            print_note("There are no resources to list.")
        elif len(listed) < len(found):
            print_note(_unnamed_in(remote.container, found))
        elif not found:
            print_note(f"The container {remote.container} has no names.")
            if others := client.list_containers():
                print_note(f"Try --container with one of: {', '.join(others)}")


def _unnamed_in(container: str, resources: list[tt.ResourceInfo]) -> str:
    sizes = [resource.nbytes for resource in resources if resource.name is None]
    return (
        f"In the container {container}, pins keep {counted(len(sizes), 'unnamed resource')} of "
        f"{format_bytes(sum(sizes))}. `tensortable ls --all` shows the holders."
    )


def info(name: Name, remote: RemoteContainer, json: AsJson = False) -> None:
    """Show what a resource is, and who holds it.

    Examples:
      tensortable info vocab
      tensortable info users --container ranking --json
    """
    with remote.connect() as client:
        resource = open_any(client, name).info()
    if json:
        print_json(asdict(resource))
        return
    print_table(
        [
            ("name", shown(name)),
            ("container", resource.container),
            ("kind", resource.kind),
            ("state", state_of(resource)),
            ("keys", keys_of(resource)),
            ("values", values_of(resource)),
            *([("event time", shown(resource.event_time))] if resource.event_time else []),
            *training_of(resource),
            ("size", f"{resource.size:,}"),
            ("memory", format_bytes(resource.nbytes)),
            ("hits", f"{resource.hits:,}"),
            ("misses", f"{resource.misses:,}"),
            ("miss rate", miss_rate_of(resource)),
            ("references", f"{resource.refcount:,}"),
            *(("also named", shown(other)) for other in resource.names if other != name),
            *(("pinned by", holder_of(holder)) for holder in resource.holders),
            *([("shards", f"{resource.shards}")] if resource.shards > 1 else []),
            *([("replicas", f"{resource.replicas}")] if resource.replicas > 1 else []),
            ("uid", resource.uid),
            *([("damage", resource.damage)] if resource.damage else []),
        ]
    )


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
    *,
    remote: RemoteContainer,
    json: AsJson = False,
) -> None:
    """Point names at other names' resources, all at one instant.

    Nothing is copied, and the sources keep their names. To roll back, publish the old ones again.

    Examples:
      tensortable publish vocab=vocab-v2 vectors=vectors-v2
      tensortable publish vocab=vocab-v1 vectors=vectors-v1
    """
    sources = sources_by_name(pairs)
    with remote.connect() as client:
        handles = {name: open_any(client, source) for name, source in sources.items()}
        client.publish(handles, replace=replace)
    links = (f"{shown(source)} as {shown(name)}" for name, source in sources.items())
    print_outcome(f"Published {', '.join(links)}.", {"published": sources}, json=json)


def sources_by_name(pairs: list[str]) -> dict[str, str]:
    """Reads arguments of the form NAME=SOURCE."""
    sources = dict(map(_split, pairs))
    if len(sources) < len(pairs):
        raise typer.BadParameter("a name is given twice", param_hint="NAME=SOURCE")
    return sources


def _split(pair: str) -> tuple[str, str]:
    name, _, source = pair.partition("=")
    if not (name and source):
        problem = f"expected such as vocab=vocab-v2; got {quoted(pair)}"
        raise typer.BadParameter(problem, param_hint="NAME=SOURCE")
    return name, source


def rm(name: Name, remote: RemoteContainer, json: AsJson = False) -> None:
    """Delete a name.

    The resource is freed with its last name and pin.

    Examples:
      tensortable rm vocab
      tensortable rm users --container ranking
    """
    with remote.connect() as client:
        resource = open_any(client, name)
        resource.delete()
    line = f"Deleted {shown(name)} from the container {resource.container}."
    print_outcome(line, {"container": resource.container, "deleted": name}, json=json)


def reset(
    target: Annotated[str, typer.Argument(metavar="CONTAINER", help="The container to empty.")],
    remote: Remote,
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
    with remote.connect(target) as client:
        client.reset()
        left = [] if json else client.list_resources(unnamed=True)
    line = f"The container {target} is now empty."
    if any(resource.name is None for resource in left):
        line = f"Deleted every name. {_unnamed_in(target, left)}"
    print_outcome(line, {"reset": target}, json=json)
