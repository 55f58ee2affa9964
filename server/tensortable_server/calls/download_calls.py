"""The handlers of Scan and Backup, which stream whole resources as fast as their client reads."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, ExitStack, aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

import numpy as np

from tensortable_core.arrays import Array
from tensortable_core.errors import DataLossError
from tensortable_core.kernels.copies import as_read
from tensortable_core.kernels.scans import PointInTimeScan
from tensortable_core.limits import MIB
from tensortable_core.names import checked_container
from tensortable_core.proto.backups_pb2 import BackupRequest, BackupResponse
from tensortable_core.proto.rows_pb2 import ScanRequest, ScanResponse
from tensortable_core.spec import ROW_KINDS, Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.reads import check_readable, scan_checksum
from tensortable_core.wire.settings import progress_to_message
from tensortable_server import work
from tensortable_server.calls.catalog_calls import describe
from tensortable_server.calls.instant_calls import InstantCalls
from tensortable_server.calls.large_reads import scan_in_parts
from tensortable_server.calls.routes import Responses, download
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.resources.following import with_cursors
from tensortable_server.resources.resource import Resource
from tensortable_server.storage.directory import FORMAT_VERSION
from tensortable_server.storage.resource_files import KeptFile, ResourceFiles
from tensortable_server.storage.volume import Volume


class DownloadCalls:
    """Streams one resource's rows, or the files of the named resources."""

    def __init__(self, catalog: Catalog, instants: InstantCalls) -> None:
        self._catalog, self._instants = catalog, instants
        self.routes = [
            download(methods.SCAN, self.verified_scan, may_pause=True),
            download(methods.BACKUP, self.backup, may_pause=True),
        ]

    async def verified_scan(self, request: Packet[ScanRequest]) -> Responses[ScanResponse]:
        """Scans, and meanwhile checks any files that the request asks for."""
        head = request.head
        async with AsyncExitStack() as stack:
            if head.verifies_files:
                resource = self._catalog.resolve(head.resource)
                stack.enter_context(resource.held())
                await stack.enter_async_context(verifying(resource))
            async for response in await stack.enter_async_context(aclosing(self.scan(request))):
                yield response

    async def scan(self, request: Packet[ScanRequest]) -> Responses[ScanResponse]:
        head = request.head
        with self._catalog.using(head.resource, *ROW_KINDS) as resource:
            check_readable(resource.spec.fields, head.accepts_packed)
            has_keys, width = resource.spec.kind is Kind.TABLE, len(resource.spec.stored_fields)
            scanning = self._instants.scanning(
                resource,
                head.instant,
                at_one_instant=head.at_one_instant,
                with_state=head.with_state,
            )
            position = resource.feed.timeline.position
            async with with_cursors(scanning, resource, head, self._catalog.store.rings) as begun:
                scan, cursors = begun
                progress = progress_to_message(scan.progress) if head.with_state else None
                whole = ScanResponse(size=scan.size, cursors=cursors)
                if resource.replica:
                    whole.position = position
                    whole.unreplaced_since = resource.feed.timeline.epochs[0][0]
                parts = scan_in_parts(resource, scan, large=head.large_parts)
                if resource.spec.quantization and not head.accepts_quantized:
                    parts = _dequantized(resource.spec, parts)
                async for arrays in parts:
                    if not isinstance(scan, PointInTimeScan):
                        resource.check_usable()
                    checksum = scan_checksum(arrays[:width]) if head.with_checksum else 0
                    response = ScanResponse(checksum=checksum, progress=progress)
                    response.MergeFrom(whole)
                    yield Packet(
                        response,
                        keys=arrays[:has_keys],
                        values=arrays[has_keys:width],
                        state=arrays[width:],
                    )
                    if progress is not None:
                        # These can be megabytes, so only the first response has them.
                        progress.ClearField("waiting")

    async def backup(self, request: Packet[BackupRequest]) -> Responses[BackupResponse]:
        containers = self._catalog.containers()
        if request.head.HasField("container"):
            containers = [checked_container(request.head.container)]
        names: dict[Resource, list[str]] = {}
        for container in containers:
            for name, resource in self._catalog.names_in(container).items():
                names.setdefault(resource, []).append(name)
        with ExitStack() as holds:
            for resource in names:
                holds.enter_context(resource.held())
                if not isinstance(resource.unusable, DataLossError):
                    resource.check_usable()
            yield Packet(BackupResponse(format=FORMAT_VERSION))
            for resource, its_names in names.items():
                if (description := await describe(resource, "")).damage:
                    yield Packet(BackupResponse(resource=description, names=its_names))
                    continue
                async with _kept_files(resource) as files:
                    # The files may have fields that were added since it was described.
                    description = await describe(resource, "")
                    yield Packet(BackupResponse(resource=description, names=its_names))
                    for file in files:
                        # An empty file takes a message too, or it would not be made.
                        for start in range(0, max(file.size, 1), MIB):
                            data = await work.in_thread(partial(file.read, start, MIB))
                            head = BackupResponse(file=file.path.name)
                            yield Packet(head, data=np.frombuffer(data, np.uint8))


@asynccontextmanager
async def verifying(resource: Resource) -> AsyncIterator[None]:
    """Checks a static resource's files beside the block, and raises at its end if they fail.

    Its rows are mapped, so a scan would pass on any damage that came after it was opened.
    """
    if resource.spec.mutable or resource.persistence is None:
        yield
        return
    verified = work.in_thread(resource.persistence.files.verify)
    try:
        yield
        await verified
    finally:
        await asyncio.gather(verified, return_exceptions=True)


async def _dequantized(
    spec: Spec, parts: AsyncGenerator[list[Array], None]
) -> AsyncGenerator[list[Array], None]:
    """The parts with their rows as float32, and cut again so that they are no larger for that."""
    step = max(MIB // spec.row_bytes, 1)
    async with aclosing(parts):
        async for arrays in parts:
            for start in range(0, max(len(arrays[0]), 1), step):
                run = [array[start : start + step] for array in arrays]
                yield await work.run(len(run[0]) * spec.row_bytes, partial(as_read, spec, run))


@asynccontextmanager
async def _kept_files(resource: Resource) -> AsyncIterator[list[KeptFile]]:
    """Gives the resource's files as they are now, writing temporary ones if it is not stored."""
    with ExitStack() as scratch:
        async with resource.write_lock:
            if resource.persistence:
                files = resource.persistence.files
            else:
                folder = scratch.enter_context(tempfile.TemporaryDirectory(prefix="tensortable-"))
                files = ResourceFiles(Volume(), Path(folder), resource.uid, resource.spec)
                await work.in_thread(
                    lambda: files.store(resource.contents, None, [], resource.last_write)
                )
            kept = files.keep()
        try:
            yield kept
        finally:
            await work.in_thread(files.release)
