"""`tensortable ls`."""

from dataclasses import asdict

from tensortable_cli.connection import Address, AsJson, Container, connect
from tensortable_cli.descriptions import miss_rate_of, state_of, values_of
from tensortable_cli.output import print_json, print_note, print_table, shown
from tensortable_core.addresses import DEFAULT_ADDRESS
from tensortable_core.limits import format_bytes
from tensortable_core.names import DEFAULT_CONTAINER


def ls(
    address: Address = DEFAULT_ADDRESS,
    container: Container = DEFAULT_CONTAINER,
    json: AsJson = False,
) -> None:
    """List the names in a container.

    Examples:
      tensortable ls
      tensortable ls --container ranking --json
    """
    with connect(address, container) as client:
        resources = client.list_resources()
        if json:
            print_json([asdict(resource) for resource in resources])
        elif resources:
            rows = [
                (
                    shown(resource.name or ""),
                    resource.kind,
                    state_of(resource),
                    f"{resource.size:,}",
                    format_bytes(resource.nbytes),
                    miss_rate_of(resource),
                    resource.key_dtype or "-",
                    values_of(resource),
                )
                for resource in resources
            ]
            header = ("NAME", "KIND", "STATE", "SIZE", "MEMORY", "MISSES", "KEYS", "VALUES")
            print_table(rows, header=header, right=(3, 4, 5))
        else:
            print_note(f"The container {container or DEFAULT_CONTAINER} is empty.")
            if others := client.list_containers():
                print_note(f"Try --container with one of: {', '.join(others)}")
