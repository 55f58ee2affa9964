"""A TensorMap's file, which has the bytes of `TensorMap.encode`. Both directions stream."""

from __future__ import annotations

import contextlib
import gzip
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import BinaryIO, cast

from tensortable._arrays.tensor_lists import packed_list
from tensortable._files.source import Source
from tensortable._files.writers.formats import FORMATS
from tensortable._operations import catalog, creation, maps
from tensortable._operations.target import Target
from tensortable._progress import Progress
from tensortable._session import Context
from tensortable_core import shared_errors
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason, quoted
from tensortable_core.limits import MIB
from tensortable_core.proto.resource_pb2 import Destination
from tensortable_core.proto.tensor_maps_pb2 import Entries
from tensortable_core.spec import MAP_SPEC, Kind
from tensortable_core.strings import Strings
from tensortable_core.wire.codec import Packet, encode
from tensortable_core.wire.fields import Pieces
from tensortable_core.wire.map_encoding import HEADER, checked_size, decode_parts, encode_messages

FORMAT = "ttmap"


def is_map(file: Source) -> bool:
    return not file.is_folder and file.head(len(HEADER)) == HEADER


def check_name(name: str, format: str | None) -> None:
    """Refuses a format that cannot hold a map, and a name that says it is one of those."""
    suffix = PurePosixPath(name.lower().removesuffix(".gz")).suffix.removeprefix(".")
    if (format := format or (suffix if suffix in FORMATS else FORMAT)) != FORMAT:
        raise InvalidArgumentError(
            f"a map cannot be saved as {quoted(format)}; its format is {FORMAT}, so end the name "
            f"in .{FORMAT}",
            Reason.BAD_ARGUMENT,
        )


def write(
    responses: Iterable[Packet[Entries]], file: BinaryIO, name: str, progress: Progress
) -> int:
    """Writes the entries, and gives their count."""
    count = 0

    def counted() -> Iterator[Pieces]:
        nonlocal count
        for response in responses:
            yield encode(Packet(Entries(), **response.arrays))
            count += len(response.repeated("keys"))
            progress.done, progress.total = count, response.head.count

    with contextlib.ExitStack() as stack:
        if name.lower().endswith(".gz"):
            packed = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
            file = cast(BinaryIO, stack.enter_context(packed))
        file.writelines(encode_messages(counted()))
    return count


def load(context: Context, destination: Destination, file: Source, *, replace: bool) -> Target:
    """Fills a private map from the file, and then gives it the destination's name, if any."""
    container, name = destination.container, destination.name
    if not replace:
        _check_is_free(context, destination)
    parts = _parts(file, _checked_size(file))
    context.deadline.renew()
    private = creation.create(context, Destination(container=container), MAP_SPEC)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(private.close, context)
        for keys, values in parts:
            private.attempt(context, maps.insert_many, keys, values, overwrite=True)
        if not name:
            cleanup.pop_all()
            return private
        context.deadline.renew()
        try:
            expect = {} if replace else {name: None}
            catalog.publish(context, container, {name: private}, expect, replace=replace)
        except FailedPreconditionError:
            _check_is_free(context, destination)
            raise
    return catalog.open_resource(context, container, name, Kind.MAP)


def _check_is_free(context: Context, destination: Destination) -> None:
    if taken := creation.occupant(context, destination):
        container, name = destination.container, destination.name
        raise shared_errors.name_taken(container, name, taken.spec, shared_errors.REPLACE)


def _checked_size(file: Source) -> int:
    """Reads the whole file, so that no damaged length is ever believed."""
    with _naming(file), file.open() as stream:
        return checked_size(iter(partial(stream.read, MIB), b""))


def _parts(file: Source, size: int) -> Iterator[tuple[Strings, Strings]]:
    file.progress.done = 0
    with _naming(file), file.open() as stream:
        for keys, values in decode_parts(stream.read, size):
            yield packed_list(keys), packed_list(values)
    file.check_unchanged()


@contextlib.contextmanager
def _naming(file: Source) -> Iterator[None]:
    try:
        yield
    except InvalidArgumentError as error:
        raise error if error.reason == Reason.BAD_FILE else file.error(str(error)) from None
