"""`tensortable transport`."""

from dataclasses import asdict

from tensortable_cli.connection import AsJson, Remote
from tensortable_cli.output import print_json, print_table, shown


def transport(remote: Remote, json: AsJson = False) -> None:
    """Show whether calls from here take the direct transport or gRPC, and why.

    Examples:
      tensortable transport
      tensortable transport --address node-1:7433 --json
    """
    with remote.connect() as client:
        transports = client.transports()
    if json:
        print_json([asdict(each) for each in transports])
    else:
        rows = [(shown(it.server), it.name, shown(it.address), it.reason) for it in transports]
        print_table(rows, header=("SERVER", "TRANSPORT", "ADDRESS", "REASON"))
