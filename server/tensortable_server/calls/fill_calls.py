"""The handlers that give a table or an embedding whole contents, from an upload or a copy."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any, TypeAlias

from tensortable_core import shared_errors
from tensortable_core.arrays import Array, dtype_of
from tensortable_core.errors import InvalidArgumentError, Reason, TensorTableError
from tensortable_core.kernels.changes import Change
from tensortable_core.kernels.copies import ALL_IDS, as_copied, as_stored, check_finite
from tensortable_core.kernels.matrix import checked_update
from tensortable_core.kernels.rows import Duplicates, RowContents
from tensortable_core.kernels.writes import Transfer
from tensortable_core.limits import MAX_EMPTY_ROWS
from tensortable_core.proto import tables_pb2 as pb
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_core.proto.loads_pb2 import CommitLoadRequest
from tensortable_core.proto.resharding_pb2 import TransferRequest
from tensortable_core.proto.resource_pb2 import Description, Done
from tensortable_core.proto.rows_pb2 import CopyRequest, RestoreRequest
from tensortable_core.settings import Progress
from tensortable_core.shared_errors import REPLACE
from tensortable_core.spec import ROW_KINDS, Kind, Spec, check_fill_keys
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.fields import malformed
from tensortable_core.wire.settings import progress_from_message
from tensortable_core.wire.specs import (
    enum_member,
    spec_from_message,
    spec_of_copy,
    uploaded_matrix_spec,
)
from tensortable_server import work
from tensortable_server.calls.catalog_calls import add_to_catalog
from tensortable_server.calls.deduplication import Deduplicator
from tensortable_server.calls.instant_calls import InstantCalls
from tensortable_server.calls.routes import Requests, refused, unary, upload, write
from tensortable_server.calls.write_calls import entries_of
from tensortable_server.catalog.catalog import Catalog, name_taken
from tensortable_server.receipts import receipt_for
from tensortable_server.resources import writer
from tensortable_server.resources.builder import ContentsBuilder
from tensortable_server.resources.resource import Resource
from tensortable_server.resources.scanning import pieces_of

_Creation: TypeAlias = (
    pb.CreateTableRequest | CreateEmbeddingRequest | CopyRequest | CommitLoadRequest
)
_Reply: TypeAlias = Awaitable[Packet[Description]]
# Runs a creation's last step, unless an earlier attempt at the call has.
_Commit: TypeAlias = Callable[[Callable[[], _Reply]], _Reply]


class FillCalls:
    """Builds contents apart from their resource, and commits them once they are whole."""

    def __init__(
        self, catalog: Catalog, deduplicator: Deduplicator, instants: InstantCalls
    ) -> None:
        self._catalog, self._deduplicator, self._instants = catalog, deduplicator, instants
        self.routes = [
            upload(methods.ASSIGN, partial(self.fill, Spec.check_mutable), deduplicator),
            upload(methods.INITIALIZE, partial(self.fill, Spec.check_static), deduplicator),
            upload(methods.CREATE_TABLE, self.create_table, deduplicator),
            upload(methods.CREATE_EMBEDDING, self.create_embedding, deduplicator),
            upload(methods.RESTORE, self.restore, deduplicator),
            unary(methods.COPY, self.copy),
            write(methods.TRANSFER, self.transfer, deduplicator),
            # A node forwards it.
            refused(methods.RESHARD, partial(shared_errors.not_a_cluster, "reshard")),
        ]

    async def fill(
        self, check: Callable[[Spec], None], first: Packet[Any], parts: Requests[pb.FillRequest]
    ) -> Packet[Done]:
        """Fills a table that exists. A static one that has rows is only compared with these."""
        head = first.head

        async def commit() -> Packet[Done]:
            async with table.write_lock:
                if table.spec.mutable or table.contents is None:
                    await builder.commit(contents, receipt_for(head.write_id, Done()))
                elif not await work.in_thread(partial(table.rows().same_as, contents)):
                    raise shared_errors.already_initialized(table.rows().size, contents.size)
            return Packet(Done())

        with self._catalog.using(head.table, Kind.TABLE) as table:
            check(table.spec)
            async with ContentsBuilder(table) as builder:
                contents = await _upload(parts, builder)
                return await self._deduplicator.once(head.write_id, Done, commit)

    async def create_table(
        self, first: Packet[pb.CreateTableRequest], parts: Requests[pb.CreateTableRequest]
    ) -> Packet[Description]:
        head = first.head
        self._catalog.check_destination(head.destination)
        spec = spec_from_message(head.spec)
        return await create_table(self._catalog, head, spec, parts, self._once(head))

    async def create_embedding(
        self, first: Packet[CreateEmbeddingRequest], parts: Requests[CreateEmbeddingRequest]
    ) -> Packet[Description]:
        head, spec = first.head, uploaded_matrix_spec(first)
        fill, resumed = partial(_upload, parts), _uploaded_progress(spec, head)
        return await _create(self._catalog, head, spec, fill, self._once(head), resumed)

    async def copy(self, request: Packet[CopyRequest]) -> Packet[Description]:
        head = request.head

        async def fill(builder: ContentsBuilder) -> RowContents:
            may_be_empty = head.mutable or head.destination.HasField("shard")
            if not (scan.size or may_be_empty) and source.spec.kind is Kind.TABLE:
                raise shared_errors.nothing_to_copy()
            builder.resumed = scan.progress if head.mutable else None
            ids = ALL_IDS[head.resource.shard.number :: head.source_shards or 1]
            async for arrays in pieces_of(source, scan):
                own = ids[builder.rows :]
                await builder.append(partial(as_copied, source.spec, builder.spec, arrays, own))
            # The scan's memory is better spent on the copy's index.
            await reading.aclose()
            return await builder.finish()

        if earlier := await self._deduplicator.earlier(head.write_id, Description):
            return earlier
        with self._catalog.using(head.resource, *ROW_KINDS) as source:
            async with AsyncExitStack() as reading:
                spec, begin = source.spec, self._instants.scanning
                scan = await reading.enter_async_context(
                    begin(source, head.instant, at_one_instant=True, with_state=head.mutable)
                )
                spec = spec_of_copy(spec, head, scan.progress.steps)
                return await _create(self._catalog, head, spec, fill, self._once(head))

    async def restore(
        self, first: Packet[RestoreRequest], parts: Requests[RestoreRequest]
    ) -> Packet[Done]:
        head = first.head

        async def commit() -> Packet[Done]:
            async with resource.write_lock:
                await builder.commit(contents, receipt_for(head.write_id, Done()))
            return Packet(Done())

        with self._catalog.using(head.resource, *ROW_KINDS) as resource:
            resource.spec.check_mutable()
            async with ContentsBuilder(resource) as builder:
                builder.resumed = _uploaded_progress(builder.spec, head)
                contents = await _upload(parts, builder, Duplicates.ERROR)
                if builder.spec.kind is Kind.EMBEDDING:
                    shared_errors.check_restored_rows(resource.rows().size, contents.size)
                return await self._deduplicator.once(head.write_id, Done, commit)

    async def transfer(self, request: Packet[TransferRequest]) -> Packet[Done]:
        head = request.head
        with self._catalog.using(head.resource, *ROW_KINDS) as resource:
            resource.spec.check_mutable()
            async with writer.turn(resource):
                check = partial(_transfer_of, resource.rows(), request)
                checked = await work.run(request.array_bytes, check)
                await writer.write_in_turn(resource, checked, receipt_for(head.write_id, Done()))
        return Packet(Done())

    def _once(self, head: _Creation) -> _Commit:
        return partial(self._deduplicator.once, head.write_id, Description)


async def create_table(
    catalog: Catalog,
    head: pb.CreateTableRequest | CommitLoadRequest,
    spec: Spec,
    parts: Requests[Any],
    once: _Commit = call,
) -> Packet[Description]:
    """Makes a table of an upload's rows. Leave out `once` if the caller de-duplicates."""
    spec.check_kind(Kind.TABLE)
    duplicates = None
    if head.duplicates != pb.DUPLICATES_AGREE:
        duplicates = enum_member(Duplicates, head.duplicates)
    is_a_shard = head.destination.HasField("shard")
    fill = partial(_upload, parts, duplicates=duplicates, is_a_shard=is_a_shard)
    return await _create(catalog, head, spec, fill, once, _uploaded_progress(spec, head))


