"""The file that ties a data directory to its place in a cluster."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_server.storage.volume import Volume, damaged, reading, shown

_NODE = "NODE"
_LINES = re.compile(rb"node ([0-9a-f]{16})\r?\ncatalog ([0-9a-f]{32})\r?\n")


class Identity(NamedTuple):
    node_id: str
    catalog_id: str


def read_identity(data_dir: Path) -> Identity | None:
    path = data_dir / _NODE
    if not path.exists():
        return None
    with reading(path):
        match = _LINES.fullmatch(path.read_bytes())
    if not match:
        raise damaged(path, "does not give a node and a catalog")
    return Identity(match[1].decode(), match[2].decode())


def write_identity(data_dir: Path, identity: Identity) -> None:
    text = f"node {identity.node_id}\ncatalog {identity.catalog_id}\n"
    Volume().install(data_dir / _NODE, text.encode())


def check_is_alone(data_dir: Path | None) -> None:
    if data_dir and read_identity(data_dir):
        raise FailedPreconditionError(
            f"the directory {shown(data_dir)} belongs to a cluster's node; start it with --etcd",
            Reason.WRONG_CLUSTER,
        )
