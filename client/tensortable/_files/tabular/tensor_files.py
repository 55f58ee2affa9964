"""Reads the columns of a structured .npy file, or the arrays of an .npz or safetensors file."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from tensortable._arrays.arrow_arrays import ArrowArray, to_arrow
from tensortable._arrays.inputs import to_natural
from tensortable._files.layout import Layout
from tensortable._files.source import Source
from tensortable._files.tabular.frame import Choice, Content, Frame, rows_per_batch
from tensortable._files.tensors import Tensor, is_structured, read_header, table_dtype


class TensorFrame(Frame):
    """Arrays of one length, or the fields of a file's one structured array, each a column."""

    states_its_dtypes = True

    def __init__(self, source: Source, tensors: dict[str, Tensor], layout: Layout | None) -> None:
        self.layout, self._records = layout, tensors[""] if is_structured(tensors) else None
        if self._records:
            with source.open() as file:
                shape, _, fields = read_header(source, file)
            if len(shape) != 1:
                raise source.error("a table needs a structured array of one dimension")
            tensors = {name: _field(self._records, fields[name]) for name in fields.names or ()}
        super().__init__(source, list(tensors))
        self._tensors = list(tensors.values())

    def find_contents(self, choices: list[Choice]) -> list[Content]:
        contents, rows = [], self._tensors[choices[0].index].shape[:1]
        for choice in choices:
            dtype, shape = self._tensors[choice.index].dtype, self._tensors[choice.index].shape
            if isinstance(dtype, str) or not shape or shape[:1] != rows:
                problem = f"{choice} is {shape} of {dtype}, and not one value for each key"
                raise self.error(f"{problem}; choose with {self.origin.option('value_columns')}")
            contents.append(Content(dtype, shape[1:]))
        return contents

    def read_part(self, path: str, choices: list[Choice]) -> Iterator[list[ArrowArray]]:
        tensors = [self._records] if self._records else [self._tensors[c.index] for c in choices]
        step = rows_per_batch(sum(each.row_bytes for each in tensors), 1, len(choices))
        for parts in zip(*(each.parts(step) for each in tensors), strict=True):
            fields = (to_natural(cast(Any, parts[0])[self.names[c.index]], str(c)) for c in choices)
            yield list(map(to_arrow, fields if self._records else parts))


def _field(records: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """Describes one field of a structured array."""
    shape = (*records.shape, *dtype.shape)
    return replace(records, dtype=table_dtype(dtype.base, dtype.shape), shape=shape)
