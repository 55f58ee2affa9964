"""Downloading one version of a resource into a copy's files."""

from __future__ import annotations

from pathlib import Path

from tensortable._mirrors.files import CopyWriter, Version
from tensortable._session import Context
from tensortable._transport.calls import Call, Reader
from tensortable_core.errors import DataLossError, Reason
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.rows_pb2 import ScanRequest, ScanResponse
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.reads import scan_checksum


class _CopyReader(Reader[CopyWriter]):
    """Checks each part of a scan, and writes it to the files."""

    def __init__(self, folder: Path, version: Version) -> None:
        self._writer = CopyWriter(folder, version)
        self._size = 0

    def add(self, response: Packet[ScanResponse]) -> None:
        arrays = [*response.repeated("keys"), *response.repeated("values")]
        if scan_checksum(arrays) != response.head.checksum:
            raise DataLossError("a part of the download was damaged on its way", Reason.DAMAGED)
        self._writer.append(arrays)
        self._size = response.head.size

    def result(self) -> CopyWriter:
        if self._writer.rows != self._size:
            message = f"the download had {self._writer.rows:,} rows of {self._size:,}"
            raise DataLossError(message, Reason.DAMAGED)
        return self._writer


def download(context: Context, version: Version, folder: Path) -> CopyWriter:
    """It asks by uid, so neither a publish nor a retry can mix two versions."""
    request = ScanRequest(
        resource=Ref(container=version.container, uid=version.uid),
        with_checksum=True,
        large_parts=True,
    )
    return context.call(
        Call(
            methods.SCAN,
            lambda: [Packet(request)],
            lambda: _CopyReader(folder, version),
            stepwise=True,
        )
    )
