"""`tensortable check`."""

from pathlib import Path
from typing import Annotated

import typer

from tensortable_cli.connection import AsJson
from tensortable_cli.output import print_note
from tensortable_cli.verdicts import report
from tensortable_server import admin
from tensortable_server.admin import DataDirectory


def check(
    data_dir: Annotated[
        Path, typer.Argument(metavar="DATA_DIR", help="A data directory, or a backup.")
    ],
    json: AsJson = False,
) -> None:
    """Verify a data directory that no server is using.

    It reads every byte, as a server would on starting, and changes nothing.

    Examples:
      tensortable check ./tensortable-data
    """
    with DataDirectory(data_dir, create=False) as directory:
        verdicts = list(admin.check(directory))
        for folder in directory.unlisted_folders(directory.catalog.read()[0]):
            print_note(f"{folder} is not in the catalog, so no server will open or delete it.")
    report(verdicts, "Found {} sound.", json=json)
