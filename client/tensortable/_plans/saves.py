"""A resource's contents at one instant, as a writer takes them."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from itertools import chain
from typing import Any, TypeAlias, cast

from tensortable._files.layout import Layout
from tensortable._files.writers.contents import Contents
from tensortable._plans import scans
from tensortable._plans.call import Plan
from tensortable._plans.target import Reach
from tensortable_core.arrays import Array
from tensortable_core.errors import DataLossError, Reason
from tensortable_core.wire.training import progress_from_message

# Hears of the rows written so far, and of all.
Watcher: TypeAlias = Callable[[int, int], None]


def open_contents(reach: Reach, watcher: Watcher | None, *, state: bool) -> Plan[Contents]:
    spec, responses = yield from scans.open_scan(reach, at_one_instant=True, with_state=state)
    first = next(responses)
    size = first.head.size

    def parts() -> Iterator[list[Array]]:
        rows = 0
        for response in chain([first], responses):
            arrays = [
                each for name in ("keys", "values", "state") for each in response.repeated(name)
            ]
            if len(arrays[0]):
                rows += len(arrays[0])
                yield arrays
            if watcher:
                watcher(rows, size)
        if rows != size:
            raise DataLossError(f"the download had {rows:,} rows of {size:,}", Reason.DAMAGED)

    progress = progress_from_message(first.head.progress) if state else None
    return Contents(
        Layout(spec, progress, first.head.shards or 1),
        size,
        parts(),
        cast("Generator[Any, Any, Any]", responses).close,
    )
