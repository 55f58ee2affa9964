"""Loads and saves that report their progress and what they did, as the command line's do."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any, BinaryIO, Literal

from tensortable._arguments import checked_destination
from tensortable._client import Client
from tensortable._disks import as_exhaustion
from tensortable._files import map_files, readers
from tensortable._files.increments import chained
from tensortable._files.options import FORMATS as LOAD_FORMATS
from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.recognition import recognise
from tensortable._files.rows import GuessedHeader
from tensortable._files.source import Source
from tensortable._files.writers.formats import FORMATS as ROW_FORMATS
from tensortable._handles.embedding import Embedding
from tensortable._handles.rows import Saved
from tensortable._handles.table import Table
from tensortable._handles.tensor_map import TensorMap
from tensortable._loading import table_load
from tensortable._progress import Progress, ProgressOption, is_watched, showing
from tensortable._tracing import traced
from tensortable._values import ResourceInfo, info_from
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.proto.resource_pb2 import Destination
from tensortable_core.shortages import translate_shortages
from tensortable_core.spec import Kind

__all__ = [
    "LOAD_FORMATS",
    "SAVE_FORMATS",
    "GuessedHeader",
    "Loaded",
    "Progress",
    "Saved",
    "as_exhaustion",
    "is_watched",
    "load",
    "save",
    "showing",
]

SAVE_FORMATS = (*ROW_FORMATS, map_files.FORMAT)


@dataclass(frozen=True)
class Loaded:
    """What a load made, and how it read its file."""

    info: ResourceInfo
    format: str
    # Set if the first line was taken for a header without being told so.
    header: GuessedHeader | None


@traced
def load(
    client: Client,
    name: str,
    source: str | BinaryIO,
    *,
    kind: Literal["table", "embedding"] | None = None,
    increments: Sequence[str] = (),
    duplicates: str = "error",
    replace: bool = False,
    merge: bool = False,
    shards: int | None = None,
    replicas: int | None = None,
    progress: ProgressOption = None,
    **file_options: Any,
) -> Loaded:
    """Loads a path, a URL or a stream, as the kind of resource that it suggests unless `kind`.

    The other options are those of `Client.load_table` and `load_embedding`. Errors name them as
    the command line's flags. `increments` follow a checkpoint.
    """
    if merge and kind == "embedding":
        raise InvalidArgumentError("only a table can be merged into", Reason.BAD_ARGUMENT)
    destination = checked_destination(client._container, name, shards, replicas)
    load = table_load(
        client._session,
        destination,
        merge=merge,
        replace=replace,
        duplicates=duplicates,
        **file_options,
    )
    with (
        showing(progress, "Loading", name) as counted,
        translate_shortages("load it on this machine"),
        ExitStack() as opened,
    ):
        file = opened.enter_context(_opened(source))
        file.count_in(counted)
        if not (kind or merge or increments or load.options.format) and map_files.is_map(file):
            _check_suits_a_map(file, load.options, destination, duplicates, file_options)
            target = map_files.load(client._session.begin(None), destination, file, replace=replace)
            return Loaded(TensorMap(client._session, target).info(), map_files.FORMAT, None)
        format = recognise(file, load.options)
        wanted = Kind[kind.upper()] if kind else Kind.TABLE if merge else None
        rows = readers.read_file(file, format, load.options, wanted)
        if rows.spec.kind is Kind.EMBEDDING and duplicates != "error":
            raise InvalidArgumentError("an embedding has no keys to repeat", Reason.BAD_ARGUMENT)
        origin: Origin = file
        if increments:
            later = (opened.enter_context(_opened(each)) for each in increments)
            origin, rows = chained(chain([(file, rows)], load.read_each(later, rows.spec.kind)))
        _, description = load.upload(origin, rows)
    return Loaded(info_from(description), format, rows.guessed_header)


def _check_suits_a_map(
    file: Source, options: Options, destination: Destination, duplicates: str, given: dict[str, Any]
) -> None:
    options.allow_only(file, "a map")
    for option, is_wrong in (
        ("static", given.get("mutable") is False),
        ("duplicates", duplicates != "error"),
        ("shards", destination.shards > 1),
        ("replicas", destination.replicas > 1),
    ):
        if is_wrong:
            raise file.bad_option(option, "does not apply, as it is read as a map")


def _opened(source: str | BinaryIO) -> Source:
    if isinstance(source, str):
        return Source.at(source, has_flags=True)
    return Source.of_stream(source, "standard input", has_flags=True)


@traced
def save(
    resource: Table | Embedding | TensorMap,
    path: str | os.PathLike[str],
    *,
    state: bool = False,
    since: bytes | None = None,
    format: str | None = None,
    progress: ProgressOption = None,
) -> Saved:
    """As the resource's own `save`."""
    return resource._save(path, state=state, since=since, format=format, progress=progress)
