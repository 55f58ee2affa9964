"""`tensortable cluster kept`, `recover` and `discard`, for after etcd has been restored."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

import tensortable as tt
from tensortable import admin
from tensortable_cli.connection import AsJson, Remote
from tensortable_cli.output import (
    counted,
    print_json,
    print_line,
    print_note,
    print_outcome,
    print_table,
    shown,
)
from tensortable_cli.restoring import check_free
from tensortable_core.errors import Reason, quoted
from tensortable_core.limits import MAX_REPLICAS, MAX_SHARDS
from tensortable_core.names import checked_name
from tensortable_core.proto.kept_shards_pb2 import KeptList, KeptShard
from tensortable_core.wire.specs import spec_from_message

_ID = "As `cluster kept` shows it."


def kept(remote: Remote, json: AsJson = False) -> None:
    """List the resources whose shards the nodes kept when etcd was restored.

    Examples:
      tensortable cluster kept
    """
    with remote.connect() as client:
        by_id = _by_id(admin.list_kept(client))
        layouts = [each.layout for each in admin.cluster_status(client).resources]
    names = {layout.data_id: list(layout.description.names) for layout in layouts}
    resources = [_summary(shards, names.get(data_id, [])) for data_id, shards in by_id.items()]
    if json:
        print_json(resources)
    elif resources:
        header = ("ID", "CONTAINER", "NAMES", "SHARDS", "SIZE", "LAST WRITE", "CONTENTS")
        print_table(list(map(_as_row, resources)), header=header, right=(4,))
        for resource in resources:
            for each in (it for it in resource["replicas"] if it["damage"]):
                where = f"{resource['id']}, shard {each['shard']}"
                print_line(f"{where}: damaged on {each['node']}: {each['damage']}")
    else:
        print_line("No node keeps a shard that the catalog does not place there.")


def recover(
    data_id: Annotated[str, typer.Argument(metavar="ID", help=_ID)],
    name: Annotated[str, typer.Argument(metavar="NAME", help="In the container that it was in.")],
    shards: Annotated[
        int | None,
        typer.Option(
            min=1, max=MAX_SHARDS, metavar="N", help="How many it had, if `kept` does not show it."
        ),
    ] = None,
    replicas: Annotated[
        int | None, typer.Option(min=1, max=MAX_REPLICAS, metavar="N", help="For each shard.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Take the name over, if it is in use.")
    ] = False,
    *,
    remote: Remote,
    json: AsJson = False,
) -> None:
    """Copy a resource's kept shards to a new resource with this name.

    The kept shards stay until you discard them.

    Examples:
      tensortable cluster recover 302a8146c9054ca099f9be60de127afc users
    """
    name = checked_name(name)
    with remote.connect() as root:
        replicas_kept = _kept_of(_by_id(admin.list_kept(root)), data_id)
        if not (shards := shards or _shard_count(replicas_kept)):
            raise typer.BadParameter(
                "an earlier release stored these shards without their count; give --shards"
            )
        container = replicas_kept[0].description.container
        client = root.container(container)
        if not replace:
            check_free(container, [name], {it.name or "": it for it in client.list_resources()})
        dump = admin.open_kept(client, data_id, shards)
        handle = admin.upload(client, dump, shards=shards, replicas=replicas)
        client.publish({name: handle}, expect=None if replace else {name: None}, replace=replace)
    line = f"Recovered {shown(name)} in {container}, of size {dump.size:,}."
    print_outcome(line, {"container": container, "name": name, "size": dump.size}, json=json)


def discard(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help=_ID)] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every kept shard.")] = False,
    *,
    remote: Remote,
    json: AsJson = False,
) -> None:
    """Delete kept shards for good.

    Examples:
      tensortable cluster discard 302a8146c9054ca099f9be60de127afc
      tensortable cluster discard --all
    """
    if bool(ids) == everything:
        raise typer.BadParameter("give either ids or --all")
    with remote.connect() as client:
        by_id = _by_id(admin.list_kept(client))
        chosen = {data_id: _kept_of(by_id, data_id) for data_id in ids or by_id}
        count = sum(len(admin.discard_kept(client, data_id).shards) for data_id in chosen)
    line = f"Discarded {counted(count, 'shard')} of {counted(len(chosen), 'resource')}."
    print_outcome(line, {"ids": list(chosen), "shards": count}, json=json)


def _by_id(listed: KeptList) -> dict[str, list[KeptShard]]:
    if listed.unasked_nodes:
        print_note(f"Nodes that are down are left out: {', '.join(listed.unasked_nodes)}.")
    by_id = defaultdict(list)
    for shard in sorted(listed.shards, key=lambda it: (it.data_id, it.number, it.node)):
        by_id[shard.data_id].append(shard)
    return dict(by_id)


def _kept_of(by_id: dict[str, list[KeptShard]], data_id: str) -> list[KeptShard]:
    if data_id not in by_id:
        problem = f"no node keeps a shard of {quoted(data_id)}; `cluster kept` lists the ids"
        raise tt.NotFoundError(problem, Reason.RESOURCE_NOT_FOUND)
    return by_id[data_id]


def _shard_count(replicas: list[KeptShard]) -> int | None:
    return max(each.shard_count for each in replicas) or None


def _summary(replicas: list[KeptShard], names: list[str]) -> dict[str, Any]:
    latest = max((each.description for each in replicas), key=lambda it: it.last_write)
    sizes: dict[int, int] = {}
    for each in replicas:
        sizes[each.number] = max(sizes.get(each.number, 0), each.description.size)
    written = datetime.fromtimestamp(latest.last_write // 10**9, UTC)
    return {
        "id": replicas[0].data_id,
        "container": latest.container,
        "names": names,
        "contents": str(spec_from_message(latest.spec)),
        "shards": list(sizes),
        "shard_count": _shard_count(replicas),
        "size": sum(sizes.values()),
        "last_write": written.isoformat() if latest.last_write else None,
        "replicas": [
            {"shard": it.number, "node": it.node, "damage": it.description.damage or None}
            for it in replicas
        ],
    }


def _as_row(resource: dict[str, Any]) -> tuple[str, ...]:
    return (
        resource["id"],
        resource["container"],
        ", ".join(map(shown, resource["names"])) or "-",
        f"{','.join(map(str, resource['shards']))} of {resource['shard_count'] or '?'}",
        f"{resource['size']:,}",
        resource["last_write"] or "-",
        resource["contents"],
    )
