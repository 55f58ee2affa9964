"""Puts a frame's columns together as the rows of a table or a matrix."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensortable._files.layout import Layout
from tensortable._files.options import Options
from tensortable._files.rows import Rows
from tensortable._files.tabular.choices import Chooser
from tensortable._files.tabular.conversion import Converter, converted_batches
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
    layout = frame.layout
    is_checkpoint = layout and layout.progress and layout.spec.kind is kind
    # Whoever picks or converts a checkpoint's columns wants its rows alone.
    if layout and is_checkpoint and replace(options, format=None, mutable=False) == Options():
        return _checkpoint(frame, layout)
    rows = _table(frame, options) if kind is Kind.TABLE else _matrix(frame, options)
    return replace(rows, guessed_header=frame.guessed_header)


def _checkpoint(frame: Frame, layout: Layout) -> Rows:
    is_table = layout.spec.kind is Kind.TABLE
    choices = [
        Choice(index, column.name, is_key=is_table and index == 0)
        for index, column in enumerate(layout.columns)
    ]
    converters = []
    for choice, content, column in zip(
        choices, frame.contents(choices), layout.columns, strict=True
    ):
        if content != Content(column.dtype, column.shape):
            raise frame.error(f"{choice} is no longer the {column.dtype} that was saved")
        converters.append(Converter(frame, choice, content, content.dtype))
    return Rows(
        layout.spec,
        lambda: converted_batches(frame, converters),
        frame.place,
        may_be_empty=layout.spec.mutable or not is_table,
        progress=layout.progress if layout.spec.mutable else None,
        shards=layout.shards,
    )


def _table(frame: Frame, options: Options) -> Rows:
    if frame.layout and frame.layout.spec.kind is Kind.EMBEDDING:
        raise frame.error("it holds an embedding, which has no keys; load it as an embedding")
    chooser = Chooser(frame, options)
    key = chooser.key()
    values = chooser.values(key)
    if len(values) > 1 and (frame.is_named if options.stack is None else not options.stack):
        # This comes before a pass over what may be very many columns.
        chooser.check_fields(values)
    key_content, *contents = frame.contents([key, *values])
    chooser.check_key(key, key_content)
    keys = Converter(frame, key, key_content, _key_dtype(frame, key, key_content))
    if not values:
        # A fault in the keys is the first thing to mend.
        next(converted_batches(frame, [keys]), None)
        advice = f"; a list of tokens needs {frame.origin.option('format', 'vocab')}"
        problem = f"it has no column of values, only {chooser.listing()}"
        raise frame.error(problem + advice * frame.has_cells)
    converters = [
        Converter(frame, choice, content, choice.dtype or content.dtype)
        for choice, content in zip(values, contents, strict=True)
    ]
    stack = options.stack
    if stack is None:
        has_text = any(each.dtype.is_string for each in converters)
        is_by_field = isinstance(options.value_dtype, Mapping)
        stack = not (frame.is_named or has_text or is_by_field) and len(values) > 1
    if stack:
        converters, field = _stacked(frame, converters)
        fields = [field]
    elif len(values) > 1 or _is_saved_record(frame, options):
        chooser.check_fields(values)
        fields = [Field(each.choice.name, each.dtype, each.content.shape) for each in converters]
    else:
        fields = [Field("", converters[0].dtype, contents[0].shape)]

    def parts() -> Iterator[list[Array]]:
        first = None
        for first, *rest in converted_batches(frame, [keys, *converters]):
            yield [first, _side_by_side(rest)] if stack else [first, *rest]
        is_guessed = frame.has_cells and not key.dtype and key.index not in frame.stated
        if is_guessed and isinstance(first, Strings):
            _check_last_row(frame, keys, str(first[-1:].to_objects()[0]), converters)

    spec = options.table_spec(keys.dtype, *fields)
    return Rows(spec, parts, frame.place, may_be_empty=frame.states_its_dtypes and spec.mutable)


def _check_last_row(frame: Frame, keys: Converter, last_key: str, values: list[Converter]) -> None:
    """Refuses a spreadsheet's row of totals. "total" is also a word, so a column must add up."""
    columns = [each for each in values if not (each.dtype.is_string or each.content.shape)]
    if not (columns and re.fullmatch(TOTAL, last_key)):
        return
    sums, lasts, rows = np.zeros(len(columns)), np.zeros(len(columns)), 0
    with np.errstate(all="ignore"):
        for arrays in converted_batches(frame, columns):
            numbers = np.array(arrays, np.float64)
            sums, lasts, rows = sums + numbers.sum(1), numbers[:, -1], rows + numbers.shape[1]
        is_total = np.isclose(sums / 2, lasts, rtol=1e-3, atol=0) & (lasts != 0)
    if rows > 2 and is_total.any():
        raise frame.error(
            f"the row {quoted(last_key)} seems to be the total of the others; remove it, or give "
            f"{keys.choice.dtype_option(frame.origin, 'str')} to keep it",
            rows - 1,
        )


