"""Puts a frame's columns together as the rows of a table or a matrix."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from tensortable._arrays.schemas import keyed_spec
from tensortable._files.increments import refuse_increment
from tensortable._files.layout import Layout
from tensortable._files.options import Options
from tensortable._files.rows import Reread, Rows
from tensortable._files.tabular.choices import Chooser
from tensortable._files.tabular.conversion import Converter, NeedsWiderType, converted
from tensortable._files.tabular.frame import Choice, Content, Frame
from tensortable._files.tabular.spellings import TOTAL
from tensortable_core.arrays import Array
from tensortable_core.column_types import List, Plain, Temporal, element_of
from tensortable_core.dtypes import KEY_DTYPES, DType, dtype_from_numpy
from tensortable_core.errors import InvalidArgumentError, quoted
from tensortable_core.fields import Field
from tensortable_core.limits import MAX_NAME_BYTES
from tensortable_core.names import is_encodable
from tensortable_core.packing import pack_keys
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings
from tensortable_core.typed_arrays import TypedArray

_ID_NAME = re.compile(r"|(?i:(.*[ _.])?(id|idx|index|key|row|unnamed: 0))|.*[a-z](Id|ID)")


def rows_of(frame: Frame, options: Options, kind: Kind) -> Rows:
    """Makes a table, an embedding or a checkpoint of the columns that the options choose."""
    if not frame.names:
        raise frame.error("it has no columns")
    if frame.layout and options.resumes(frame.layout, kind):
        return _checkpoint(frame, frame.layout)
    refuse_increment(frame.origin, frame.layout)
    if kind is Kind.TABLE:
        return _table(frame, options)
    return replace(_matrix(frame, options), place=frame.place, guessed_header=frame.guessed_header)


def _converters(frame: Frame, choices: list[Choice]) -> list[Converter]:
    return list(map(partial(Converter.of, frame), choices, frame.contents(choices)))


def _checkpoint(frame: Frame, layout: Layout) -> Rows:
    spec, count = layout.spec, len(layout.key_fields)
    choices = [Choice(n, each.name, n < count) for n, each in enumerate(layout.columns)]
    converters = _converters(frame, choices)
    for each, saved in zip(converters, layout.columns, strict=True):
        if each.content != Content(saved.dtype, saved.shape, type=saved.type):
            raise frame.error(f"{each.choice} is no longer the {saved.type_name} that was saved")

    def parts() -> Iterator[list[Array]]:
        return (_with_one_key(spec, arrays) for arrays in converted(converters))

    progress = layout.progress if spec.mutable else None
    return Rows(spec, parts, frame.place, spec.mutable or not count, progress, layout)


def _with_one_key(spec: Spec, arrays: list[Array]) -> list[Array]:
    """The arrays, with any columns of a composite key joined."""
    if not spec.key_type:
        return arrays
    fields = Layout(spec).key_fields
    members = tuple(map(Field.unpacked, fields, arrays))
    return [
        pack_keys(TypedArray(spec.key_type, members[0].count, children=members)),
        *arrays[len(fields) :],
    ]


def _table(frame: Frame, options: Options) -> Rows:
    if frame.layout and frame.layout.spec.kind is Kind.EMBEDDING:
        raise frame.error("it holds an embedding, which has no keys; load it as an embedding")
    chooser, into = Chooser(frame, options), options.into
    choices = chooser.values(key_choices := chooser.keys())
    was_record = frame.layout and frame.layout.spec.is_record and options.value_columns is None
    needs_record = options.keep_schema or any(each.is_event_time for each in choices)
    if into:
        stack = not into.is_record and bool(choices[1:] or options.stack)
    elif options.stack is None:
        stack = bool(choices[1:]) and not (
            frame.is_named or needs_record or isinstance(options.value_dtype, Mapping)
        )
    elif (stack := options.stack) and needs_record:
        raise frame.origin.bad_option("stack", "makes one vector, which has no fields")
    if choices[1:] and not stack:
        # This comes before a pass over what may be very many columns.
        chooser.check_fields(choices)
    converters = _converters(frame, [*key_choices, *choices])
    keys, values = converters[: len(key_choices)], converters[len(key_choices) :]
    chooser.check_key(keys[0].choice, keys[0].content)
    keys = [_as_key(each, is_whole_key=not keys[1:]) for each in keys]
    if not values:
        # A fault in the keys is the first thing to mend.
        next(converted(keys), None)
        advice = f"; a list of tokens needs {frame.origin.option('format', 'vocab')}"
        problem = f"it has no column of values, only {chooser.listing()}"
        raise frame.error(problem + advice * frame.has_cells)
    are_numbers = not any(each.dtype.is_string or each.type for each in values)
    if stack and (into or options.stack or are_numbers):
        if into:
            values = [replace(each, dtype=into.fields[0].dtype) for each in values]
        return _Table(frame, options, keys, *_stacked(values)).rows()
    if is_record := bool(into.is_record if into else values[1:] or was_record or needs_record):
        chooser.check_fields(choices)
    values = [
        replace(it.with_nulls() if it.content.has_nulls else it, may_widen=True) for it in values
    ]
    table = _Table(frame, options, keys, values, is_record=is_record)
    if options.keep_schema or (frame.is_empty and is_record and not frame.layout):
        table = table.by_schema()
    return table.fitted(batches=1).rows()


@dataclass(frozen=True)
class _Table:
    """The columns that make a table, with the types that they have so far."""

    frame: Frame
    options: Options
    keys: list[Converter]
    values: list[Converter]
    # The one field that the values make side by side, if they are stacked.
    vector: Field | None = None
    is_record: bool = False
    is_by_schema: bool = False

    def by_schema(self) -> "_Table":
        return replace(self, values=[each.by_schema() for each in self.values], is_by_schema=True)

    def fitted(self, batches: int | None = None) -> "_Table":
        """Widens the types to hold the first batches or, for good, all of them."""
        values, count = self.values, len(self.keys)
        if all(each.choice.target for each in values):
            return self
        choices = [each.choice for each in (*self.keys, *values)]
        for arrays in islice(self.frame.batches(choices), batches):
            values = list(map(Converter.fitted_to, values, arrays[count:]))
        return replace(self, values=[replace(each, may_widen=bool(batches)) for each in values])

    def rows(self) -> Rows:
        frame, spec = self.frame, self._spec()
        # A record of dtypes alone stays so, as it is the quickest to read, and any client can.
        is_rich = spec.is_record and (spec.is_packed or spec.key_type or spec.event_time)
        is_settled = self.is_by_schema or self.options.into or frame.layout
        return Rows(
            spec,
            partial(self._parts, spec),
            frame.place,
            frame.states_its_dtypes and spec.mutable,
            guessed_header=frame.guessed_header,
            for_writes=(lambda: self.by_schema().rows()) if is_rich and not is_settled else None,
        )

    def _spec(self) -> Spec:
        fields = (
            [self.vector]
            if self.vector
            else [it.field(it.choice.name * self.is_record) for it in self.values]
        )
        event_time = next((it.choice.name for it in self.values if it.choice.is_event_time), "")
        keys = [each.field(each.choice.name) for each in self.keys]
        key_name, value_name = map(self._name_of, (self.keys[0], self.values[0]))
        if saved := self.frame.layout and self.frame.layout.spec:
            key_name = saved.key_name if not self.keys[0].choice.index else key_name
            value_name = value_name if saved.is_record else saved.value_name
        try:
            if into := self.options.into:
                return replace(into, fields=tuple(fields), event_time=event_time)
            spec = keyed_spec(keys, fields, event_time, mutable=self.options.mutable)
        except InvalidArgumentError as error:
            raise self.frame.error(str(error)) from None
        return replace(
            spec,
            key_name="" if spec.key_type else key_name,
            value_name="" if self.is_record or self.vector else value_name,
        )

    def _name_of(self, column: Converter) -> str:
        """The name that the table remembers for a key or for plain values, if it has one."""
        name = column.choice.name
        is_usable = is_encodable(name) and len(name.encode()) <= MAX_NAME_BYTES
        return (
            name
            if is_usable and self.frame.is_named and not name.startswith("__index_level_")
            else ""
        )

    def _parts(self, spec: Spec) -> Iterator[list[Array]]:
        frame, key, first = self.frame, self.keys[0].choice, None
        try:
            for arrays in converted([*self.keys, *self.values]):
                first, *rest = _with_one_key(spec, arrays)
                yield [first, _side_by_side(rest)] if self.vector else [first, *rest]
        except NeedsWiderType:
            raise Reread(lambda: self.fitted().rows()) from None
        is_guessed = frame.has_cells and not key.dtype and key.index not in frame.stated
        if is_guessed and isinstance(first, Strings) and not spec.key_type:
            _check_last_row(frame, key, str(first[-1:].to_objects()[0]), self.values)


def _check_last_row(frame: Frame, key: Choice, last_key: str, values: list[Converter]) -> None:
    """Refuses a spreadsheet's row of totals. "total" is also a word, so a column must add up."""
    numeric = (each for each in values if not (each.dtype.is_string or each.content.shape))
    columns = [replace(it, type=None, choice=replace(it.choice, fill=0)) for it in numeric]
    if not (columns and re.fullmatch(TOTAL, last_key)):
        return
    sums, lasts, rows = np.zeros(len(columns)), np.zeros(len(columns)), 0
    with np.errstate(all="ignore"):
        for arrays in converted(columns):
            numbers = np.array(arrays, np.float64)
            sums, lasts, rows = sums + numbers.sum(1), numbers[:, -1], rows + numbers.shape[1]
        is_total = np.isclose(sums / 2, lasts, rtol=1e-3, atol=0) & (lasts != 0)
    if rows > 2 and is_total.any():
        raise frame.error(
            f"the row {quoted(last_key)} seems to be the total of the others; remove it, or give "
            f"{key.dtype_option(frame.origin, 'str')} to keep it",
            rows - 1,
        )


