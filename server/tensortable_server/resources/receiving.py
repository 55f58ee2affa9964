"""What a follower does with its primary's records and copies.

A follower's contents are as a journal's are while it is replayed: they expire and evict nothing of
their own accord, and lose only the keys that the records name.
"""

from __future__ import annotations

import struct
from collections.abc import AsyncIterator, Sequence
from functools import partial

from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.changes import Change, Edit
from tensortable_core.kernels.contents import Contents, contents_from
from tensortable_core.kernels.rows import Duplicates, RowContents
from tensortable_core.kernels.tensor_map import Entry, MapContents
from tensortable_core.limits import MAX_ELEMENTS
from tensortable_core.settings import Progress
from tensortable_core.spec import Kind
from tensortable_core.wire.fields import malformed
from tensortable_server import work
from tensortable_server.resources import writer
from tensortable_server.resources.resource import FOLLOWING, Resource
from tensortable_server.storage.records import Record, parse_record
from tensortable_server.storage.replay import checked_change, steps_of


async def stop_serving(resource: Resource) -> None:
    """Ends the reads under way, as its next records may not be committed. Hold the lock."""
    contents = resource.contents

    def stop() -> None:
        resource.unusable = resource.unusable or FOLLOWING
        if isinstance(contents, RowContents):
            contents.stop_expiry()

    await resource.mutate(0, stop)


async def start_serving(resource: Resource, least_time: int) -> None:
    """Undoes stop_serving(). No row that had expired by `least_time` comes back. Hold the lock."""
    resource.check_sound()
    if isinstance(contents := resource.contents, RowContents):
        contents.clock.advance_to(least_time)
        if contents.progress.settings.is_timed:
            await resource.mutate(contents.nbytes, partial(contents.continue_expiry, Workspace()))
            resource.memory.correct_to(contents.own_bytes)
    resource.unusable = None


async def append(resource: Resource, bodies: Sequence[bytes]) -> None:
    """Checks, journals and applies records, or else changes nothing. Hold the resource's turn."""
    await stop_serving(resource)
    contents, files, feed = resource.contents, resource.stored_files, resource.feed
    assert contents is not None

    def parse() -> tuple[list[Record], list[Change]]:
        records = _parsed(bodies)
        return records, list(steps_of(resource.spec, contents, [it.change for it in records]))

    records, steps = await work.run(sum(map(len, bodies)), parse)
    cost = sum(map(contents.planning_cost, steps))
    edit, later, extra_bytes = await work.run(cost, partial(_plan, contents, steps))
    try:
        resource.memory.reserve(extra_bytes)
        if files:
            await work.in_thread(partial(files.append, records, bodies))

        def apply() -> None:
            edit.run()
            for step in later:
                contents.plan(step).run()

        try:
            await resource.mutate(cost + extra_bytes, apply)
        except Exception as error:
            raise writer.stopped_midway(resource, error) from None
    finally:
        resource.memory.correct_to(contents.own_bytes)
    for record, body in zip(records, bodies, strict=True):
        feed.epoch = record.epoch
        feed.advance(1, [] if files else [body])
        resource.receipts.add(record.receipt)
        resource.last_write = record.time


def _plan(contents: Contents, steps: list[Change]) -> tuple[Edit, list[Change], int]:
    """The first edit, the steps that must be planned after it, and about the memory for all."""
    if isinstance(contents, MapContents):
        edit = contents.plan(*steps)
        return edit, [], edit.extra_bytes
    edit, later = contents.plan(steps[0]), steps[1:]
    estimates = (contents.plan(each).extra_bytes for each in later if each.values)
    return edit, later, max([edit.extra_bytes, *estimates])


def _parsed(bodies: Sequence[bytes]) -> list[Record]:
    try:
        return [parse_record(memoryview(body), with_expired=True) for body in bodies]
    except struct.error:
        raise malformed("a record is cut short") from None


async def fill(resource: Resource, progress: Progress, parts: AsyncIterator[list[bytes]]) -> None:
    """Gives a new resource the contents of a Shipment."""
    resource.spec.check_settings(progress.settings)
    build = _built_map if resource.spec.kind is Kind.MAP else _built_rows
    resource.replace(await build(resource, progress, parts))
    resource.unusable = FOLLOWING


def _stores(resource: Resource, progress: Progress, bodies: list[bytes]) -> list[Change]:
    check = partial(checked_change, resource.spec, progress.settings, MAX_ELEMENTS)
    changes = [check(record.change) for record in _parsed(bodies)]
    if not all(change.values for change in changes):
        raise InvalidArgumentError("a copy has a record that stores nothing", Reason.BAD_MESSAGE)
    return changes


async def _built_map(
    resource: Resource, progress: Progress, parts: AsyncIterator[list[bytes]]
) -> Contents:
    entries, meter = list[Entry](), resource.budget.charge

    def add(bodies: list[bytes]) -> None:
        changes = _stores(resource, progress, bodies)
        entries.extend(Entry.of(change.keys, change.values[0], meter) for change in changes)

    async for bodies in parts:
        await work.in_thread(partial(add, bodies))
    return await work.in_thread(partial(MapContents.from_entries, entries, meter))


async def _built_rows(
    resource: Resource, progress: Progress, parts: AsyncIterator[list[bytes]]
) -> Contents:
    spec, space = resource.spec, Workspace(resource.memory.reserve)
    builder = ColumnsBuilder((*spec.stored_fields, *spec.state_fields(progress.settings)), space)

    def add(bodies: list[bytes]) -> None:
        for change in _stores(resource, progress, bodies):
            keys = [change.keys] if spec.kind is Kind.TABLE else []
            builder.append([*keys, *change.values, *change.state])

    def finish() -> Contents:
        columns, width = builder.finish(), len(spec.stored_fields)
        contents = contents_from(spec, columns[:width], builder.rows, space, Duplicates.ERROR)
        contents.resume(progress, space, columns[width:])
        return contents

    async for bodies in parts:
        await work.in_thread(partial(add, bodies))
    return await work.in_thread(finish)