def _is_saved_record(frame: Frame, options: Options) -> bool:
    return bool(frame.layout and frame.layout.spec.is_record) and options.value_columns is None


def _key_dtype(frame: Frame, key: Choice, content: Content) -> DType:
    dtype, choose = key.dtype or content.dtype, frame.origin.option("key_column")
    if content.shape:
        raise frame.error(
            f"{key} holds lists, and a key is one value; choose another with {choose}"
        )
    if key.dtype or dtype in KEY_DTYPES:
        return dtype
    if dtype.is_integer:
        return DType.INT64
    whole = f", or give {key.dtype_option(frame.origin, 'int64')} if all are whole numbers"
    raise frame.error(
        f"{key} is {dtype}, and keys are integers or text; choose another with {choose}"
        + whole * dtype.is_float
    )


def _matrix(frame: Frame, options: Options) -> Rows:
    chooser = Chooser(frame, options)
    choices = chooser.values(None)
    contents = frame.contents(choices)
    converters = [
        Converter(frame, choice, content, choice.dtype or content.dtype)
        for choice, content in zip(choices, contents, strict=True)
    ]
    if len(choices) > 1 and options.value_columns is None:
        _check_is_all_matrix(frame, choices, contents, chooser)
    is_whole = len(choices) == 1 and bool(contents[0].shape)
    if is_whole:
        field = Field("", converters[0].dtype, contents[0].shape)
    else:
        converters, field = _stacked(frame, converters)

    def parts() -> Iterator[list[Array]]:
        for arrays in converted_batches(frame, converters):
            yield arrays if is_whole else [_side_by_side(arrays)]

    spec = Spec(Kind.EMBEDDING, fields=(field,), mutable=options.mutable)
    return Rows(spec, parts, frame.place, may_be_empty=frame.states_its_dtypes)


def _check_is_all_matrix(
    frame: Frame, choices: list[Choice], contents: list[Content], chooser: Chooser
) -> None:
    """Refuses a column of ids, which would become one more dimension of the matrix."""
    if any(content.shape for content in contents):
        raise frame.error(
            f"it has the columns {chooser.listing()}; name the one that is the matrix with "
            f"{frame.origin.option('tensor')}, or load it as a table"
        )
    leads_floats = all(content.dtype.is_float for content in contents[1:])
    for choice, content in zip(choices, contents, strict=True):
        is_id = content.dtype.is_integer and (
            _ID_NAME.fullmatch(choice.name) or (leads_floats and _never_repeats(frame, choice))
        )
        if is_id or content.dtype.is_string or frame.index_levels:
            raise frame.error(
                f"{choice} seems to hold keys, and an embedding has only row numbers; load it as "
                f"a table with {frame.origin.option('stack', True)}, or remove that column"
            )


def _never_repeats(frame: Frame, choice: Choice) -> bool:
    """Says whether the first batch has no repeat. Two rows are too few to tell."""
    for (cells,) in frame.batches([choice]):
        return len(cells.unique()) == len(cells) > 2
    return False


def _stacked(frame: Frame, converters: list[Converter]) -> tuple[list[Converter], Field]:
    """Returns converters of the same columns to one dtype, and the vector that they make."""
    for each in converters:
        if each.dtype.is_string:
            raise frame.error(
                f"{each.choice} is text, and only numbers make a vector; "
                f"leave it out with {frame.origin.option('value_columns')}"
            )
    dtype = _common_dtype({each.dtype for each in converters})
    width = sum(Field("", dtype, each.content.shape).width for each in converters)
    return [replace(each, dtype=dtype) for each in converters], Field("", dtype, (width,))


def _common_dtype(dtypes: set[DType]) -> DType:
    if len(dtypes) == 1:
        return next(iter(dtypes))
    widened = (np.float32 if each is DType.BFLOAT16 else each.numpy for each in dtypes)
    return dtype_from_numpy(np.result_type(*widened)) or DType.FLOAT64


def _side_by_side(arrays: Sequence[Array]) -> Array:
    numbers = [array for array in arrays if not isinstance(array, Strings)]
    return np.concatenate([each.reshape(len(each), each[0].size) for each in numbers], axis=1)
