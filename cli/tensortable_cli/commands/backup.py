"""`tensortable backup`."""

from pathlib import Path
from typing import Annotated

import typer

from tensortable import admin
from tensortable_cli.connection import Address, AsJson, OnlyContainer, connect
from tensortable_cli.verdicts import report
from tensortable_core.addresses import DEFAULT_ADDRESS
from tensortable_server.admin import write_backup


def backup(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    address: Address = DEFAULT_ADDRESS,
    container: OnlyContainer = None,
    json: AsJson = False,
) -> None:
    """Copy a running server's resources to a directory on this machine.

    The backup is a data directory: `check` verifies it, `restore` loads it, and `serve` runs on it.

    Examples:
      tensortable backup backups/monday
      tensortable backup backups/ranking --container ranking
    """
    with connect(address, container or "") as client:
        verdicts = write_backup(directory, lambda: admin.download_backup(client, container))
    report(verdicts, f"Backed up {{}} to {directory}.", json=json)
