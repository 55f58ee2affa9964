"""Decides what a column of an Arrow type becomes."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensortable._files.arrow_arrays import ArrowArray, ArrowType, arrow_type, is_text
from tensortable._files.tabular.frame import Choice, Content, Frame
from tensortable_core.dtypes import DType, dtype_from_numpy
from tensortable_core.errors import quoted

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_ANY_LENGTH = -1


class TypedFrame(Frame):
    """A frame whose columns have Arrow types."""

    @abstractmethod
    def type_of(self, choice: Choice) -> ArrowType: ...

    def find_contents(self, choices: list[Choice]) -> list[Content]:
        contents = list(map(self._content, choices))
        # Lists of no fixed size take that of the first.
        unsized = [n for n, content in enumerate(contents) if _ANY_LENGTH in content.shape]
        for arrays in self.batches([choices[n] for n in unsized]) if unsized else ():
            for n, array in zip(unsized, arrays, strict=True):
                contents[n] = _with_lengths(contents[n], array)
            if not any(_ANY_LENGTH in contents[n].shape for n in unsized):
                break
        for choice, content in zip(choices, contents, strict=True):
            if _ANY_LENGTH in content.shape:
                raise self.error(
                    f"{choice} has no list to take a length from; {self._omit(choice)}"
                )
        return contents

    def _content(self, choice: Choice) -> Content:
        kind, sizes, is_uuid = self.type_of(choice), list[int](), False
        if self.layout:
            saved = self.layout.columns[choice.index]
            if kind == arrow_type(saved.dtype, saved.shape):
                return Content(saved.dtype, saved.shape)
        while True:
            if isinstance(kind, pa.FixedShapeTensorType):
                if kind.permutation and kind.permutation != sorted(kind.permutation):
                    raise self.error(f"{choice} holds tensors whose axes are permuted")
                sizes, kind = [*sizes, *kind.shape], kind.value_type
            elif is_list(kind):
                sizes, kind = [*sizes, getattr(kind, "list_size", _ANY_LENGTH)], kind.value_type
            elif pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
                kind = kind.value_type
            elif is_spark_vector(kind):
                kind = kind.field("values").type
            # pandas's periods and intervals are not the numbers that store them.
            elif isinstance(kind, pa.BaseExtensionType) and "pandas." not in kind.extension_name:
                is_uuid, kind = kind.extension_name == "arrow.uuid", kind.storage_type
            else:
                dtype = DType.STR if is_uuid else self._dtype(choice, kind)
                return Content(dtype, tuple(sizes), is_uuid=is_uuid)

    def _dtype(self, choice: Choice, kind: ArrowType) -> DType:
        types, asked = pa.types, choice.dtype
        if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
            return dtype_from_numpy(np.dtype(kind.to_pandas_dtype())) or DType.FLOAT64
        if is_text(kind):
            return DType.STR
        if "binary" in str(kind) and not types.is_nested(kind):
            return DType.BYTES
        if types.is_null(kind):
            return choice.null_dtype
        as_text = f"{choice.dtype_option(self.origin, 'str')} for its text"
        if types.is_decimal(kind):
            if asked or kind.scale == 0:
                is_rounded = asked and asked.is_float and kind.scale
                return DType.FLOAT64 if is_rounded else asked or DType.INT64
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


def _with_lengths(content: Content, array: ArrowArray) -> Content:
    """Fills in the lengths of a shape that this batch shows."""
    shape, lists = list(content.shape), unwrapped(array)
    for depth in range(len(shape)):
        if not is_list(lists.type) or lists.null_count == len(lists):
            break
        if shape[depth] == _ANY_LENGTH:
            shape[depth] = len(lists.drop_null()[0])
        lists = unwrapped(lists.flatten())
    return replace(content, shape=tuple(shape))


def _counted(kind: ArrowType) -> str:
    """Names the unit that a type of time counts."""
    if pa.types.is_date(kind):
        return f"{'days' if kind.bit_width == 32 else 'milliseconds'} since 1970"
    since = " since 1970" if pa.types.is_timestamp(kind) else ""
    return _UNITS[kind.unit] + since


def is_list(kind: ArrowType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    is_any_list = isinstance(kind, lists | pa.ListViewType | pa.LargeListViewType)
    return is_any_list and not pa.types.is_map(kind)


def is_spark_vector(kind: ArrowType) -> bool:
    """Says whether this is the struct in which Spark ML stores a vector."""
    names = [field.name for field in kind] if pa.types.is_struct(kind) else None
    return names == ["type", "size", "indices", "values"]


def unwrapped(array: ArrowArray) -> ArrowArray:
    """Returns the same values, with no dictionary, run lengths or extension around them."""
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
    if is_spark_vector(kind):
        return pc.struct_field(array, "values")
    if pa.types.is_dictionary(kind):
        return unwrapped(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        return unwrapped(pc.run_end_decode(array))
    if kind in (pa.string_view(), pa.binary_view()):
        return array.cast(pa.large_string() if is_text(kind) else pa.large_binary())
    return array