def _as_key(keys: Converter, *, is_whole_key: bool) -> Converter:
    """Gives a key's column its dtype, or refuses one that cannot hold keys."""
    key, origin, dtype = keys.choice, keys.frame.origin, keys.dtype
    choose = f"choose another with {origin.option('key_column')}"
    if isinstance(keys.type, Temporal):
        return keys
    if keys.type:
        raise origin.error(f"{key} is {quoted(str(keys.type))}, which cannot be a key; {choose}")
    if keys.content.shape:
        raise origin.error(f"{key} holds lists, and a key is one value; {choose}")
    if key.dtype or key.target or dtype in KEY_DTYPES or not (is_whole_key or dtype.is_float):
        return keys
    if dtype.is_integer:
        return replace(keys, dtype=DType.INT64)
    whole = f", or give {key.dtype_option(origin, 'int64')} if all are whole" * dtype.is_float
    raise origin.error(f"{key} is {dtype}, and keys are integers or text; {choose}{whole}")


def _matrix(frame: Frame, options: Options) -> Rows:
    if frame.row_labels is not None:
        labels = converted(_converters(frame, [Choice(frame.row_labels, "index")]))
        numbers = np.concatenate([np.zeros(0), *(np.asarray(each) for (each,) in labels)])
        if not np.array_equal(numbers, np.arange(len(numbers))):
            raise frame.error(
                "its pandas index may hold ids, and differs from the row numbers; load it as a "
                "table, or put the rows in their order and call reset_index(drop=True)"
            )
    chooser = Chooser(frame, options)
    values = _converters(frame, chooser.values([]))
    _check_are_tensors(values)
    if values[1:] and options.value_columns is None:
        _check_has_no_keys(frame, values, chooser)
    field = Field("", values[0].dtype, values[0].content.shape)
    if stack := values[1:] or not field.shape:
        values, field = _stacked(values)

    def parts() -> Iterator[list[Array]]:
        return ([_side_by_side(arrays)] if stack else arrays for arrays in converted(values))

    spec = Spec(Kind.EMBEDDING, fields=(field,), mutable=options.mutable)
    return Rows(spec, parts, may_be_empty=frame.states_its_dtypes)


