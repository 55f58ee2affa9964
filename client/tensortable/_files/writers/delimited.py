"""Writes CSV and TSV. Arrow's own writer takes no vectors, and writes whole floats as integers."""

import re
import shutil
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensortable._arrays.arrow_arrays import ArrowArray, flat_arrow
from tensortable._arrays.arrow_outputs import to_arrow
from tensortable._arrays.sources import arrow_strings
from tensortable._disks import temporary_file
from tensortable._files.headings import NEEDS_GUARD, TypedHeading, guarded
from tensortable._files.tabular.dialects import MAX_CELLS
from tensortable._files.tabular.spellings import NOT_TEXT, TOTAL
from tensortable._files.text import MAX_LINE_BYTES
from tensortable._files.writers.contents import Contents, cannot_hold
from tensortable_core.arrays import Array, Mask
from tensortable_core.column_types import (
    Decimal,
    List,
    Plain,
    Struct,
    Temporal,
    is_string,
    tensor_of,
)
from tensortable_core.dtypes import DType
from tensortable_core.fields import Field
from tensortable_core.spec import Kind
from tensortable_core.strings import Strings

_PLAIN_NAME = re.compile(r"[^\W\d]([\w ./()%-]*[\w)%])?")
_DELIMITERS = {"CSV": ",", "TSV": "\t"}


def write(contents: Contents, file: BinaryIO, format: str) -> None:
    """Writes the header and the rows, with a dtype in each heading that needs one."""
    format = format.upper()
    contents.refuse(format, "lists of varying length, maps or structs", _is_nested)
    columns = [_as_written(column) for column in contents.layout.columns]
    parts = (list(map(_unpacked, arrays, contents.layout.columns)) for arrays in contents.parts)
    contents.refuse(format, "empty vectors", lambda column: not _as_written(column).width)
    if format == "TSV":
        contents.refuse(format, "that name", lambda column: re.search('[\t\r\n]|^"', column.name))
    if sum(column.width for column in columns) > MAX_CELLS:
        widest = max(columns, key=lambda column: column.width)
        raise cannot_hold(format, f"rows of more than {MAX_CELLS:,} cells", widest)
    typed = {column for column in columns if _always_needs_dtype(column, contents)}
    unsure = {column for column in columns if column.dtype is DType.STR} - typed
    if not unsure:
        file.write(_header(columns, typed, format))
        file.writelines(_lines(arrays, columns, format) for arrays in parts)
        return
    # The header depends on all the text below it.
    with temporary_file() as body:
        for arrays in parts:
            body.write(_lines(arrays, columns, format))
            texts = (each for each in zip(arrays, columns, strict=True) if each[1] in unsure)
            typed |= {
                column for array, column in texts if _might_be_misread(array.values, column, format)
            }
            unsure -= typed
        body.seek(0)
        file.write(_header(columns, typed, format))
        shutil.copyfileobj(body, file)


class _Column(NamedTuple):
    """One column of a part: its elements, and a mask if any is null."""

    values: Array
    valid: Mask | None = None


def _is_nested(column: Field) -> bool:
    item, shape = tensor_of(column.value_type)
    return isinstance(item, List | Struct) or bool(shape and not isinstance(item, Plain))


def _as_written(column: Field) -> Field:
    """The column without its nulls. Times and decimals are written as text."""
    item, shape = tensor_of(column.value_type)
    return Field(column.name, item.dtype if isinstance(item, Plain) else DType.STR, shape)


def _unpacked(array: Array, column: Field) -> _Column:
    if not column.type:
        return _Column(array)
    values, shape = column.unpacked(array), (len(array), *tensor_of(column.type)[1])
    if values.has_nulls and (values.children or is_string(column.type)):
        raise cannot_hold("CSV or TSV", "a null among text or vectors", column)
    if isinstance(values.type, Temporal | Decimal):
        return _Column(arrow_strings(to_arrow(values, pa.large_string())), values.valid)
    while values.children:
        (values,) = values.children
    return _Column(values.values.reshape(shape), values.valid)


