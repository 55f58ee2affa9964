"""A find or a lookup in two halves, between which its rows travel quantised."""

from __future__ import annotations

from typing import Any

from tensortable_core.arrays import Array, Indices, Shape
from tensortable_core.kernels.reads import Find, KeyCursor, KeyRead, Lookup, Piece, clip_norms


class QuantizedRead(KeyRead):
    """The first half gives the stored rows and, of a table, a mask. finish() is the second."""

    def __init__(self, whole: Find | Lookup) -> None:
        super().__init__(whole.spec, (0,))
        self.whole = whole
        self.fields = whole.spec.stored_fields[-1:]
        self.row_bytes, self.key_cost = self.fields[0].row_bytes, whole.key_cost
        self.has_mask, self.requires_keys = isinstance(whole, Find), whole.requires_keys
        self.needs_positions = whole.needs_positions

    def check(self, keys: Array, size: int) -> None:
        self.whole.check(keys, size)

    def gather(self, cursor: KeyCursor, rows: Indices, span: slice) -> Piece:
        arrays: list[Array] = [cursor.contents.values[0].take(rows)]
        if not self.has_mask:
            return Piece(arrays, span.stop, len(rows))
        found = rows >= 0
        if len(missing := (~found).nonzero()[0]):
            self.fill(arrays, missing, cursor.keys, cursor.shape, span)
        return Piece([*arrays, found], span.stop, len(rows) - len(missing), len(missing))

    def fill(
        self, arrays: list[Any], missing: Indices, flat_keys: Array, shape: Shape, span: slice
    ) -> None:
        """As Find.fill, but the missing keys get zeros."""
        if self.requires_keys and isinstance(self.whole, Find):
            self.whole.fill(arrays, missing, flat_keys, shape, span)
        arrays[0][missing] = 0

    def finish(self, arrays: list[Any], flat_keys: Array, shape: Shape, span: slice) -> list[Any]:
        """Turns the first half's arrays for the keys in the span into those of the whole read."""
        whole, values = self.whole, [self.spec.dequantized(arrays[0])]
        if isinstance(whole, Lookup):
            if whole.max_norm is not None:
                clip_norms(values[0], whole.max_norm)
            return values
        if len(missing := (~arrays[1]).nonzero()[0]):
            whole.fill(values, missing, flat_keys, shape, span)
        return [*values, arrays[1].copy()] if whole.has_mask else values
