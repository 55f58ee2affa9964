"""A walk over all the rows of a table or a matrix."""

from __future__ import annotations

from tensortable_core.arrays import run_bytes
from tensortable_core.kernels.columns import typical_row_bytes
from tensortable_core.kernels.reads import Cursor, Piece
from tensortable_core.kernels.rows import RowContents
from tensortable_core.limits import MIB


class Scan(Cursor):
    """Gives any keys, the values, and any state that is wanted. It counts row numbers."""

    def __init__(self, contents: RowContents, *, with_state: bool = False) -> None:
        self._columns = contents.stored_columns if with_state else contents.columns
        self.shape, self.count = (contents.end,), contents.end
        self.row_bytes = self.row_cost = typical_row_bytes(self._columns, contents.size)
        self.fields = [column.field for column in self._columns]
        # A good size for a piece.
        self.piece_bytes = run_bytes(MIB, len(self._columns))
        self.progress, self.size = contents.progress, contents.count()
        self._contents = contents

    def piece(self, start: int, max_bytes: int) -> Piece:
        rows, stop = self._contents.rows_from(start, max_bytes, self._columns)
        return Piece([column.take(rows) for column in self._columns], stop)
