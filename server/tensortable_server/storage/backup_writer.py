"""Turns a lone server's files, or a cluster's resources, into a data directory."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from tensortable_core.arrays import raw_bytes
from tensortable_core.dumps import ClusterResource
from tensortable_core.errors import (
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    Reason,
    TensorTableError,
    UnavailableError,
    quoted,
)
from tensortable_core.proto.backups_pb2 import BackupResponse
from tensortable_core.strings import Strings
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.specs import spec_from_message
from tensortable_server.storage.catalog_file import Listing
from tensortable_server.storage.check import Verdict
from tensortable_server.storage.directory import FORMAT_VERSION, RESOURCES, DataDirectory
from tensortable_server.storage.dumps import write_dump
from tensortable_server.storage.manifest import MANIFEST, NUMBERED_FILE
from tensortable_server.storage.sharding_file import write_sharding

_UID = re.compile(r"[0-9a-f]{32}")


def write_backup(
    path: Path, download: Callable[[], Iterator[Packet[BackupResponse]] | list[ClusterResource]]
) -> list[Verdict]:
    """Writes a backup into an empty directory, which it leaves empty if it fails."""
    with DataDirectory(path, create=True, is_new_backup=True) as directory:
        try:
            if isinstance(source := download(), list):
                write_sharding(directory, {each.uid: each.sharding for each in source})
                # A resource's pin ends once it is dropped.
                verdicts = [_write_shards(directory, source.pop()) for _ in range(len(source))]
            else:
                verdicts = list(_write_resources(directory, source))
            # FORMAT comes last, so an unfinished backup never opens.
            directory.write_format()
        except BaseException:
            shutil.rmtree(directory.path / RESOURCES, ignore_errors=True)
            for file in directory.path.iterdir():
                if file.is_file():
                    file.unlink()
            raise
    return sorted(verdicts, key=lambda each: (each.listing.container, each.listing.names))


def _write_shards(directory: DataDirectory, resource: ClusterResource) -> Verdict:
    """Writes all of a resource's shards as one resource. It starts again if a replica fails."""
    _check_uid(resource.uid)
    listing = Listing(resource.uid, resource.container, resource.spec, resource.names)
    for replicas_left in reversed(range(resource.sharding.replicas)):
        try:
            dump = resource.open()
            # The table may have gained fields since it was listed.
            listing.spec = dump.spec
            size = write_dump(directory.add(listing), dump)
        except DataLossError as error:
            damage = str(error)
        except TensorTableError as error:
            is_away = isinstance(error, UnavailableError | DeadlineExceededError)
            if not (replicas_left and (is_away or error.reason == Reason.INSTANT_ENDED)):
                raise
        else:
            return _finish_resource(directory, Verdict(listing, size))
        directory.remove(listing.uid)
        # This commits the removal, which would otherwise undo the next attempt's entry.
        directory.catalog.relink(listing.container, {}, None)
    return Verdict(listing, damage=damage)


def _check_uid(uid: str) -> None:
    # The uid and the files' names become paths, so they are checked first.
    if not _UID.fullmatch(uid):
        raise malformed(f"a backup has the uid {quoted(uid)}")


def _write_resources(
    directory: DataDirectory, responses: Iterable[Packet[BackupResponse]]
) -> Iterator[Verdict]:
    """Writes each resource, whose description comes first and then each of its files in turn."""
    verdict = None
    for name, run in groupby(responses, lambda response: response.head.file):
        if name:
            _write_file(directory, verdict, name, run)
            continue
        for head in (response.head for response in run):
            if head.format > FORMAT_VERSION:
                raise FailedPreconditionError(
                    f"the server stores format {head.format}, and this program {FORMAT_VERSION}; "
                    "back it up with its own version",
                    Reason.NEWER_FORMAT,
                )
            if head.HasField("resource"):
                if verdict:
                    yield _finish_resource(directory, verdict)
                verdict = _start_resource(directory, head)
    if verdict:
        yield _finish_resource(directory, verdict)


def _start_resource(directory: DataDirectory, head: BackupResponse) -> Verdict:
    """Makes a folder for a resource, unless the server says that it is damaged."""
    resource = head.resource
    _check_uid(resource.uid)
    spec = spec_from_message(resource.spec)
    listing = Listing(resource.uid, resource.container, spec, sorted(head.names))
    if not resource.damage:
        directory.add(listing)
    return Verdict(listing, resource.size, resource.damage or None)


def _write_file(
    directory: DataDirectory, owner: Verdict | None, name: str, parts: Iterable[Packet[Any]]
) -> None:
    if not owner or owner.damage or not (name == MANIFEST or NUMBERED_FILE.fullmatch(name)):
        raise malformed(f"a backup has the file {quoted(name)}")
    size = 0
    with directory.volume.open(directory.files_of(owner.listing).path / name, create=True) as file:
        for part in parts:
            data = part.required("data")
            assert not isinstance(data, Strings)
            file.write(size, [raw_bytes(data)])
            size += data.nbytes
        file.sync()


def _finish_resource(directory: DataDirectory, verdict: Verdict) -> Verdict:
    """Syncs and verifies a resource's folder, and then gives it its names."""
    if verdict.damage:
        return verdict
    listing, files = verdict.listing, directory.files_of(verdict.listing)
    directory.volume.sync_directory(files.path)
    try:
        files.verify()
    except DataLossError as error:
        # The server's file was damaged after it was loaded. The other resources go on.
        directory.remove(listing.uid)
        return Verdict(listing, damage=f"as the server stores it, {error}")
    directory.catalog.relink(listing.container, dict.fromkeys(listing.names, listing.uid), None)
    return verdict
