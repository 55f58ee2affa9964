"""A walk over all the rows of a table or a matrix."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensortable_core.arrays import Indices, run_bytes
from tensortable_core.errors import Reason, ResourceExhaustedError, UnavailableError
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.columns import rows_within, typical_row_bytes
from tensortable_core.kernels.overlay import take_either
from tensortable_core.kernels.reads import Cursor, Piece
from tensortable_core.kernels.rows import RowContents
from tensortable_core.limits import MIB
from tensortable_core.spec import Spec

_BLOCK = 1 << 16
# `_where` has this for a row that is unchanged, n + 1 for saved copy n, and 0 for no row.
_IN_PLACE = -1


class Scan(Cursor):
    """Gives any keys, the values, and any state that is wanted. It counts row numbers."""

    def __init__(
        self,
        contents: RowContents,
        spec: Spec | None = None,
        *,
        with_state: bool = False,
        with_expired: bool = False,
    ) -> None:
        """With `spec`, it leaves out the fields that have been added since that specification."""
        spec = spec or contents.spec
        self._columns = contents.columns[: len(spec.stored_fields)]
        self._columns += contents.state if with_state else ()
        self.has_text = spec.has_text
        self.shape, self.count = (contents.end,), contents.end
        self.row_bytes = self.row_cost = typical_row_bytes(self._columns, contents.size)
        self.fields = [column.field for column in self._columns]
        # A good size for a piece.
        self.piece_bytes = run_bytes(MIB, len(self._columns))
        self.progress = contents.saved_progress() if with_state else contents.progress
        self.size = contents.count()
        self._contents, self._with_expired = contents, with_expired

    def piece(self, start: int, max_bytes: int) -> Piece:
        rows, stop = self._contents.rows_from(
            start, max_bytes, self._columns, with_expired=self._with_expired
        )
        return Piece([column.take(rows) for column in self._columns], stop)


class PointInTimeScan(Scan):
    """A scan of the rows as they were when it was made, while writes go on.

    Its pieces are read in order, and a write first saves the rows that are yet to be read.
    Make it and read it while no write is being applied, and close it afterwards.
    """

    def __init__(
        self,
        contents: RowContents,
        reserve: Callable[[int], None],
        spec: Spec | None = None,
        *,
        with_state: bool,
        with_expired: bool = False,
    ) -> None:
        super().__init__(contents, spec, with_state=with_state)
        self._reserve = reserve
        self._failure: str | None = None
        self._read_until = 0
        self._saved, self._saved_rows = ColumnsBuilder(self.fields, Workspace()).finish(), 0
        self._where = Buffer.zeros(np.int64, (), self.count).array
        horizon, self.size = contents.progress.horizon if with_expired else contents.horizon, 0
        for start in range(0, self.count, _BLOCK):
            rows = contents.live_rows(start, min(start + _BLOCK, self.count), horizon)
            self._where[rows] = _IN_PLACE
            self.size += len(rows)
        contents.watchers.add(self._save)

    def close(self) -> None:
        self._contents.watchers.discard(self._save)

    def _save(self, rows: Indices) -> None:
        """Copies those of the rows that are yet to be read, just before a write changes them."""
        rows = rows[(rows >= self._read_until) & (rows < self.count)]
        rows = rows[self._where.take(rows) == _IN_PLACE]
        if not len(rows):
            return
        start, end = self._saved_rows, self._saved_rows + len(rows)
        try:
            for column, saved in zip(self._columns, self._saved, strict=True):
                array = column.take(rows)
                self._reserve(saved.growth(end, array))
                saved.grow(end, array)
                saved.put(np.arange(start, end), array)
        except (ResourceExhaustedError, UnavailableError, MemoryError) as error:
            # The write matters more than this scan.
            self._failure = str(error)
            self.close()
            return
        self._where[rows] = np.arange(start + 1, end + 1)
        self._saved_rows = end

    def piece(self, start: int, max_bytes: int) -> Piece:
        if self._failure is not None:
            raise ResourceExhaustedError(
                f"there is no memory to keep the rows that are written meanwhile: {self._failure}",
                Reason.MEMORY_LIMIT,
            )
        stop = self._stop(start, max_bytes)
        rows = self._where[start:stop].nonzero()[0] + start
        copies = np.maximum(self._where.take(rows) - 1, -1)
        count = min(
            rows_within(max_bytes, self._columns, np.where(copies < 0, rows, -1)),
            rows_within(max_bytes, self._saved, copies),
        )
        if count < len(rows):
            stop, rows, copies = int(rows[count]), rows[:count], copies[:count]
        self._read_until = start
        return Piece(take_either(self._columns, rows, self._saved, copies), stop)
