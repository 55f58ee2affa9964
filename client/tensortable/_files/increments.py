"""Incremental checkpoints: the rows that changed since another checkpoint, and chains of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from tensortable._files.layout import Layout
from tensortable._files.origin import Origin
from tensortable._files.rows import Rows
from tensortable_core.arrays import Array, Mask, concatenate, row_spans, run_bytes
from tensortable_core.dtypes import DType
from tensortable_core.fields import Field
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.net_changes import NetChanges
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.words import take_rows
from tensortable_core.limits import MIB
from tensortable_core.spec import Kind, Spec


def net_changes_for(layout: Layout) -> NetChanges:
    spec = layout.spec
    state = spec.state_fields(layout.progress.settings) if layout.progress else ()
    return NetChanges(spec.key_field, (*spec.fields, *state))


def as_columns(layout: Layout, net: NetChanges) -> list[Array]:
    """The changes in the order of an increment's columns, before any composite key is split."""
    arrays, is_removed = net.result()
    return [*arrays, is_removed] if layout.spec.kind is Kind.TABLE else [*arrays[1:], arrays[0]]


def in_runs(arrays: list[Array]) -> Iterator[list[Array]]:
    for span in row_spans(arrays, run_bytes(2 * MIB, len(arrays))) if len(arrays[0]) else ():
        yield [array[span] for array in arrays]


def refuse_increment(origin: Origin, layout: Layout | None) -> None:
    if layout and layout.is_increment:
        raise origin.error(
            "it is an increment, which has only the rows that changed; load it after its base "
            "and the increments between them"
        )


def chained(files: Iterable[tuple[Origin, Rows]]) -> tuple[Origin, Rows]:
    """The rows that a base and its increments come to, and the base's origin.

    The increments are merged in memory, and the base is streamed past them.
    """
    rest = iter(files)
    origin, base = next(rest)
    refuse_increment(origin, base.layout)
    earlier, last = origin, _layout_of(origin, base)
    net = net_changes_for(last)
    for later, rows in rest:
        layout = _layout_of(later, rows)
        if layout.since is None:
            raise later.error("it was not saved with since=, so it can only come first")
        if layout.since != last.cursor:
            raise later.error(
                f"it was not saved since the cursor of {earlier.label}, which comes before it; "
                "an increment is missing, or they are in the wrong order"
            )
        if not layout.is_increment:
            origin, base, net = later, rows, net_changes_for(layout)
        elif replace(layout, is_increment=False).columns != _layout_of(origin, base).columns:
            raise later.error(f"its columns are not those of {origin.label}")
        else:
            _add(net, layout, rows)
        earlier, last = later, layout
    arrays, is_removed = net.result()
    merge = _table_parts if last.spec.kind is Kind.TABLE else _matrix_parts
    return origin, replace(
        base,
        spec=last.spec,
        parts=lambda: merge(origin, base, arrays, is_removed),
        progress=last.progress if last.spec.mutable else None,
    )


def _layout_of(origin: Origin, rows: Rows) -> Layout:
    if rows.layout is None:
        raise origin.error(
            "a list of files is a checkpoint and its increments, and this is not read as a "
            "checkpoint; save it with state=True, and give no option about columns"
        )
    return rows.layout


def _add(net: NetChanges, layout: Layout, rows: Rows) -> None:
    for *arrays, mark in rows.parts():
        if layout.spec.kind is Kind.TABLE:
            net.add_rows([array.copy() for array in arrays], np.array(mark))
        else:
            net.add_rows([each.copy() for each in (mark, *arrays)], np.zeros(len(mark), np.bool_))


def _table_parts(
    origin: Origin, base: Rows, changed: list[Array], is_removed: Mask
) -> Iterator[list[Array]]:
    """The base's rows whose keys did not change, and then the changed rows."""
    spec = Spec(Kind.TABLE, base.spec.key_dtype, (Field("", DType.BOOL),), mutable=True)
    builder = ColumnsBuilder(spec.stored_fields, Workspace())
    builder.append([changed[0], is_removed])
    index = TableContents.from_columns(spec, builder.finish(), builder.rows, Workspace())
    for arrays in base.parts():
        kept = (index.locate(arrays[0]) < 0).nonzero()[0]
        yield arrays if len(kept) == len(arrays[0]) else [take_rows(a, kept) for a in arrays]
    for *arrays, removed in in_runs([*changed, is_removed]):
        kept = (~np.asarray(removed)).nonzero()[0]
        yield [take_rows(array, kept) for array in arrays]


def _matrix_parts(
    origin: Origin, base: Rows, changed: list[Array], is_removed: Mask
) -> Iterator[list[Array]]:
    """The base's rows, with the changed ones in their places."""
    order = np.asarray(changed[0]).argsort()
    ids, start = np.asarray(changed[0]).take(order), 0
    for arrays in base.parts():
        count = len(arrays[0])
        first, stop = ids.searchsorted([start, start + count])
        sources = np.arange(count)
        sources[ids[first:stop] - start] = np.arange(count, count + stop - first)
        pairs = zip(arrays, (take_rows(it, order[first:stop]) for it in changed[1:]), strict=True)
        yield [take_rows(concatenate(pair), sources) for pair in pairs] if first < stop else arrays
        start += count
    if len(ids) and not 0 <= ids[0] <= ids[-1] < start:
        raise origin.error(f"it has {start:,} rows, and its increments have ids outside them")
