"""`tensortable copy`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

import tensortable as tt
from tensortable_cli.commands.names import sources_by_name
from tensortable_cli.connection import AsJson, RemoteContainer, occupant, open_any
from tensortable_cli.descriptions import summary_of
from tensortable_cli.options import choice
from tensortable_cli.output import print_json, print_line, shown
from tensortable_core.errors import Reason, quoted


def copy(
    pairs: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME=SOURCE...",
            help="The copy's name, and its source's. With --to, one name can stand for both.",
        ),
    ],
    to: Annotated[
        str | None, typer.Option(metavar="CONTAINER", help="The container of the copies.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Switch taken names, at one instant.")
    ] = False,
    mutable: Annotated[
        bool, typer.Option("--mutable", help="Keep the settings and the optimizer's state.")
    ] = False,
    drop_initializer: Annotated[
        bool, typer.Option("--drop-initializer", help="Give unknown keys no initial rows.")
    ] = False,
    quantize: str | None = choice(
        "--quantize",
        ("int8", "int4", "float16"),
        "Store the rows in fewer bits. Reads give float32.",
    ),
    shards: Annotated[
        int | None, typer.Option(min=1, help="In a cluster.", show_default="as the source")
    ] = None,
    replicas: Annotated[
        int | None, typer.Option(min=1, help="In a cluster.", show_default="as what it replaces")
    ] = None,
    *,
    remote: RemoteContainer,
    json: AsJson = False,
) -> None:
    """Copy tables and embeddings as of one step, while training goes on.

    The names appear together, when all the copies are whole. --timeout covers them all.

    Examples:
      tensortable copy users-v2=users items-v2=items
      tensortable copy users items --to serving --drop-initializer --replace
    """
    sources = sources_by_name([f"{it}={it}" if to and "=" not in it else it for it in pairs])
    options: dict[str, Any] = {"initializer": None} if drop_initializer else {}
    options["quantize"] = quantize
    with remote.connect() as client:
        home = client if to is None else client.container(to)
        handles = [open_any(client, source) for source in sources.values()]
        if to in (None, handles[0].container) and sources.keys() & sources.values():
            problem = "a copy cannot take the name of its own source, or of another's"
            raise typer.BadParameter(problem, param_hint="NAME=SOURCE")
        # The publish checks this again. Checking now saves copies that would be refused.
        for name in () if replace else sources:
            if occupant(home, name):
                message = f"the name {quoted(name)} is taken; give --replace to switch it"
                raise tt.AlreadyExistsError(message, Reason.NAME_TAKEN)
        copies = home.copy(
            *handles,
            mutable=mutable,
            shards=shards,
            replicas=replicas,
            **options,
        )
        infos = [each.info() for each in copies]
        expect = None if replace else dict.fromkeys(sources)
        home.publish(dict(zip(sources, copies, strict=True)), expect=expect, replace=replace)
    if json:
        print_json(
            [{**asdict(info), "name": name} for name, info in zip(sources, infos, strict=True)]
        )
        return
    for (name, source), info in zip(sources.items(), infos, strict=True):
        where = f"{shown(name)} in the container {info.container}"
        step = f" at step {info.copied_at_step:,}" if info.copied_at_step else ""
        print_line(f"Copied {shown(source)}{step} to {where}: {summary_of(info)}.")