def _always_needs_dtype(column: Field, contents: Contents) -> bool:
    return bool(
        column.shape
        or column.dtype is DType.BYTES
        or contents.layout.spec.kind is Kind.EMBEDDING
        or not contents.rows
        or not _PLAIN_NAME.fullmatch(column.name)
        or re.fullmatch(NOT_TEXT, column.name)
    )


def _might_be_misread(array: Array, column: Field, format: str) -> bool:
    """Says whether text could pass for a number, a formula, a row of totals or the header."""
    pattern = rf"^(?:{NOT_TEXT}|{TOTAL}|\x{{feff}}?\Q{column.name}\E)$|{NEEDS_GUARD}"
    pattern += '|^"' if format == "TSV" else ""
    return bool(pc.any(pc.match_substring_regex(flat_arrow(array), pattern)).as_py())


def _header(columns: Sequence[Field], typed: set[Field], format: str) -> bytes:
    headings = [text for column in columns for text in _headings(column, column in typed)]
    if format == "CSV":
        headings = [_quoted(text) if re.search('[",;|\t\r\n]', text) else text for text in headings]
    return f"{_DELIMITERS[format].join(headings)}\n".encode()


def _lines(arrays: list[_Column], columns: Sequence[Field], format: str) -> memoryview:
    separator, pieces = _text(_DELIMITERS[format]), []
    for array, column in zip(arrays, columns, strict=True):
        cells = _cells(array.values, column, format)
        if array.valid is not None:
            cells = pc.if_else(flat_arrow(array.valid), cells, _text(""))
        if column.shape:
            offsets = flat_arrow(np.arange(len(array.values) + 1) * column.width)
            cells = pc.binary_join(pa.LargeListArray.from_arrays(offsets, cells), separator)
        pieces.append(cells)
    rows = pc.binary_join_element_wise(*pieces, separator)
    lines = arrow_strings(pc.binary_join_element_wise(rows, _text("\n"), _text("")))
    if lines.lengths.max() > MAX_LINE_BYTES:
        raise cannot_hold(format, "such a long row", columns[-1])
    return lines.data.data


def _headings(column: Field, is_typed: bool) -> list[str]:
    if not is_typed:
        return [column.name]
    return [str(TypedHeading(column.name, column.dtype, at)) for at in np.ndindex(column.shape)]


def _cells(array: Array, column: Field, format: str) -> ArrowArray:
    if isinstance(array, Strings):
        return _text_cells(array, column, format)
    if not column.dtype.is_float:
        return flat_arrow(array).cast(pa.large_string())
    # The digits of the exact value, so that it is the same number in any dtype that holds it.
    with np.errstate(invalid="ignore"):
        wide = array.astype(np.float64)
        has_whole = bool((wide == np.trunc(wide)).any())
    cells = flat_arrow(wide).cast(pa.large_string())
    return pc.replace_substring_regex(cells, "^(-?[0-9]+)$", r"\1.0") if has_whole else cells


def _text_cells(array: Strings, column: Field, format: str) -> ArrowArray:
    if column.dtype is DType.BYTES and array.first_invalid_utf8() is not None:
        raise cannot_hold(format, "bytes that are not UTF-8", column)
    cells = guarded(flat_arrow(array).view(pa.large_string()), pc.replace_substring_regex)
    if format == "CSV":
        quote, doubled = _text('"'), pc.replace_substring(cells, '"', '""')
        return pc.binary_join_element_wise(quote, doubled, quote, _text(""))
    if pc.any(pc.match_substring_regex(cells, "[\t\r\n]")).as_py():
        raise cannot_hold(format, "tabs or line breaks", column, "CSV or Parquet")
    return cells


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""'))


def _text(text: str) -> ArrowArray:
    return flat_arrow(Strings.from_bytes(DType.STR, [text.encode()]))[0]
