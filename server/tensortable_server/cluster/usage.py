"""What a node tells `cluster status` of itself: its version, its memory and its disk."""

from functools import cache
from importlib import metadata

from tensortable_core.proto.cluster_pb2 import Checkup
from tensortable_server.catalog.catalog import Catalog


def usage_of(catalog: Catalog) -> Checkup:
    size, free = catalog.store.disk_space()
    return Checkup(
        version=_version(),
        memory_bytes=catalog.budget.kept,
        memory_limit_bytes=catalog.budget.kept_limit,
        disk_bytes=size,
        disk_free_bytes=free,
        storage_failed=catalog.store.has_failed,
    )


@cache
def _version() -> str:
    try:
        return metadata.version("tensortable")
    except metadata.PackageNotFoundError:
        return ""
