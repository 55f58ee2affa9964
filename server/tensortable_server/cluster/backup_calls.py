"""A node's part in a cluster's backup: the names. The client reads the shards itself."""

from __future__ import annotations

from tensortable_core.names import checked_container
from tensortable_core.proto.backups_pb2 import BackupRequest, BackupResponse
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_server.calls.routes import Responses, Route, download
from tensortable_server.cluster.etcd_catalog import EtcdCatalog
from tensortable_server.cluster.shards import in_cluster


class BackupCalls:
    """Lists every name at one version of the catalog."""

    def __init__(self, etcd_catalog: EtcdCatalog) -> None:
        self._etcd_catalog = etcd_catalog
        self.routes: list[Route] = [download(methods.BACKUP, self.backup, may_pause=True)]

    async def backup(self, request: Packet[BackupRequest]) -> Responses[BackupResponse]:
        head, view = request.head, self._etcd_catalog.view
        if not head.reads_shards:
            raise in_cluster()
        await self._etcd_catalog.sync()
        only = checked_container(head.container) if head.HasField("container") else None
        names: dict[tuple[str, str], list[str]] = {}
        for container in sorted(view.names) if only is None else [only]:
            for name, link in view.names.get(container, {}).items():
                names.setdefault((container, link.uid), []).append(name)
        yield Packet(BackupResponse(is_cluster=True))
        for (container, uid), its_names in names.items():
            resource = Description(container=container, uid=uid)
            yield Packet(BackupResponse(resource=resource, names=its_names))
