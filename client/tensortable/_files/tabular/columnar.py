"""Parquet and Arrow: one file, a folder of parts, or a table in memory."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from tensortable._files.arrow_arrays import ArrowArray, ArrowType, flat_arrow
from tensortable._files.origin import Origin
from tensortable._files.rows import numbered_row
from tensortable._files.source import Source
from tensortable._files.tabular.arrow_types import TypedFrame
from tensortable._files.tabular.frame import Choice, are_numbered
from tensortable._files.tabular.pandas_index import arrangement_of
from tensortable._files.tabular.parts import ParquetPart, Part
from tensortable._files.tabular.spellings import Spelling
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Their logs say which files are current, and the others hold rows that were deleted.
_TABLE_FORMATS = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")


class ColumnarFrame(TypedFrame):
    def __init__(self, origin: Origin, parts: dict[str, Part]) -> None:
        """`parts` are by path within their folder, or under "" if there is only a file."""
        self.origin, self._parts = origin, parts
        self._arrangements = {
            path: arrangement_of(part.schema, part.rows) for path, part in parts.items()
        }
        first, *others = self._arrangements.values()
        later = dict.fromkeys(name for each in others for name in each.names)
        known = set(first.names)
        stored = [*first.names, *(name for name in later if name not in known)]
        self._partitions = {
            name: values for name, values in _partitions(list(parts)).items() if name not in stored
        }
        self.names, self.has_index = [*stored, *self._partitions], first.has_index
        self.is_named = not are_numbered(first.names[first.has_index :])
        self.take_layout(next(iter(parts.values())).schema.metadata)
        if self.layout and self.layout.progress and len(parts) > 1:
            raise origin.error("it holds checkpoints, which are not parts of one table; name one")

    @staticmethod
    def of_folder(folder: Source) -> ColumnarFrame:
        files = folder.files()
        if any(map(_TABLE_FORMATS.search, files)):
            raise folder.error(
                "it is a Delta, Iceberg or Hudi table, whose files may hold deleted rows; "
                "read it with its own library, and load the Arrow table that that gives"
            )
        paths = sorted((path for path in files if not _is_hidden(path)), key=_in_natural_order)
        if not paths:
            raise folder.error("it has no Parquet files")
        return ColumnarFrame(folder, {path: ParquetPart(files[path]) for path in paths})

    def type_of(self, choice: Choice) -> ArrowType:
        name = self.names[choice.index]
        if name in self._partitions:
            return pa.array(self._partitions[name].values()).type
        kind: ArrowType = pa.null()
        for path, part in self._parts.items():
            if name in self._arrangements[path].ranges:
                own = pa.int64()
            elif len(indices := part.schema.get_all_field_indices(name)) > 1:
                raise part.origin.error(f"{len(indices)} columns have the name {quoted(name)}")
            else:
                own = part.schema.field(indices[0]).type if indices else pa.null()
            if (common := _common_type(kind, own)) is None:
                raise part.origin.error(
                    f"{choice} is {quoted(str(own))}, but {quoted(str(kind))} in earlier parts"
                )
            kind = common
        return kind

    def batches(self, choices: Sequence[Choice]) -> Iterator[list[ArrowArray]]:
        names = [self.names[choice.index] for choice in choices]
        for path, part in self._parts.items():
            present, ranges = set(part.schema.names), self._arrangements[path].ranges
            row = 0
            for batch in part.batches(list(dict.fromkeys(n for n in names if n in present))):
                count, arrays = len(batch), []
                for name in names:
                    if name in present:
                        arrays.append(batch.column(name))
                    elif name in ranges:
                        run = ranges[name][row : row + count]
                        arrays.append(
                            flat_arrow(np.arange(run.start, run.stop, run.step), DType.INT64)
                        )
                    else:
                        arrays.append(pa.repeat(self._partitions.get(name, {}).get(path), count))
                yield arrays
                row += count

    def place(self, row: int) -> str:
        for path, part in self._parts.items():
            if row < part.rows:
                return numbered_row(row) + (f" of {quoted(path, 200)}" if path else "")
            row -= part.rows
        return "its end"


def _common_type(one: ArrowType, other: ArrowType) -> ArrowType | None:
    """Each part is converted from its own type, so times must agree in their unit."""
    if one == other or pa.types.is_null(other):
        return one
    if pa.types.is_null(one):
        return other
    if not re.search("time|date|duration", f"{one}{other}"):
        plain = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (one, other))
        with contextlib.suppress(pa.ArrowException):
            schemas = [pa.schema([("", kind)]) for kind in plain]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return None


def _is_hidden(path: str) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in path.split("/"))


def _in_natural_order(path: str) -> list[str | int]:
    """part-2 before part-10, as the order gives an embedding its row numbers."""
    return [int(run) if index % 2 else run for index, run in enumerate(re.split("([0-9]+)", path))]


def _partitions(paths: list[str]) -> dict[str, dict[str, str | int | None]]:
    """For each name in folders such as "country=NO", its value by path."""
    found: dict[str, dict[str, str]] = {}
    for path in paths:
        for folder in path.split("/")[:-1]:
            name, equals, value = map(unquote, folder.partition("="))
            if equals and name:
                found.setdefault(name, {})[path] = value
    columns: dict[str, dict[str, str | int | None]] = {}
    for name, texts in found.items():
        present = {path: text for path, text in texts.items() if text != _NULL_PARTITION}
        is_integer = all(
            re.fullmatch(Spelling.INTEGER.value, text) and abs(int(text)) < 1 << 63
            for text in present.values()
        )
        columns[name] = {path: int(text) if is_integer else text for path, text in present.items()}
    return columns
