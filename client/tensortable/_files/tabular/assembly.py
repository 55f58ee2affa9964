"""Puts a frame's columns together as the rows of a table or a matrix."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from tensortable._files.layout import Layout
from tensortable._files.options import Options
from tensortable._files.rows import Rows
from tensortable._files.tabular.choices import Chooser
from tensortable._files.tabular.conversion import Converter, converted
from tensortable._files.tabular.frame import Choice, Content, Frame
from tensortable._files.tabular.spellings import TOTAL
from tensortable_core.arrays import Array
from tensortable_core.dtypes import KEY_DTYPES, DType, dtype_from_numpy
from tensortable_core.errors import quoted
from tensortable_core.fields import Field
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings

_ID_NAME = re.compile(r"|(?i:(.*[ _.])?(id|idx|index|key|row|unnamed: 0))|.*[a-z](Id|ID)")


def rows_of(frame: Frame, options: Options, kind: Kind) -> Rows:
    """Makes a table, an embedding or a checkpoint of the columns that the options choose."""
    if not frame.names:
        raise frame.error("it has no columns")
    # Whoever picks or converts a checkpoint's columns wants its rows alone.
    is_whole = replace(options, format=None, mutable=False) == Options()
    if frame.layout and frame.layout.progress and frame.layout.spec.kind is kind and is_whole:
        return _checkpoint(frame, frame.layout)
    rows = _table(frame, options) if kind is Kind.TABLE else _matrix(frame, options)
    return replace(rows, place=frame.place, guessed_header=frame.guessed_header)


def _converters(frame: Frame, choices: list[Choice]) -> list[Converter]:
    pairs = zip(choices, frame.contents(choices), strict=True)
    return [Converter(frame, each, content, each.dtype or content.dtype) for each, content in pairs]


def _checkpoint(frame: Frame, layout: Layout) -> Rows:
    spec, is_table = layout.spec, layout.spec.kind is Kind.TABLE
    choices = [Choice(n, each.name, is_table and not n) for n, each in enumerate(layout.columns)]
    converters = _converters(frame, choices)
    for each, saved in zip(converters, layout.columns, strict=True):
        if each.content != Content(saved.dtype, saved.shape):
            raise frame.error(f"{each.choice} is no longer the {saved.dtype} that was saved")
    parts, progress = partial(converted, converters), layout.progress if spec.mutable else None
    return Rows(spec, parts, frame.place, spec.mutable or not is_table, progress, layout.shards)


def _table(frame: Frame, options: Options) -> Rows:
    if frame.layout and frame.layout.spec.kind is Kind.EMBEDDING:
        raise frame.error("it holds an embedding, which has no keys; load it as an embedding")
    chooser = Chooser(frame, options)
    choices = chooser.values(key := chooser.key())
    may_stack = not (frame.is_named or isinstance(options.value_dtype, Mapping) or not choices[1:])
    stack = may_stack if options.stack is None else options.stack
    if choices[1:] and not stack:
        # This comes before a pass over what may be very many columns.
        chooser.check_fields(choices)
    keys, *values = _converters(frame, [key, *choices])
    chooser.check_key(key, keys.content)
    keys = replace(keys, dtype=_key_dtype(keys))
    if not values:
        # A fault in the keys is the first thing to mend.
        next(converted([keys]), None)
        advice = f"; a list of tokens needs {frame.origin.option('format', 'vocab')}"
        problem = f"it has no column of values, only {chooser.listing()}"
        raise frame.error(problem + advice * frame.has_cells)
    stack = stack and (bool(options.stack) or not any(each.dtype.is_string for each in values))
    was_record = frame.layout and frame.layout.spec.is_record and options.value_columns is None
    if stack:
        values, fields = _stacked(values)
    elif values[1:] or was_record:
        chooser.check_fields(choices)
        fields = [Field(each.choice.name, each.dtype, each.content.shape) for each in values]
    else:
        fields = [Field("", values[0].dtype, values[0].content.shape)]

    def parts() -> Iterator[list[Array]]:
        first = None
        for first, *rest in converted([keys, *values]):
            yield [first, _side_by_side(rest)] if stack else [first, *rest]
        is_guessed = frame.has_cells and not key.dtype and key.index not in frame.stated
        if is_guessed and isinstance(first, Strings):
            _check_last_row(frame, key, str(first[-1:].to_objects()[0]), values)

    spec = options.table_spec(keys.dtype, *fields)
    return Rows(spec, parts, may_be_empty=frame.states_its_dtypes and spec.mutable)


def _check_last_row(frame: Frame, key: Choice, last_key: str, values: list[Converter]) -> None:
    """Refuses a spreadsheet's row of totals. "total" is also a word, so a column must add up."""
    columns = [each for each in values if not (each.dtype.is_string or each.content.shape)]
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


def _key_dtype(keys: Converter) -> DType:
    """Returns the dtype of the keys, or refuses a column that cannot be keys."""
    key, origin, dtype = keys.choice, keys.frame.origin, keys.dtype
    choose = f"choose another with {origin.option('key_column')}"
    if keys.content.shape:
        raise origin.error(f"{key} holds lists, and a key is one value; {choose}")
    if key.dtype or dtype in KEY_DTYPES or dtype.is_integer:
        return dtype if key.dtype or dtype in KEY_DTYPES else DType.INT64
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
    values = _converters(frame, chooser.values(None))
    if values[1:] and options.value_columns is None:
        _check_has_no_keys(frame, values, chooser)
    fields = [Field("", values[0].dtype, values[0].content.shape)]
    if stack := values[1:] or not fields[0].shape:
        values, fields = _stacked(values)

    def parts() -> Iterator[list[Array]]:
        return ([_side_by_side(arrays)] if stack else arrays for arrays in converted(values))

    spec = Spec(Kind.EMBEDDING, fields=(*fields,), mutable=options.mutable)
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


def _stacked(values: list[Converter]) -> tuple[list[Converter], list[Field]]:
    """Returns converters of the same columns to one dtype, and the vector that they make."""
    origin, dtype, dtypes = values[0].frame.origin, values[0].dtype, {v.dtype for v in values}
    if text := next((each for each in values if each.dtype.is_string), None):
        advice = f"leave it out with {origin.option('value_columns')}"
        raise origin.error(f"{text.choice} is text, and only numbers make a vector; {advice}")
    if len(dtypes) > 1:
        widened = (np.float32 if each is DType.BFLOAT16 else each.numpy for each in dtypes)
        dtype = dtype_from_numpy(np.result_type(*widened)) or DType.FLOAT64
    width = sum(math.prod(each.content.shape) for each in values)
    return [replace(each, dtype=dtype) for each in values], [Field("", dtype, (width,))]


def _side_by_side(arrays: Sequence[Array]) -> Array:
    numbers = [array for array in arrays if not isinstance(array, Strings)]
    return np.concatenate([each.reshape(len(each), each[0].size) for each in numbers], axis=1)
