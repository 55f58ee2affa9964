"""The rows of a file of a known format, or of an object in memory."""

from __future__ import annotations

import sys

import pyarrow as pa

from tensortable._files.options import Options
from tensortable._files.origin import Origin
from tensortable._files.rows import Rows
from tensortable._files.source import Source
from tensortable._files.tabular.assembly import rows_of
from tensortable._files.tabular.columnar import ColumnarFrame
from tensortable._files.tabular.data_frames import PandasFrame
from tensortable._files.tabular.delimited import DelimitedFrame
from tensortable._files.tabular.frame import Frame
from tensortable._files.tabular.json_lines import JsonLinesFrame
from tensortable._files.tabular.parts import ArrowPart, ParquetPart, TablePart
from tensortable._files.tabular.tensor_files import SafetensorsFrame, StructuredFrame
from tensortable_core.parameters import bad_argument
from tensortable_core.spec import Kind

_COLUMN_OPTIONS = (
    "key_column",
    "value_columns",
    "key_dtype",
    "value_dtype",
    "stack",
    "fill_null",
    "tensor",
)


def read_file(source: Source, format: str, options: Options, kind: Kind | None) -> Rows:
    """With no kind, it is what `save` wrote. Anyone else's file is a table."""
    frame = _open_file(source, format, options)
    if kind is None:
        kind = frame.layout.spec.kind if frame.layout else Kind.TABLE
    return rows_of(frame, options, kind)


def read_frame(frame: object, options: Options, kind: Kind) -> Rows:
    return rows_of(_open_frame(frame, options), options, kind)


def _open_file(source: Source, format: str, options: Options) -> Frame:
    if format in ("csv", "tsv"):
        options.allow_only(source, format.upper(), *_COLUMN_OPTIONS, "encoding", "header")
        return DelimitedFrame(source, format, options)
    if format == "jsonl":
        options.allow_only(source, "JSON Lines", *_COLUMN_OPTIONS, "encoding")
        return JsonLinesFrame(source, options)
    options.allow_only(source, format, *_COLUMN_OPTIONS)
    if format in ("npy", "safetensors"):
        return StructuredFrame(source) if format == "npy" else SafetensorsFrame(source)
    if source.is_folder:
        return ColumnarFrame.of_folder(source)
    return ColumnarFrame(
        source, {"": ArrowPart(source) if format == "arrow" else ParquetPart(source)}
    )


def _open_frame(frame: object, options: Options) -> Frame:
    pandas = sys.modules.get("pandas")
    is_pandas = pandas is not None and isinstance(frame, pandas.DataFrame)
    origin = Origin(f"the {type(frame).__name__}")
    options.allow_only(origin, "columns", *_COLUMN_OPTIONS)
    if is_pandas:
        return PandasFrame(origin, frame)
    try:
        if hasattr(frame, "__arrow_c_stream__") or isinstance(frame, pa.RecordBatch):
            return ColumnarFrame(origin, {"": TablePart(origin, pa.table(frame))})
    except pa.ArrowInvalid:
        pass
    raise bad_argument("source", "a path, a DataFrame or an Arrow table", type(frame))
