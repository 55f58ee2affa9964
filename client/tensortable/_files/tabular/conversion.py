"""Converts a column's batches to the rows of a field, or names the row at fault."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensortable._arrays import arrow_arrays
from tensortable._arrays.arrow_arrays import ArrowArray, is_list, is_text, unwrapped
from tensortable._arrays.arrow_inputs import (
    ARROW_MISFITS,
    as_arrow,
    cast_column,
    from_arrow,
    uuids_as_text,
)
from tensortable._arrays.arrow_types import arrow_type_of, noted_type
from tensortable._arrays.inputs import to_array
from tensortable._arrays.sources import arrow_strings
from tensortable._arrays.typed_inputs import without_nulls
from tensortable._files.tabular.frame import Choice, Content, Frame
from tensortable._files.tabular.spellings import Spelling, matches, parse_numbers, split_lists
from tensortable_core.arrays import Array, Numbers, zeros
from tensortable_core.column_types import (
    ColumnType,
    Decimal,
    FixedList,
    List,
    Plain,
    Struct,
    Temporal,
    element_of,
    tensor_of,
    tensor_type,
)
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, quoted
from tensortable_core.fields import Field
from tensortable_core.packing import pack
from tensortable_core.typed_arrays import TypedArray

_MISFITS = (*ARROW_MISFITS, InvalidArgumentError)


class _Unfit(Exception):
    """Says what is wrong with a batch's first row, which is right once it is the only row."""


class _Null(_Unfit):
    """A null that has nothing to become."""


class _Uneven(_Unfit):
    """A list that lacks the length of the earlier ones."""


class NeedsWiderType(Exception):
    """A batch does not fit a type that was chosen from the rows before it."""


