"""An embedding's contents: one column, addressed by row number."""

from __future__ import annotations

import numpy as np

from tensortable_core.arrays import Array, Indices, Numbers, Shape, dtype_of, show_position
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.fields import Field
from tensortable_core.kernels.changes import Change, Edit, Steps
from tensortable_core.kernels.columns import Column, columns_nbytes
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.overlay import Overlay
from tensortable_core.kernels.recency import NO_ROWS
from tensortable_core.kernels.rows import Places, RowContents, step_spans
from tensortable_core.settings import NO_SETTINGS, Progress, Settings
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings

_SEED = np.uint64(0)


class MatrixContents(RowContents):
    """An embedding's rows, which are fixed in number."""

    def __init__(self, spec: Spec, column: Column, rows: int) -> None:
        super().__init__()
        self.spec = spec
        self.columns = self.values = [column]
        self.size = self.end = rows

    @property
    def nbytes(self) -> int:
        return columns_nbytes(self.stored_columns)

    def locate(self, keys: Array) -> Indices:
        assert not isinstance(keys, Strings)
        rows = keys.astype(np.int64, copy=False)
        return self.overlay.locate(rows, rows) if self.overlay else rows

    def live_rows(self, start: int, stop: int, horizon: int) -> Indices:
        return np.arange(start, stop)

    def places(self, keys: Array) -> Places:
        rows = self.locate(keys)
        batch = KeyBatch(rows, _SEED)
        return Places.of(rows, batch.tags, rows, batch.last_occurrences())

    def plan_at(
        self, places: Places, arrays: list[Array], progress: Progress, removed: Indices = NO_ROWS
    ) -> tuple[Change, Edit]:
        column, values = self.columns[0], arrays[0]

        def steps() -> Steps:
            self.progress = progress
            for span in step_spans(arrays):
                self._before_changing(rows := places.rows[span])
                for each, array in zip(self.stored_columns, arrays, strict=True):
                    each.put(rows, array[span], self.end)
                yield

        def overlaid_steps() -> Steps:
            overlay = Overlay(self.columns, arrays, places.keys, places.tags, _SEED)
            return self._behind(overlay, steps())

        new_progress = None if progress == self.progress else progress
        return Change(places.keys, [values], arrays[1:], new_progress), Edit(
            steps,
            column.growth(self.size, values),
            grow=lambda: column.grow(self.size, values),
            overlaid_steps=overlaid_steps,
        )


def checked_integers(array: Array, what: str) -> Numbers:
    if isinstance(array, Strings) or array.dtype.kind not in "iu":
        raise InvalidArgumentError(
            f"{what} must be integers; got {dtype_of(array)}", Reason.BAD_DTYPE
        )
    return array


def checked_ids(array: Array, size: int, padding_id: int | None = None) -> Numbers:
    """Raises unless each id is one of `size` rows or the padding, and returns the ids."""
    ids = checked_integers(array, "ids")
    # As unsigned, a negative id is past the end too.
    unsigned = ids.view(np.uint64) if ids.itemsize == 8 else ids.astype(np.uint64)
    if not ids.size:
        return ids
    # argmax() starts faster than max(), but it copies an array that is not aligned.
    if (unsigned.item(unsigned.argmax()) if ids.size <= 4096 else int(unsigned.max())) < size:
        return ids
    outside = unsigned >= np.uint64(size)
    if padding_id is not None:
        outside &= ids != padding_id
    if outside.any():
        position = int(outside.argmax())
        raise InvalidArgumentError(
            f"the id {ids.flat[position]} at {show_position(ids.shape, position)} is out of range: "
            f"there are {size:,} rows",
            Reason.ID_OUT_OF_RANGE,
        )
    return ids


def checked_update(spec: Spec, size: int, ids: Array, rows: Array) -> Change:
    """Checks the ids and rows of an update, and gives its change."""
    flat_ids = checked_ids(ids, size).reshape(-1).astype(np.int64, copy=False)
    return Change(flat_ids, [spec.fields[0].checked_rows(rows, ids.shape, "rows")])


def matrix_spec(
    dtype: DType, shape: Shape, *, mutable: bool, settings: Settings = NO_SETTINGS
) -> Spec:
    if len(shape) < 2:
        raise InvalidArgumentError(
            f"a matrix must have two or more dimensions; got the shape {shape}", Reason.BAD_SHAPE
        )
    return Spec(
        Kind.EMBEDDING, fields=(Field("", dtype, shape[1:]),), mutable=mutable, settings=settings
    )
