"""`tensortable info`."""

from dataclasses import asdict

from tensortable_cli.connection import Address, AsJson, Container, Name, connect, open_any
from tensortable_cli.descriptions import holder_of, miss_rate_of, state_of, values_of
from tensortable_cli.output import print_json, print_table, shown
from tensortable_core.addresses import DEFAULT_ADDRESS
from tensortable_core.limits import format_bytes
from tensortable_core.names import DEFAULT_CONTAINER


def info(
    name: Name,
    address: Address = DEFAULT_ADDRESS,
    container: Container = DEFAULT_CONTAINER,
    json: AsJson = False,
) -> None:
    """Show what a resource is, and who holds it.

    Examples:
      tensortable info vocab
      tensortable info users --container ranking --json
    """
    with connect(address, container) as client:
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
            ("keys", resource.key_dtype or "-"),
            ("values", values_of(resource)),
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