@dataclass(frozen=True)
class Converter:
    """Converts one column from what it holds to `dtype`, or to packed values of `type`."""

    frame: Frame
    choice: Choice
    content: Content
    dtype: DType
    type: ColumnType | None = None
    # Whether it may take another type for nulls, or for lists of other lengths.
    may_widen: bool = False

    @staticmethod
    def of(frame: Frame, choice: Choice, content: Content) -> "Converter":
        """The converter to what was asked for, or else to what the column holds."""
        if (target := choice.target) is None:
            return Converter(frame, choice, content, choice.dtype or content.dtype, content.type)
        element = element_of(target.value_type)
        dtype = element.dtype if isinstance(element, Plain) else content.dtype
        return Converter(
            frame,
            choice,
            replace(content, shape=tensor_of(target.value_type)[1]),
            dtype,
            target.type,
        )

    def field(self, name: str) -> Field:
        """The field that it fills."""
        if target := self.choice.target:
            return replace(target, name=name)
        field = (
            Field.packed(name, self.type)
            if self.type
            else Field(name, self.dtype, self.content.shape)
        )
        kind = self.content.arrow_type
        if (
            kind is not None
            and arrow_arrays.is_spark_vector(kind)
            and not isinstance(self.type, Struct)
        ):
            return field
        return field if kind is None else replace(field, arrow=noted_type(field.value_type, kind))

    def with_nulls(self) -> "Converter":
        """The converter that keeps nulls, unless they are to be filled or refused."""
        if (
            self.type
            or self.choice.target
            or self.choice.is_event_time
            or self.choice.fill is not None
        ):
            return self
        return replace(self, type=tensor_type(Plain(self.dtype), self.content.shape))

    def by_schema(self) -> "Converter":
        """The converter to a type that holds whatever the source's schema allows."""
        content = self.content
        if content.wider and not (content.type or self.choice.target):
            return replace(self, type=content.wider)
        return self.with_nulls() if content.is_nullable else self

    def fitted_to(self, array: ArrowArray) -> "Converter":
        """The narrowest converter, from this one on, that takes the batch, if any does."""
        try:
            self._convert(array)
        except _Unfit as unfit:
            if (wider := self._wider(unfit)) is not self:
                return wider.fitted_to(array)
        return self

    def _wider(self, unfit: _Unfit) -> "Converter":
        if not self.may_widen or self.choice.target:
            return self
        if isinstance(unfit, _Null):
            return self.with_nulls()
        wider = self.content.wider
        may_help = isinstance(unfit, _Uneven) or self.type or not self.choice.dtype
        return replace(self, type=wider) if wider and wider != self.type and may_help else self

    def convert(self, array: ArrowArray, first_row: int) -> Array:
        """Halves a batch that fails until one row is left, so that no check need track rows."""
        try:
            return self._convert(array)
        except _Unfit as unfit:
            if self._wider(unfit) is not self:
                raise NeedsWiderType from None
            if len(array) == 1:
                raise self.frame.error(f"{self.choice} {unfit}", first_row) from None
        half = len(array) // 2
        self.convert(array[:half], first_row)
        self.convert(array[half:], first_row + half)
        raise AssertionError("a batch failed though none of its rows does")

    def _convert(self, array: ArrowArray) -> Array:
        if not (self.type or self.content.type):
            return self._as_tensors(array)
        type_ = self.type or tensor_type(Plain(self.dtype), self.content.shape)
        is_tensor = isinstance(tensor_of(type_)[0], Plain)
        if is_tensor and self.choice.fill is not None and not self.content.type:
            return pack(TypedArray.of_rows(self._as_tensors(array)))
        if self.frame.has_cells and is_text(array.type) and not isinstance(type_, Plain):
            is_absent = matches(array, f"|{Spelling.NULL}")
            array = pc.if_else(is_absent, None, array)
            if isinstance(type_, FixedList | List):
                array = self._split(array)
        try:
            values = from_arrow(array, type_, None if self.content.type else self._as_elements)
        except InvalidArgumentError as error:
            raise _Unfit(f"has a value that does not fit: {error}") from None
        values = self._filled(values)
        if values.has_nulls and (self.choice.is_key or self.choice.is_event_time or not self.type):
            raise self._refusal_of_null()
        return pack(values) if self.type else without_nulls(values, str(self.choice))

    def _split(self, cells: ArrowArray) -> ArrowArray:
        lists = split_lists(cells)
        is_empty = matches(cells, r"\s*[\[{]\s*[\]}]\s*")
        lists = pc.if_else(is_empty, pa.scalar([], lists.type), lists)
        if lists.null_count > cells.null_count:
            raise _Unfit("has a cell that is not a list of numbers, such as [0.5, 1]")
        return lists

    def _filled(self, values: TypedArray) -> TypedArray:
        """Gives null times and decimals the value of `fill_null`, and makes null lists empty."""
        fill, type_ = self.choice.fill, values.type
        if fill is None or values.valid is None:
            return values
        if isinstance(type_, Temporal | Decimal):
            try:
                filler = from_arrow(as_arrow([fill], type_), type_)
            except InvalidArgumentError:
                raise self._bad_fill(type_) from None
            filled = np.where(values.valid, values.values, filler.values)
            return replace(
                values, valid=None if filler.valid is None else values.valid, values=filled
            )
        return replace(values, valid=None) if isinstance(type_, List) else values

    def _as_tensors(self, array: ArrowArray) -> Array:
        shape = (len(array), *self.content.shape)
        is_spark = arrow_arrays.is_spark_vector(array.type)
        if is_spark and 0 in pc.struct_field(array, "type").to_pylist():
            raise _Unfit("has a sparse vector; make it dense with Spark's vector_to_array")
        array = unwrapped(array)
        if self.content.shape and self.frame.has_cells and is_text(array.type):
            array = split_lists(array)
        for size in self.content.shape:
            if array.null_count and self.choice.fill is None:
                raise self._refusal_of_null()
            array = unwrapped(self._elements(array, size))
        if not math.prod(shape):
            return zeros(self.dtype, shape)
        flat: Array = self._as_elements(array).values
        return flat.reshape(shape)

    def _as_elements(self, array: ArrowArray) -> TypedArray:
        """Converts single values to the dtype. A null is filled, refused or, with a type, kept."""
        if is_list(array.type) and array.null_count < len(array):
            raise _Unfit("has a list, where earlier rows have single values")
        if self._is_untyped and array.null_count < len(array):
            option = self.frame.origin.option("value_dtype")
            raise _Unfit(f"has values, but had no type when the table was made; give {option} then")
        try:
            return self._as_strings(array) if self.dtype.is_string else self._as_numbers(array)
        except _MISFITS:
            raise self._misfit(array) from None

    @cached_property
    def _is_untyped(self) -> bool:
        """Whether its field came from Arrow's null type. It would store "007" as the integer 7."""
        if not ((target := self.choice.target) and target.arrow):
            return False
        kind = arrow_type_of(target)
        while is_list(kind):
            kind = kind.value_type
        is_filled = not target.type and self.choice.fill is not None
        return pa.types.is_null(kind) and not is_filled

    def _with_gaps(self, array: ArrowArray, values: Array) -> TypedArray:
        keeps_nulls = array.null_count and self.choice.fill is None
        valid = arrow_arrays.numbers_of(array.is_valid()) if keeps_nulls else None
        return TypedArray(Plain(self.dtype), len(array), valid, values)

    def _elements(self, lists: ArrowArray, size: int) -> ArrowArray:
        """Returns `size` elements for each list. Those of a null list are null."""
        if lists.null_count == len(lists):
            return pa.nulls(len(lists) * size)
        if not is_list(lists.type):
            raise _Unfit(f"has a single value, where earlier rows have lists of {size}")
        lengths = pc.min_max(pc.list_value_length(lists)).as_py()
        if lengths["min"] != size or lengths["max"] != size:
            if target := self.choice.target:
                raise _Uneven(
                    f"has a list of {lengths['max']}, which its field of {target.type_name} cannot "
                    f"hold; pad it{self._advice_to_widen}"
                )
            raise _Uneven(
                f"has a list of {lengths['max']}, where earlier rows have lists of {size}; "
                f"pad them, or leave it out with {self.frame.origin.option('value_columns')}"
            )
        elements = lists.flatten()
        if not lists.null_count:
            return elements
        is_present = lists.is_valid().to_numpy(zero_copy_only=False).repeat(size)
        return unwrapped(elements).take(pa.array(is_present.cumsum() - 1, mask=~is_present))

    def _as_strings(self, array: ArrowArray) -> TypedArray:
        if pa.types.is_floating(array.type):
            raise _Unfit(f"holds floats, which have no one spelling as {self.dtype}")
        if self.content.is_uuid and self.dtype is DType.STR:
            array = uuids_as_text(array)
        if not (is_text(array.type) or "binary" in str(array.type)):
            array = array.cast(pa.large_string())
        array = array.cast(arrow_arrays.arrow_type(self.dtype))
        if self.frame.has_cells and isinstance(self.choice.fill, str | bytes):
            array = pc.if_else(pc.equal(pc.binary_length(array), 0), None, array)
        filled = (
            array.fill_null(arrow_arrays.flat_arrow(self._fill)[0]) if array.null_count else array
        )
        strings = arrow_strings(filled)
        if self.dtype is DType.STR and strings.first_invalid_utf8() is not None:
            option = self.choice.dtype_option(self.frame.origin, "bytes")
            raise _Unfit(f"has {quoted(strings.element(0))}, which is not UTF-8; give {option}")
        return self._with_gaps(array, strings)

    def _as_numbers(self, array: ArrowArray) -> TypedArray:
        if pa.types.is_temporal(array.type):
            array = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32())
        elif not (pa.types.is_primitive(array.type) or pa.types.is_null(array.type)):
            written_as = self.dtype if self.content.dtype.is_string else self.content.dtype
            mark, has_nulls = self.content.decimal_mark, not self.choice.is_key
            array = parse_numbers(array, written_as, decimal_mark=mark, has_nulls=has_nulls)
        if not array.null_count:
            return self._with_gaps(array, self._cast(array))
        numbers: Numbers = np.full(len(array), self._fill, self.dtype.numpy)
        if array.null_count < len(array):
            numbers[array.is_valid().to_numpy(zero_copy_only=False)] = self._cast(array.drop_null())
        return self._with_gaps(array, numbers)

    def _cast(self, array: ArrowArray) -> Numbers:
        return cast_column(arrow_arrays.numbers_of(array), self.dtype)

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
        if (fill := self.choice.fill) is None:
            if not self.type:
                raise self._refusal_of_null()
            return zeros(self.dtype, ())
        try:
            if isinstance(fill, str) and not self.dtype.is_string:
                fill = parse_numbers(pa.array([fill]), self.dtype, has_nulls=False)[0].as_py()
            if isinstance(fill, float) and self.dtype.is_integer and fill.is_integer():
                fill = int(fill)
            if not (array := to_array(fill, self.dtype, "fill_null")).ndim:
                return array
        except _MISFITS:
            pass
        raise self._bad_fill(self.dtype)

    @property
    def _null_problem(self) -> str:
        return "is empty or null" if self.frame.has_cells else "has a null"

    @property
    def _fill_example(self) -> str:
        return self.choice.option(self.frame.origin, "fill_null", "" if self.dtype.is_string else 0)

    def _refusal_of_null(self) -> _Unfit:
        choice, problem = self.choice, self._null_problem
        if choice.is_key or choice.is_event_time:
            return _Unfit(
                f"{problem}, and every row needs {'a key' if choice.is_key else 'an event time'}"
            )
        cause = (
            f", which its field of {choice.target.type_name} cannot hold" if choice.target else ""
        )
        advice = f"say what that becomes, such as with {self._fill_example}{self._advice_to_widen}"
        return _Null(f"{problem}{cause}; {advice}")

    @property
    def _advice_to_widen(self) -> str:
        """The advice for a value that a field of a set type is too narrow for."""
        option = self.frame.origin.option("keep_schema", True)
        return f", or give the field a wider type, as {option} does" if self.choice.target else ""

    def _bad_fill(self, kind: DType | ColumnType) -> _Unfit:
        example = f", such as with {self._fill_example}" if isinstance(kind, DType) else ""
        return _Unfit(
            f"{self._null_problem}, and {quoted(self.choice.fill)} is not one {kind} to fill it "
            f"with; give this column its own{example}"
        )


def converted(converters: Sequence[Converter]) -> Iterator[list[Array]]:
    """Yields the batches of some columns of one frame."""
    row = 0
    for arrays in converters[0].frame.batches([each.choice for each in converters]):
        yield [each.convert(array, row) for each, array in zip(converters, arrays, strict=True)]
        row += len(arrays[0])
