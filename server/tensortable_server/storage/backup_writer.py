"""Turns the responses of Backups.Backup into a data directory."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from tensortable_core.arrays import raw_bytes
from tensortable_core.errors import DataLossError, FailedPreconditionError, Reason, quoted
from tensortable_core.proto.backups_pb2 import BackupResponse
from tensortable_core.strings import Strings
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.specs import spec_from_message
from tensortable_server.storage.catalog_file import Listing
from tensortable_server.storage.check import Verdict
from tensortable_server.storage.directory import FORMAT_VERSION, RESOURCES, DataDirectory
from tensortable_server.storage.manifest import MANIFEST, NUMBERED_FILE
from tensortable_server.storage.resource_files import ResourceFiles
from tensortable_server.storage.volume import File

_UID = re.compile(r"[0-9a-f]{32}")


def write_backup(
    path: Path, download: Callable[[], Iterable[Packet[BackupResponse]]]
) -> list[Verdict]:
    """Writes a backup into an empty directory, which it leaves empty if it fails."""
    with DataDirectory(path, create=True, is_new_backup=True) as directory:
        writer = _Writer(directory)
        try:
            writer.write(download())
        except BaseException:
            shutil.rmtree(directory.path / RESOURCES, ignore_errors=True)
            for file in directory.path.iterdir():
                if file.is_file():
                    file.unlink()
            raise
    return sorted(writer.verdicts, key=lambda each: (each.listing.container, each.listing.names))


class _Writer:
    """Writes a backup's files. FORMAT comes last, so an unfinished one never opens."""

    def __init__(self, directory: DataDirectory) -> None:
        self._directory = directory
        self.verdicts: list[Verdict] = []
        self._files: ResourceFiles | None = None
        self._file: File | None = None
        self._file_name, self._file_size = "", 0

    def write(self, responses: Iterable[Packet[BackupResponse]]) -> None:
        try:
            for response in responses:
                self._add(response)
            self._finish_resource()
        finally:
            if self._file:
                self._file.close()
        self._directory.write_format()

    def _add(self, response: Packet[BackupResponse]) -> None:
        head = response.head
        if head.format > FORMAT_VERSION:
            raise FailedPreconditionError(
                f"the server stores format {head.format}, and this program {FORMAT_VERSION}; "
                "back it up with its own version",
                Reason.NEWER_FORMAT,
            )
        if head.HasField("resource"):
            self._finish_resource()
            self._start_resource(head)
        if head.file:
            data = response.required("data")
            assert not isinstance(data, Strings)
            self._file_for(head.file).write(self._file_size, [raw_bytes(data)])
            self._file_size += data.nbytes

    def _start_resource(self, head: BackupResponse) -> None:
        resource = head.resource
        # The uid and the files' names become paths, so they are checked first.
        if not _UID.fullmatch(resource.uid):
            raise malformed(f"a backup has the uid {quoted(resource.uid)}")
        spec = spec_from_message(resource.spec)
        listing = Listing(resource.uid, resource.container, spec, sorted(head.names))
        self.verdicts.append(Verdict(listing, resource.size, resource.damage or None))
        self._files = None if resource.damage else self._directory.add(listing)

    def _file_for(self, name: str) -> File:
        if not self._files or not (name == MANIFEST or NUMBERED_FILE.fullmatch(name)):
            raise malformed(f"a backup has the file {quoted(name)}")
        if self._file is None or name != self._file_name:
            self._finish_file()
            self._file = self._directory.volume.open(self._files.path / name, create=True)
            self._file_name, self._file_size = name, 0
        return self._file

    def _finish_file(self) -> None:
        file, self._file = self._file, None
        if file:
            with file:
                file.sync()

    def _finish_resource(self) -> None:
        """Syncs and verifies the current resource's files, and then gives it its names."""
        self._finish_file()
        if self._files:
            listing = self.verdicts[-1].listing
            self._directory.volume.sync_directory(self._files.path)
            try:
                self._files.verify()
            except DataLossError as error:
                # The server's file was damaged after it was loaded. The other resources go on.
                self._directory.remove(listing.uid)
                self.verdicts[-1] = Verdict(listing, damage=f"as the server stores it, {error}")
                return
            uids = dict.fromkeys(listing.names, listing.uid)
            self._directory.catalog.relink(listing.container, uids, None)
