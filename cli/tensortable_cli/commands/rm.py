"""`tensortable rm`."""

from tensortable_cli.connection import Address, AsJson, Container, Name, connect, open_any
from tensortable_cli.output import print_json, print_line, shown
from tensortable_core.addresses import DEFAULT_ADDRESS
from tensortable_core.names import DEFAULT_CONTAINER


def rm(
    name: Name,
    address: Address = DEFAULT_ADDRESS,
    container: Container = DEFAULT_CONTAINER,
    json: AsJson = False,
) -> None:
    """Delete a name.

    The resource is freed with its last name and pin.

    Examples:
      tensortable rm vocab
      tensortable rm users --container ranking
    """
    with connect(address, container) as client:
        resource = open_any(client, name)
        resource.delete()
    if json:
        print_json({"container": resource.container, "deleted": name})
    else:
        print_line(f"Deleted {shown(name)} from the container {resource.container}.")
