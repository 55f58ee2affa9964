"""The handlers of Scan and Copy, which go through all the rows of a resource."""

from dataclasses import replace
from functools import partial

from tensortable_core.kernels.rows import RowContents
from tensortable_core.proto import rows_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.shared_errors import nothing_to_copy
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.scans import scan_checksum
from tensortable_core.wire.training import progress_to_message
from tensortable_server.calls.creation import create_filled
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.large_reads import scan_in_parts
from tensortable_server.calls.routes import Responses, Route, download, unary
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.resources.builder import ContentsBuilder
from tensortable_server.resources.scanning import scanning

_KINDS = (Kind.TABLE, Kind.EMBEDDING)


class RowCalls:
    """Streams the rows of a resource, or copies them into a new one."""

    def __init__(self, catalog: Catalog, deduplicator: Deduplicator) -> None:
        self._catalog = catalog
        self._deduplicator = deduplicator
        self.routes: list[Route] = [
            download(methods.SCAN, self.scan, may_pause=True),
            unary(methods.COPY, self.copy),
        ]

    async def scan(self, request: Packet[pb.ScanRequest]) -> Responses[pb.ScanResponse]:
        head = request.head
        with self._catalog.using(head.resource, *_KINDS) as resource:
            has_keys, width = resource.spec.kind is Kind.TABLE, len(resource.spec.stored_fields)
            async with scanning(
                resource, at_one_instant=head.at_one_instant, with_state=head.with_state
            ) as scan:
                progress = progress_to_message(scan.progress) if head.with_state else None
                async for arrays in scan_in_parts(resource, scan, large=head.large_parts):
                    checksum = scan_checksum(arrays[:width]) if head.with_checksum else 0
                    yield Packet(
                        pb.ScanResponse(size=scan.size, checksum=checksum, progress=progress),
                        keys=arrays[:has_keys],
                        values=arrays[has_keys:width],
                        state=arrays[width:],
                    )

    async def copy(self, request: Packet[pb.CopyRequest]) -> Packet[Description]:
        head = request.head
        if earlier := await self._deduplicator.earlier(head.write_id, Description):
            return earlier
        with self._catalog.using(head.resource, *_KINDS) as source:

            async def fill(builder: ContentsBuilder) -> RowContents:
                async with scanning(source, at_one_instant=True, with_state=head.mutable) as scan:
                    may_be_empty = head.mutable or head.destination.HasField("shard")
                    if not (scan.size or may_be_empty) and source.spec.kind is Kind.TABLE:
                        raise nothing_to_copy()
                    builder.resumed, start = scan.progress if head.mutable else None, 0
                    while start < scan.count:
                        piece = await source.read(
                            scan.piece_bytes, partial(scan.piece, start, scan.piece_bytes)
                        )
                        await builder.append(partial(list, piece.arrays))
                        start = piece.stop
                return await builder.finish()

            spec = replace(source.spec, mutable=True) if head.mutable else source.spec.as_static()
            return await create_filled(
                self._catalog,
                self._deduplicator,
                head.write_id,
                head.destination,
                spec,
                fill,
                replace=head.replace,
            )
