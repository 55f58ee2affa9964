"""Reads a checkpoint from safetensors with numpy alone, so that training needs no pyarrow."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensortable._files.layout import Layout
from tensortable._files.origin import Origin
from tensortable._files.rows import Rows
from tensortable._files.tensors import Tensor
from tensortable_core.arrays import Array
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.fields import unused_name
from tensortable_core.limits import MIB
from tensortable_core.spec import Kind
from tensortable_core.strings import Strings


def text_name(column: str, layout: Layout) -> str:
    """The tensor with a column's strings, end to end. The column's own tensor has their lengths."""
    return unused_name(f"{column}.text", {each.name for each in layout.columns})


def columns_of(origin: Origin, tensors: dict[str, Tensor], layout: Layout) -> dict[str, Tensor]:
    """A saved resource's tensors, with one for each of its columns, in order."""
    found = dict(tensors)
    for column in filter(lambda each: each.dtype.is_string, layout.columns):
        name, text = column.name, text_name(column.name, layout)
        if {name, text} <= found.keys():
            found[name] = _strings(origin, name, column.dtype, found[name], found.pop(text))
    listed = {each.name: (each.dtype, each.shape) for each in layout.columns}
    is_even = len({each.shape[:1] for each in found.values()} - {()}) == 1
    if not is_even or listed != {name: (it.dtype, it.shape[1:]) for name, it in found.items()}:
        raise origin.error("its tensors are not those that its TensorTable metadata lists")
    return {name: found[name] for name in listed}


def _strings(origin: Origin, name: str, dtype: DType, lengths: Tensor, text: Tensor) -> Tensor:
    damaged = origin.error(f"the lengths in its tensor {quoted(name)} do not add up to their text")
    if (lengths.dtype, text.dtype, len(text.shape)) != (DType.INT64, DType.UINT8, 1):
        raise damaged

    def parts(step: int) -> Iterator[Array]:
        pieces, left = text.parts(MIB), text.shape[0]
        data = np.zeros(0, np.uint8)
        for part in map(np.asarray, lengths.parts(step)):
            if part.min(initial=0) < 0 or part.sum(dtype=float) > left:
                raise damaged
            needed, held = int(part.sum()), [data]
            for _ in range(len(data), needed, MIB):
                held.append(np.asarray(next(pieces)))
            data, left = np.concatenate(held), left - needed
            yield Strings.from_lengths(dtype, data[:needed], part.reshape(-1)).reshape(part.shape)
            data = data[needed:]
        if left:
            raise damaged

    typical = text.shape[0] // max(int(np.prod(lengths.shape)), 1)
    return replace(lengths, dtype=dtype, item_bytes=8 + typical, parts=parts)


def read_checkpoint(columns: dict[str, Tensor], layout: Layout) -> Rows:
    """Reads all of a checkpoint whose key is one column."""
    spec = layout.spec
    step = max(2 * MIB // max(sum(each.row_bytes for each in columns.values()), 1), 1)

    def parts() -> Iterator[list[Array]]:
        return map(list, zip(*(each.parts(step) for each in columns.values()), strict=True))

    return Rows(
        spec,
        parts,
        may_be_empty=spec.mutable or spec.kind is Kind.EMBEDDING,
        progress=layout.progress if spec.mutable else None,
        layout=layout,
    )