async def _create(
    catalog: Catalog,
    head: _Creation,
    spec: Spec,
    fill: Callable[[ContentsBuilder], Awaitable[RowContents]],
    once: _Commit,
    resumed: Progress | None = None,
) -> Packet[Description]:
    """Makes a table or an embedding, which reaches its destination only once it is whole."""
    destination = head.destination

    def check_could_be_the_same(occupant: Resource) -> None:
        if occupant.spec != spec or spec.mutable or occupant.unusable or not occupant.contents:
            raise name_taken(occupant, destination.name, REPLACE)

    async def check_occupant(occupant: Resource) -> None:
        check_could_be_the_same(occupant)
        if not await work.in_thread(partial(resource.rows().same_as, occupant.rows())):
            raise name_taken(occupant, destination.name, f"its rows differ; {REPLACE}")

    async def commit() -> Packet[Description]:
        await builder.commit(contents, None)
        check = None if head.replace else check_occupant
        return await add_to_catalog(catalog, head.write_id, destination, resource, check)

    # The commit checks this again. Checking now saves an upload that would be refused.
    if (occupant := catalog.occupant(destination)) and not head.replace:
        check_could_be_the_same(occupant)
    with catalog.new_resource(destination, spec).held() as resource:
        if destination.name or destination.to_be_published:
            await catalog.store.create_folder(resource)
        async with ContentsBuilder(resource) as builder:
            builder.resumed = resumed
            contents = await fill(builder)
            return await once(commit)


