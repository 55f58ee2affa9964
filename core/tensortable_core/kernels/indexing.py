"""Filling the index of a table whose columns came whole, and may repeat keys."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tensortable_core.arrays import Indices, show_element
from tensortable_core.conflicts import conflicting_values, duplicate_key
from tensortable_core.kernels.columns import rows_within, typical_row_bytes
from tensortable_core.kernels.index import BLOCK
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.rows import Duplicates
from tensortable_core.kernels.words import rows_equal
from tensortable_core.limits import MIB

if TYPE_CHECKING:
    from tensortable_core.kernels.table import TableContents


def index_rows(table: TableContents, duplicates: Duplicates | None) -> None:
    # The winners come first, so that a key that is already in the index stays there.
    first_wins = duplicates in (Duplicates.ERROR, Duplicates.FIRST)
    left = range(table.end) if first_wins else range(table.end)[::-1]
    while left:
        block = np.arange(left.start, left[:BLOCK].stop, left.step)
        count = rows_within(4 * MIB, table.columns[:1], block)
        _index_block(table, block[:count][::-1].copy(), duplicates)
        left = left[count:]


def _index_block(table: TableContents, rows: Indices, duplicates: Duplicates | None) -> None:
    keys = table.columns[0]
    batch = KeyBatch(keys.take(rows), table.seed)
    known, last = batch.rows_in(table.index, keys), batch.last_occurrences()
    winners = np.where(known >= 0, known, rows if last is None else rows.take(last))
    wins = winners == rows
    if duplicates is Duplicates.ERROR and not wins.all():
        key = show_element(keys.take(rows[~wins][-1:]), 0)
        raise duplicate_key(key, int(winners[~wins][-1]), int(rows[~wins][-1]))
    table.index.add(batch.tags[wins], rows[wins])
    table.is_live.array[rows] = wins
    table.size += int(np.count_nonzero(wins))
    if table.spec.mutable:
        for column in table.columns:
            column.clear(rows[~wins])
    elif duplicates is None:
        _check_agreement(table, rows[~wins], winners[~wins])


def _check_agreement(table: TableContents, rows: Indices, later_rows: Indices) -> None:
    step = max(4 * MIB // typical_row_bytes(table.values, table.end), 1)
    for start in range(0, len(rows), step):
        first, second = rows[start : start + step], later_rows[start : start + step]
        for column in table.values:
            agree = rows_equal(column.take(first), column.take(second))
            if not agree.all():
                at = int(agree.argmin())
                key = show_element(table.columns[0].take(first[at : at + 1]), 0)
                raise conflicting_values(key, int(first[at]), int(second[at]))
