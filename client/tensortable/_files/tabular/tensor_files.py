"""The columns of a structured .npy file, or of a safetensors file that `save` wrote."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tensortable._arrays.inputs import to_natural
from tensortable._files import checksums
from tensortable._files.arrow_arrays import ArrowArray, to_arrow
from tensortable._files.layout import METADATA_KEY, Layout
from tensortable._files.numpy_files import _header
from tensortable._files.safetensors import tensors
from tensortable._files.source import Source
from tensortable._files.tabular.frame import Choice, Content, Frame, rows_per_batch
from tensortable._files.tensors import read_by_rows
from tensortable_core.dtypes import parse_dtype
from tensortable_core.errors import InvalidArgumentError, quoted
from tensortable_core.strings import Strings


class StructuredFrame(Frame):
    states_its_dtypes = True

    def __init__(self, source: Source) -> None:
        self.origin, self._source = source, source
        with source.open() as file:
            self._shape, _, self._dtype = _header(source, file, source.size)
        if self._dtype.hasobject or len(self._shape) != 1:
            raise source.error("a table needs a structured array of one dimension, with no objects")
        self.names = list(self._dtype.names or ())

    def contents(self, choices: Sequence[Choice]) -> list[Content]:
        return list(map(self._content, choices))

    def _content(self, choice: Choice) -> Content:
        dtype = self._dtype[choice.index]
        try:
            return Content(parse_dtype(dtype.base, "its dtype"), dtype.shape)
        except InvalidArgumentError:
            problem = f"{choice} is {quoted(str(dtype))}, which a table cannot hold"
            raise self.error(problem) from None

    def batches(self, choices: Sequence[Choice]) -> Iterator[list[ArrowArray]]:
        pairs = list(zip(choices, self.contents(choices), strict=True))
        with self._source.open() as file:
            _header(self._source, file, None)
            for rows in read_by_rows(self._source, file, self._dtype, self._shape):
                assert not isinstance(rows, Strings)
                yield [
                    to_arrow(to_natural(rows[self.names[choice.index]], str(choice)), content.dtype)
                    for choice, content in pairs
                ]


class SafetensorsFrame(Frame):
    states_its_dtypes = True
    layout: Layout

    def __init__(self, source: Source) -> None:
        self.origin, self._source = source, source
        checksums.verify(source)
        stored, metadata = tensors(source)
        self.layout = Layout.from_note(metadata[METADATA_KEY], source)
        self.names = [column.name for column in self.layout.columns]
        self._first_bytes = {name: each.first_byte for name, each in stored.items()}
        self._rows = next((each.shape[0] for each in stored.values() if each.shape), 0)
        described = {c.name: (c.dtype, (self._rows, *c.shape)) for c in self.layout.columns}
        if described != {name: (each.dtype, each.shape) for name, each in stored.items()}:
            raise source.error("its tensors are not those that its TensorTable metadata lists")

    def contents(self, choices: Sequence[Choice]) -> list[Content]:
        columns = [self.layout.columns[choice.index] for choice in choices]
        return [Content(column.dtype, column.shape) for column in columns]

    def batches(self, choices: Sequence[Choice]) -> Iterator[list[ArrowArray]]:
        columns = [self.layout.columns[choice.index] for choice in choices]
        step = rows_per_batch(sum(column.row_bytes for column in columns), 1, len(columns))
        with self._source.open(seekable=True) as file:
            for start in range(0, self._rows, step):
                count, arrays = min(step, self._rows - start), []
                for column in columns:
                    file.seek(self._first_bytes[column.name] + start * column.row_bytes)
                    data = np.frombuffer(file.read(count * column.row_bytes), column.dtype.numpy)
                    if data.size != count * column.width:
                        raise self.error("it is cut short")
                    arrays.append(to_arrow(data.reshape(count, *column.shape), column.dtype))
                yield arrays
