"""The file NODE, which ties a data directory to one node of one cluster."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.proto.cluster_records_pb2 import HeadRecord
from tensortable_server.storage.volume import Volume, damaged, reading, shown

_NODE = "NODE"
_LINES = re.compile(
    rb"node ([0-9a-f]{16})\r?\ncatalog ([0-9a-f]{32})\r?\n"
    rb"restores ([0-9]{1,9})\r?\nversion ([0-9]{1,18})\r?\n"
    rb"((?:peer [0-9a-f]{16} [^\r\n]*\r?\n)*)"
)


class Identity(NamedTuple):
    """What the file NODE records."""

    node_id: str
    # The latest head that the node has seen. If etcd has an earlier one, etcd was restored.
    head: HeadRecord
    # The address of each node that it knew then, by id. A restored catalog may lack some.
    peers: dict[str, str]


def read_identity(data_dir: Path) -> Identity | None:
    path = data_dir / _NODE
    if not path.exists():
        return None
    with reading(path):
        match = _LINES.fullmatch(path.read_bytes())
    if not match:
        raise damaged(path, "does not give a node and a catalog")
    head = HeadRecord(catalog_id=match[2].decode(), restores=int(match[3]), version=int(match[4]))
    lines = (line.decode(errors="replace").split(" ", 2) for line in match[5].splitlines())
    return Identity(match[1].decode(), head, {node: address for _, node, address in lines})


def write_identity(data_dir: Path, identity: Identity) -> None:
    node_id, head, peers = identity
    text = f"node {node_id}\ncatalog {head.catalog_id}\n"
    text += f"restores {head.restores}\nversion {head.version}\n"
    text += "".join(f"peer {node} {address}\n" for node, address in sorted(peers.items()))
    Volume().install(data_dir / _NODE, text.encode())


def check_is_alone(data_dir: Path | None) -> None:
    """Refuses to serve a node's data directory without its cluster."""
    if data_dir and read_identity(data_dir):
        raise FailedPreconditionError(
            f"the directory {shown(data_dir)} belongs to a cluster's node; start it with --etcd",
            Reason.WRONG_CLUSTER,
        )
