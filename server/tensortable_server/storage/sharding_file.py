"""The file in which a cluster's backup has each resource's counts of shards and replicas."""

import json
from collections.abc import Mapping

from tensortable_core.sharding import Sharding
from tensortable_server.storage.directory import DataDirectory
from tensortable_server.storage.manifest import with_checksum
from tensortable_server.storage.volume import damaged, reading

_SHARDING = "SHARDING"


def write_sharding(directory: DataDirectory, by_uid: Mapping[str, Sharding]) -> None:
    counts = {uid: {"shards": it.shards, "replicas": it.replicas} for uid, it in by_uid.items()}
    body = json.dumps(counts).encode() + b"\n"
    directory.volume.install(directory.path / _SHARDING, with_checksum(body))


def read_sharding(directory: DataDirectory) -> dict[str, Sharding]:
    """The counts by uid. A lone server's backup has none."""
    path = directory.path / _SHARDING
    with reading(path):
        if not path.exists():
            return {}
        data = path.read_bytes()
    body = data.partition(b"\n")[2]
    try:
        if data == with_checksum(body):
            return {uid: Sharding(**counts) for uid, counts in json.loads(body).items()}
    except (ValueError, TypeError, AttributeError):
        pass
    raise damaged(path, "fails its checks; without it, restore needs --shards and --replicas")
