"""What a column of an Arrow type becomes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensortable._files.arrow_arrays import ArrowArray, ArrowType, arrow_type, is_text
from tensortable._files.layout import METADATA_KEY, Layout
from tensortable._files.tabular.frame import Choice, Content, Frame
from tensortable_core.arrays import Shape
from tensortable_core.dtypes import DType, dtype_from_numpy
from tensortable_core.errors import quoted

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


class TypedFrame(Frame):
    """A frame whose columns have Arrow types."""

    @abstractmethod
    def type_of(self, choice: Choice) -> ArrowType: ...

    def take_layout(self, metadata: dict[bytes, bytes] | None) -> None:
        if note := (metadata or {}).get(METADATA_KEY.encode()):
            layout = Layout.from_note(note, self.origin)
            # Arrow keeps the note when someone adds or drops a column.
            if [column.name for column in layout.columns] == self.names:
                self.layout, self.states_its_dtypes = layout, True

    def contents(self, choices: Sequence[Choice]) -> list[Content]:
        return [self._content(choice) for choice in choices]

    def _content(self, choice: Choice) -> Content:
        kind = self.type_of(choice)
        if self.layout:
            saved = self.layout.columns[choice.index]
            if kind == arrow_type(saved.dtype, saved.shape):
                return Content(saved.dtype, saved.shape)
        sizes: list[int | None] = []
        while True:
            if isinstance(kind, pa.FixedShapeTensorType):
                if kind.permutation and kind.permutation != sorted(kind.permutation):
                    raise self.error(f"{choice} holds tensors whose axes are permuted")
                sizes, kind = [*sizes, *kind.shape], kind.value_type
            elif is_list(kind):
                sizes.append(getattr(kind, "list_size", None))
                kind = kind.value_type
            elif pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
                kind = kind.value_type
            elif _is_plain_extension(kind):
                kind = kind.storage_type
            else:
                return Content(self._dtype(choice, kind), self._shape(choice, sizes))

    def _shape(self, choice: Choice, sizes: list[int | None]) -> Shape:
        """Lists of no fixed size take that of the first."""
        for (batch,) in self.batches([choice]) if None in sizes else ():
            lists = unwrapped(batch)
            for depth in range(len(sizes)):
                if not is_list(lists.type) or lists.null_count == len(lists):
                    break
                if sizes[depth] is None:
                    sizes[depth] = len(lists.drop_null()[0])
                lists = unwrapped(lists.flatten())
            if None not in sizes:
                break
        if None in sizes:
            raise self.error(f"{choice} has no list to take a length from; {self._omit(choice)}")
        return tuple(size or 0 for size in sizes)

    def _dtype(self, choice: Choice, kind: ArrowType) -> DType:
        types, asked = pa.types, choice.dtype
        if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
            return dtype_from_numpy(np.dtype(kind.to_pandas_dtype())) or DType.FLOAT64
        if is_text(kind):
            return DType.STR
        if "binary" in str(kind) and not types.is_nested(kind):
            return DType.BYTES
        if types.is_null(kind):
            return asked or dtype_of_fill(choice.fill)
        as_text = f"{choice.dtype_option(self.origin, 'str')} for its text"
        if types.is_decimal(kind):
            if asked or kind.scale == 0:
                return (
                    DType.FLOAT64
                    if asked and asked.is_float and kind.scale
                    else asked or DType.INT64
                )
            rounded = f"{choice.dtype_option(self.origin, 'float64')} to round it, or "
            advice = rounded * (not choice.is_key) + as_text
            raise self.error(f"{choice} is {kind}, which no dtype holds exactly; give {advice}")
        if types.is_temporal(kind) and not types.is_interval(kind):
            if asked and (asked.is_integer or asked.is_string):
                return asked
            raise self.error(
                f"{choice} is {quoted(str(kind))}, and there is no dtype for times; give "
                f"{choice.dtype_option(self.origin, 'int64')} for {_counted(kind)}, or {as_text}"
            )
        raise self.error(
            f"{choice} is {quoted(str(kind))}, which a table cannot hold; {self._omit(choice)}"
        )

    def _omit(self, choice: Choice) -> str:
        if choice.is_key:
            return f"choose another with {self.origin.option('key_column')}"
        return f"leave it out with {self.origin.option('value_columns')}"


def dtype_of_fill(fill: Any) -> DType:
    """For a column that has only nulls."""
    if isinstance(fill, str | bytes):
        return DType.STR if isinstance(fill, str) else DType.BYTES
    return (np.isscalar(fill) and dtype_from_numpy(np.asarray(fill).dtype)) or DType.INT64


def _counted(kind: ArrowType) -> str:
    if pa.types.is_date(kind):
        return f"{'days' if kind.bit_width == 32 else 'milliseconds'} since 1970"
    since = " since 1970" if pa.types.is_timestamp(kind) else ""
    return _UNITS[kind.unit] + since


def is_list(kind: ArrowType) -> bool:
    types = pa.types
    is_view = types.is_list_view(kind) or types.is_large_list_view(kind)
    return bool(
        types.is_list(kind)
        or types.is_large_list(kind)
        or types.is_fixed_size_list(kind)
        or is_view
    )


def _is_plain_extension(kind: ArrowType) -> bool:
    """pandas's periods and intervals are not the numbers that store them."""
    return isinstance(kind, pa.BaseExtensionType) and not kind.extension_name.startswith("pandas.")


def unwrapped(array: ArrowArray) -> ArrowArray:
    """The same values, with no dictionary, run lengths or extension around them."""
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        elements, sizes = array.storage, kind.shape
        if len(sizes) < 2:
            return elements
        nested = elements.values[elements.offset * elements.type.list_size :]
        nested = nested[: len(array) * elements.type.list_size]
        for size in sizes[:0:-1]:
            nested = pa.FixedSizeListArray.from_arrays(nested, size)
        return pa.FixedSizeListArray.from_arrays(nested, sizes[0], mask=array.is_null())
    if isinstance(kind, pa.BaseExtensionType):
        return unwrapped(array.storage)
    if pa.types.is_dictionary(kind):
        return unwrapped(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        return unwrapped(pc.run_end_decode(array))
    if kind in (pa.string_view(), pa.binary_view()):
        return array.cast(pa.large_string() if is_text(kind) else pa.large_binary())
    return array
