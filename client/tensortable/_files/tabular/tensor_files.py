"""Reads the columns of a structured .npy file, or the arrays of an .npz or safetensors file."""

from collections.abc import Iterator

from tensortable._arrays.inputs import to_natural
from tensortable._files.arrow_arrays import ArrowArray, to_arrow
from tensortable._files.layout import Layout
from tensortable._files.source import Source
from tensortable._files.tabular.frame import Choice, Content, Frame, rows_per_batch
from tensortable._files.tensors import Tensor, read_by_rows, read_header, table_dtype
from tensortable_core.arrays import Shape, dtype_of
from tensortable_core.dtypes import DType
from tensortable_core.strings import Strings


def _content(frame: Frame, choice: Choice, dtype: DType | str, shape: Shape) -> Content:
    if isinstance(dtype, str):
        raise frame.error(f"{choice} has {dtype}, and a table cannot hold that")
    return Content(dtype, shape)


class StructuredFrame(Frame):
    """The fields of a structured array."""

    states_its_dtypes = True

    def __init__(self, source: Source) -> None:
        with source.open() as file:
            self._shape, _, self._dtype = read_header(source, file)
        if self._dtype.hasobject or len(self._shape) != 1:
            raise source.error("a table needs a structured array of one dimension, with no objects")
        super().__init__(source, list(self._dtype.names or ()))
        self._source = source

    def find_contents(self, choices: list[Choice]) -> list[Content]:
        fields = ((choice, self._dtype[choice.index]) for choice in choices)
        return [_content(self, c, table_dtype(f.base, f.shape), f.shape) for c, f in fields]

    def read_part(self, path: str, choices: list[Choice]) -> Iterator[list[ArrowArray]]:
        step = rows_per_batch(self._dtype.itemsize, 1, len(choices))
        with self._source.open() as file:
            read_header(self._source, file)
            for rows in read_by_rows(self._source, file, self._dtype, self._shape, step):
                assert not isinstance(rows, Strings)
                arrays = (to_natural(rows[self.names[each.index]], str(each)) for each in choices)
                yield [to_arrow(array, dtype_of(array)) for array in arrays]


class TensorFrame(Frame):
    """Arrays of one length, each a column."""

    states_its_dtypes = True

    def __init__(self, source: Source, tensors: dict[str, Tensor], layout: Layout | None) -> None:
        self.layout = layout
        if layout:
            listed = {each.name: (each.dtype, each.shape) for each in layout.columns}
            if listed != {name: (each.dtype, each.shape[1:]) for name, each in tensors.items()}:
                raise source.error("its tensors are not those that its TensorTable metadata lists")
            tensors = {name: tensors[name] for name in listed}
        super().__init__(source, list(tensors))
        self._tensors = list(tensors.values())

    def find_contents(self, choices: list[Choice]) -> list[Content]:
        pairs = [(choice, self._tensors[choice.index]) for choice in choices]
        for choice, tensor in pairs:
            if not tensor.shape or tensor.shape[0] != pairs[0][1].shape[0]:
                raise self.error(
                    f"{choice} has the shape {tensor.shape}, and not one row for each key; "
                    f"choose the arrays with {self.origin.option('value_columns')}"
                )
        return [_content(self, choice, each.dtype, each.shape[1:]) for choice, each in pairs]

    def read_part(self, path: str, choices: list[Choice]) -> Iterator[list[ArrowArray]]:
        tensors = [self._tensors[choice.index] for choice in choices]
        step = rows_per_batch(sum(each.row_bytes for each in tensors), 1, len(tensors))
        for arrays in zip(*(each.parts(step) for each in tensors), strict=True):
            yield [to_arrow(array, dtype_of(array)) for array in arrays]
