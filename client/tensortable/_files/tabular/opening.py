"""Opens the frame for a file of a known format or an object in memory, and makes its rows."""

import contextlib
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from tensortable._files.layout import Layout
from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.recognition import parts_of
from tensortable._files.rows import Reread, Rows
from tensortable._files.source import Source
from tensortable._files.tabular.assembly import rows_of
from tensortable._files.tabular.columnar import ColumnarFrame, PandasFrame
from tensortable._files.tabular.delimited import DelimitedFrame
from tensortable._files.tabular.json_records import JsonFrame
from tensortable._files.tabular.parts import arrow_part, parquet_part, table_part
from tensortable._files.tabular.tensor_files import TensorFrame
from tensortable._files.tensors import Tensor
from tensortable_core.arrays import Array
from tensortable_core.errors import InvalidArgumentError
from tensortable_core.parameters import bad_argument
from tensortable_core.spec import Kind

_OPTIONS = (
    "key_column",
    "value_columns",
    "key_dtype",
    "value_dtype",
    "stack",
    "fill_null",
    "event_time",
    "keep_schema",
)
_SAVED_MATRIX = re.compile(rb'(\xef\xbb\xbf)?("?value::\w+\[0\]|\{"value":\[)')


def read_file(source: Source, format: str, options: Options, kind: Kind | None) -> Rows:
    """Reads a file or a folder. With no kind, only a matrix that `save` wrote is an embedding."""
    if format in ("csv", "tsv", "jsonl"):
        return _read_text(source, format, options, kind)
    options.allow_only(source, format, *_OPTIONS, "tensor")
    open_part = arrow_part if format == "arrow" else parquet_part
    frame = ColumnarFrame(source, {path: open_part(f) for path, f in parts_of(source).items()})
    return rows_of(frame, options, kind or (frame.layout.spec.kind if frame.layout else Kind.TABLE))


def read_tensors(
    source: Source, tensors: dict[str, Tensor], layout: Layout | None, options: Options, kind: Kind
) -> Rows:
    """Reads arrays, or the fields of a file's only array, as columns."""
    options.allow_only(source, "columns", *_OPTIONS, "tensor")
    return rows_of(TensorFrame(source, tensors, layout), options, kind)


def _read_text(source: Source, format: str, options: Options, kind: Kind | None) -> Rows:
    """Reads text in one pass, with the dtypes of its first rows, as long as nothing is refused.

    Any refusal may be the fault of those dtypes, so the text is then read with those of all rows.
    """
    # Spark writes an empty part for each partition that has no rows.
    parts = {path: part for path, part in parts_of(source).items() if part.head(1)}
    if not parts:
        raise source.error("it is empty")
    first = next(iter(parts.values()))
    for part in parts.values():
        if not options.format and part.suffix != first.suffix:
            raise part.error(f"its name does not end as that of {first.label}; give a glob")
    wanted = kind or (Kind.EMBEDDING if _SAVED_MATRIX.match(first.head(64)) else Kind.TABLE)
    extras = ("encoding",) if format == "jsonl" else ("encoding", "header", "delimiter")
    options.allow_only(source, format, *_OPTIONS, "tensor", *extras)

    def read(*, is_sampled: bool) -> Rows:
        if format == "jsonl":
            return rows_of(JsonFrame(source, parts, options, is_sampled), options, wanted)
        return rows_of(DelimitedFrame(source, parts, format, options, is_sampled), options, wanted)

    def one_pass(rows: Rows) -> Iterator[list[Array]]:
        try:
            yield from rows.parts()
        except (InvalidArgumentError, Reread):
            raise Reread(lambda: read(is_sampled=False)) from None

    def sampled(rows: Rows) -> Rows:
        wider = rows.for_writes
        for_writes = (lambda: sampled(wider())) if wider else None
        return replace(rows, parts=partial(one_pass, rows), for_writes=for_writes)

    with contextlib.suppress(InvalidArgumentError):
        return sampled(read(is_sampled=True))
    return read(is_sampled=False)


def read_object(origin: Origin, source: object, options: Options, kind: Kind) -> Rows:
    """Reads a DataFrame, or anything that Arrow takes for a table."""
    options.allow_only(origin, "columns", *_OPTIONS, "tensor")
    if (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.DataFrame):
        return rows_of(PandasFrame(origin, source), options, kind)
    table = None
    if hasattr(source, "__arrow_c_stream__") or isinstance(source, pa.RecordBatch):
        with contextlib.suppress(pa.ArrowInvalid):
            table = pa.table(source)
    if table is None:
        raise bad_argument("source", "a path, a DataFrame or an Arrow table", type(source))
    return rows_of(ColumnarFrame(origin, {"": table_part(origin, table)}), options, kind)
