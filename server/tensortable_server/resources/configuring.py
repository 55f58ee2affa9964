"""Changing a resource's settings."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from time import time_ns

from tensortable_core.fields import WRITTEN
from tensortable_core.kernels.builders import Workspace
from tensortable_core.kernels.writes import Configure
from tensortable_core.settings import SCORE, Settings
from tensortable_server import work
from tensortable_server.receipts import Receipt
from tensortable_server.resources import writer
from tensortable_server.resources.resource import Resource


async def configure(resource: Resource, settings: Settings, receipt: Receipt | None) -> None:
    """Commits new settings. Hold the resource's turn."""
    spec, old, clock = resource.spec, resource.progress.settings, resource.rows().clock
    spec.check_settings(settings)
    # Expiry is paused while a longer ttl is synced, or a row could expire and then come back.
    clock.now()
    clock.is_stopped = (settings.ttl or math.inf) > (old.ttl or math.inf)
    try:
        is_same_kind = type(settings.optimizer) is type(old.optimizer)
        drops_counts = old.admit_after and not settings.admit_after
        is_same_layout = spec.state_fields(settings) == spec.state_fields(old) and not drops_counts
        if is_same_kind and is_same_layout:
            return await writer.write_in_turn(resource, Configure(spec, settings), receipt)
        if old.ttl is not None:
            # This removes the expired rows, which no reader can tell.
            await writer.write_in_turn(resource, Configure(spec, old), None)
        await _change_columns(resource, settings, receipt, keeps_state=is_same_kind)
    finally:
        clock.is_stopped = False


async def _change_columns(
    resource: Resource, settings: Settings, receipt: Receipt | None, *, keeps_state: bool
) -> None:
    """Changes the columns of state, with a new snapshot, as records must match their snapshot."""
    contents, space = resource.rows(), Workspace(resource.memory.reserve)
    steps = contents.progress.steps if keeps_state else 0
    # The horizon is a write time, so it is dropped when the column of write times is.
    horizon = contents.progress.horizon if settings.is_timed else 0
    progress = replace(contents.progress, settings=settings, steps=steps, horizon=horizon)
    kept = [each for each in contents.state if keeps_state or each.field in (SCORE, WRITTEN)]
    time, timeline = time_ns(), resource.feed.timeline.replaced(resource.feed.epoch)
    try:
        view = await work.in_thread(lambda: contents.reconfigured(progress, kept, space))
        edit = await work.in_thread(partial(contents.take_over, view))
        apply = await writer.prepare(resource, edit, contents.nbytes)
        await writer.store_snapshot(resource, view, receipt, time, timeline)
        if files := resource.stored_files:
            await work.in_thread(files.remove_superseded)
        await apply()
        resource.feed.restart(timeline)
    finally:
        resource.memory.correct_to(contents.own_bytes)
    resource.receipts.add(receipt)
    resource.last_write = time
    if resource.replica:
        resource.replica.check_copies()