def _transfer_of(contents: RowContents, request: Packet[TransferRequest]) -> Transfer:
    spec, keys, values = contents.spec, request.required("keys"), request.repeated("values")
    if len(values) != len(spec.fields):
        raise malformed(f"the values must be {len(spec.fields)} arrays; got {len(values)}")
    if spec.kind is Kind.TABLE:
        change = Change(*spec.checked_entries(keys, values))
    else:
        change = checked_update(spec, contents.size, keys, values[0])
    settings, state = contents.progress.settings, request.repeated("state")
    change.state = spec.checked_state(settings, state, len(change.keys))
    if request.head.HasField("progress"):
        change.progress = progress_from_message(request.head.progress)
    return Transfer(change)


def _uploaded_progress(
    spec: Spec,
    head: pb.CreateTableRequest | CreateEmbeddingRequest | CommitLoadRequest | RestoreRequest,
) -> Progress | None:
    """The progress of an upload whose rows come with their state."""
    if not head.HasField("progress"):
        return None
    progress = progress_from_message(head.progress)
    spec.check_settings(progress.settings)
    shard = head.resource.shard if isinstance(head, RestoreRequest) else head.destination.shard
    return replace(progress, shards=progress.shards if shard.uid else 0) if spec.mutable else None


async def _upload(
    parts: Requests[Any],
    builder: ContentsBuilder,
    duplicates: Duplicates | None = None,
    is_a_shard: bool = False,
) -> RowContents:
    """Builds contents from the parts of an upload, checking each in a thread."""
    is_table = builder.spec.kind is Kind.TABLE
    async for part in parts:
        if part.arrays:
            await builder.append(partial(_table_part if is_table else _matrix_part, builder, part))
    contents = await builder.finish(duplicates)
    if is_table and not (contents.size or builder.spec.mutable or is_a_shard):
        raise shared_errors.no_keys()
    return contents


def _table_part(builder: ContentsBuilder, part: Packet[Any]) -> list[Array]:
    """Checks one part of a table's upload, and gives its keys, values and state."""
    return builder.with_state(checked_rows(builder.spec, part), part.repeated("state"))


def checked_rows(spec: Spec, part: Packet[Any]) -> list[Array]:
    """Checks the keys and values in one part of a table's upload, and gives them."""
    check_fill_keys(part.required("keys"))
    if spec.quantization and _is_quantized(spec, values := part.required("values")):
        spec.check_new_keys(keys := part.required("keys"))
        arrays = [keys, spec.stored_fields[-1].checked_rows(values, keys.shape)]
        check_finite(spec, arrays)
        return arrays
    change = entries_of(spec, part)
    return as_stored(spec, [change.keys, *change.values])


def _is_quantized(spec: Spec, rows: Array) -> bool:
    """Whether uploaded rows are quantised already, as those of a copy to other shards are."""
    return bool(spec.quantization) and dtype_of(rows) is spec.stored_fields[-1].dtype


def _matrix_part(builder: ContentsBuilder, part: Packet[Any]) -> list[Array]:
    """Checks one part of an embedding's upload, and gives its rows and state."""
    spec, given = builder.spec, part.required("rows")
    field = (
        spec.stored_fields[0] if (is_quantized := _is_quantized(spec, given)) else spec.fields[0]
    )
    try:
        rows = field.checked_rows(given, given.shape[:1] or (1,), "rows")
    except TensorTableError as error:
        raise error.about(f"after row {builder.rows:,} of the matrix") from None
    if not spec.row_bytes and builder.rows + len(rows) > MAX_EMPTY_ROWS:
        raise InvalidArgumentError(
            f"a matrix of empty rows has at most {MAX_EMPTY_ROWS:,} of them", Reason.OVER_LIMIT
        )
    ids = ALL_IDS[builder.rows :]
    if is_quantized:
        check_finite(spec, [rows], ids)
    arrays = [rows] if is_quantized else as_stored(spec, [rows], ids)
    return builder.with_state(arrays, part.repeated("state"))