def _check_has_no_keys(frame: Frame, values: list[Converter], chooser: Chooser) -> None:
    """Refuses a column of ids, which would become one more dimension of the matrix."""
    if any(each.content.shape for each in values):
        advice = f"name the matrix with {frame.origin.option('tensor')}, or load it as a table"
        raise frame.error(f"it has the columns {chooser.listing()}; {advice}")
    leads_floats = all(each.content.dtype.is_float for each in values[1:])
    for each in values:
        is_integer = each.content.dtype.is_integer
        # Integers before floats are ids if the first batch has no repeat. Two rows cannot tell.
        batches = islice(frame.batches([each.choice]), int(is_integer and leads_floats))
        is_unique = any(len(cells.unique()) == len(cells) > 2 for (cells,) in batches)
        is_id = is_unique or (is_integer and _ID_NAME.fullmatch(each.choice.name))
        if is_id or each.content.dtype.is_string or frame.index_levels:
            raise frame.error(
                f"{each.choice} seems to hold keys, and an embedding has only row numbers; load it "
                f"as a table with {frame.origin.option('stack', True)}, or remove that column"
            )


def _check_are_tensors(values: list[Converter]) -> None:
    """Refuses a column that is to be part of a vector, and has no dtype."""
    if each := next((each for each in values if each.type), None):
        frame, choice = each.frame, each.choice
        if isinstance(each.type, List) and isinstance(element_of(each.type), Plain):
            problem = "has no list to take a length from"
        else:
            problem = f"is {quoted(str(each.type))}, and only numbers make a vector"
        raise frame.error(f"{choice} {problem}; {choice.omission(frame.origin)}")


def _stacked(values: list[Converter]) -> tuple[list[Converter], Field]:
    """Returns converters of the same columns to one dtype, and the vector that they make."""
    _check_are_tensors(values)
    origin, dtype, dtypes = values[0].frame.origin, values[0].dtype, {v.dtype for v in values}
    if text := next((each for each in values if each.dtype.is_string), None):
        advice = f"leave it out with {origin.option('value_columns')}"
        raise origin.error(f"{text.choice} is text, and only numbers make a vector; {advice}")
    if len(dtypes) > 1:
        widened = (np.float32 if each is DType.BFLOAT16 else each.numpy for each in dtypes)
        dtype = dtype_from_numpy(np.result_type(*widened)) or DType.FLOAT64
    width = sum(math.prod(each.content.shape) for each in values)
    return [replace(each, dtype=dtype) for each in values], Field("", dtype, (width,))


def _side_by_side(arrays: Sequence[Array]) -> Array:
    numbers = [array for array in arrays if not isinstance(array, Strings)]
    return np.concatenate([each.reshape(len(each), each[0].size) for each in numbers], axis=1)
