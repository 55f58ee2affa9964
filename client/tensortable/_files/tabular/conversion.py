"""Converts a column's batches to arrays of one dtype and shape, or names the row at fault."""

import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensortable._arrays import arrow_arrays
from tensortable._arrays.arrow_arrays import ArrowArray, is_list, is_text, unwrapped
from tensortable._arrays.casts import cast_numbers
from tensortable._arrays.inputs import to_array
from tensortable._arrays.sources import arrow_strings
from tensortable._files.tabular.frame import Choice, Content, Frame
from tensortable._files.tabular.spellings import parse_numbers, split_lists
from tensortable_core.arrays import Array, Numbers, zeros
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, quoted

# Arrow raises these for a value that it cannot convert. Its lack of memory is not among them.
_MISFITS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError, InvalidArgumentError)


class _Unfit(Exception):
    """Says what is wrong with a batch's first row, which is right once it is the only row."""


@dataclass(frozen=True)
class Converter:
    """Converts one column from what it holds to `dtype`."""

    frame: Frame
    choice: Choice
    content: Content
    dtype: DType

    def convert(self, array: ArrowArray, first_row: int) -> Array:
        """Halves a batch that fails until one row is left, so that no check need track rows."""
        try:
            return self._convert(array)
        except _Unfit as unfit:
            if len(array) == 1:
                raise self.frame.error(f"{self.choice} {unfit}", first_row) from None
        half = len(array) // 2
        self.convert(array[:half], first_row)
        self.convert(array[half:], first_row + half)
        raise AssertionError("a batch failed though none of its rows does")

    def _convert(self, array: ArrowArray) -> Array:
        shape = (len(array), *self.content.shape)
        is_spark = arrow_arrays.is_spark_vector(array.type)
        if is_spark and 0 in pc.struct_field(array, "type").to_pylist():
            raise _Unfit("has a sparse vector; make it dense with Spark's vector_to_array")
        array = unwrapped(array)
        if self.content.shape and self.frame.has_cells and is_text(array.type):
            array = split_lists(array)
        for size in self.content.shape:
            array = unwrapped(self._elements(array, size))
        if is_list(array.type) and array.null_count < len(array):
            raise _Unfit("has a list, where earlier rows have single values")
        if not math.prod(shape):
            return zeros(self.dtype, shape)
        try:
            flat = self._as_strings(array) if self.dtype.is_string else self._as_numbers(array)
        except _MISFITS:
            raise self._misfit(array) from None
        return flat.reshape(shape)

    def _elements(self, lists: ArrowArray, size: int) -> ArrowArray:
        """Returns `size` elements for each list. Those of a null list are null."""
        if lists.null_count == len(lists):
            return pa.nulls(len(lists) * size)
        if not is_list(lists.type):
            raise _Unfit(f"has a single value, where earlier rows have lists of {size}")
        lengths = pc.min_max(pc.list_value_length(lists)).as_py()
        if lengths["min"] != size or lengths["max"] != size:
            raise _Unfit(
                f"has a list of {lengths['max']}, where earlier rows have lists of {size}; "
                f"pad them, or leave it out with {self.frame.origin.option('value_columns')}"
            )
        elements = lists.flatten()
        if not lists.null_count:
            return elements
        is_present = lists.is_valid().to_numpy(zero_copy_only=False).repeat(size)
        return unwrapped(elements).take(pa.array(is_present.cumsum() - 1, mask=~is_present))

    def _as_strings(self, array: ArrowArray) -> Array:
        if pa.types.is_floating(array.type):
            raise _Unfit(f"holds floats, which have no one spelling as {self.dtype}")
        if self.content.is_uuid and self.dtype is DType.STR:
            texts = [each and str(uuid.UUID(bytes=each)) for each in array.to_pylist()]
            array = pa.array(texts, pa.large_string())
        if not (is_text(array.type) or "binary" in str(array.type)):
            array = array.cast(pa.large_string())
        array = array.cast(arrow_arrays.arrow_type(self.dtype))
        if self.frame.has_cells and isinstance(self.choice.fill, str | bytes):
            array = pc.if_else(pc.equal(pc.binary_length(array), 0), None, array)
        if array.null_count:
            array = array.fill_null(arrow_arrays.flat_arrow(self._fill)[0])
        strings = arrow_strings(array)
        if self.dtype is DType.STR and strings.first_invalid_utf8() is not None:
            option = self.choice.dtype_option(self.frame.origin, "bytes")
            raise _Unfit(f"has {quoted(strings.element(0))}, which is not UTF-8; give {option}")
        return strings

    def _as_numbers(self, array: ArrowArray) -> Numbers:
        if pa.types.is_temporal(array.type):
            array = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32())
        elif not (pa.types.is_primitive(array.type) or pa.types.is_null(array.type)):
            written_as = self.dtype if self.content.dtype.is_string else self.content.dtype
            mark, has_nulls = self.content.decimal_mark, not self.choice.is_key
            array = parse_numbers(array, written_as, decimal_mark=mark, has_nulls=has_nulls)
        if not array.null_count:
            return self._cast(array)
        numbers: Numbers = np.full(len(array), self._fill, self.dtype.numpy)
        if array.null_count < len(array):
            numbers[array.is_valid().to_numpy(zero_copy_only=False)] = self._cast(array.drop_null())
        return numbers

    def _cast(self, array: ArrowArray) -> Numbers:
        numbers = arrow_arrays.numbers_of(array)
        if numbers.dtype == self.dtype.numpy:
            return numbers
        if numbers.dtype.kind == "f" and not self.dtype.is_float:
            # Past this, it may be an integer that was rounded on its way into the file.
            exact = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
            if not ((np.abs(numbers) < exact) & (numbers == np.trunc(numbers))).all():
                raise self._misfit(array)
            numbers = numbers.astype(np.int64)
        return cast_numbers(numbers, self.dtype, "values")

    def _misfit(self, array: ArrowArray) -> _Unfit:
        values = array[:8].cast(pa.string()) if pa.types.is_temporal(array.type) else array[:8]
        try:
            shown = values.to_pylist()
        except UnicodeError:
            shown = values.cast(pa.large_binary()).to_pylist()
        what = quoted(shown[0]) if len(array) == 1 else f"an element of {quoted(shown)}"
        option = self.frame.origin.option("key_dtype" if self.choice.is_key else "value_dtype")
        return _Unfit(f"has {what}, which {self.dtype} cannot hold; correct it, or change {option}")

    @cached_property
    def _fill(self) -> Array:
        """The value that a null becomes."""
        choice, origin, fill = self.choice, self.frame.origin, self.choice.fill
        what = "is empty or null" if self.frame.has_cells else "has a null"
        if choice.is_key:
            raise _Unfit(f"{what}, and every row needs a key")
        example = choice.option(origin, "fill_null", "" if self.dtype.is_string else 0)
        if fill is None:
            raise _Unfit(f"{what}; say what that becomes, such as with {example}")
        try:
            if isinstance(fill, str) and not self.dtype.is_string:
                fill = parse_numbers(pa.array([fill]), self.dtype, has_nulls=False)[0].as_py()
            if isinstance(fill, float) and self.dtype.is_integer and fill.is_integer():
                fill = int(fill)
            if not (array := to_array(fill, self.dtype, "fill_null")).ndim:
                return array
        except _MISFITS:
            pass
        raise _Unfit(
            f"{what}, and {quoted(choice.fill)} is not one {self.dtype} to fill it with; "
            f"give this column its own, such as with {example}"
        )


def converted(converters: Sequence[Converter]) -> Iterator[list[Array]]:
    """Yields the batches of some columns of one frame."""
    row = 0
    for arrays in converters[0].frame.batches([each.choice for each in converters]):
        yield [each.convert(array, row) for each, array in zip(converters, arrays, strict=True)]
        row += len(arrays[0])
