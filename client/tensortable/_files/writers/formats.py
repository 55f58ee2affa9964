"""The formats that can be written, and which one a name asks for."""

from __future__ import annotations

import contextlib
import gzip
import pkgutil
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import BinaryIO, Literal, TypeAlias, cast

from tensortable._arguments import checked_choice
from tensortable._files.writers.contents import Contents, needs_extra
from tensortable_core.errors import InvalidArgumentError, Reason, quoted

FormatName: TypeAlias = Literal["parquet", "arrow", "csv", "tsv", "jsonl", "npy", "safetensors"]


@dataclass(frozen=True)
class _Format:
    """A format's file endings and its writer."""

    suffixes: tuple[str, ...]
    # Named, so that pyarrow is imported only for the formats that need it.
    writer: str
    holds_state: bool = False


FORMATS = {
    "parquet": _Format((".parquet", ".pq"), "columnar:write_parquet", holds_state=True),
    "arrow": _Format((".arrow", ".feather", ".ipc"), "columnar:write_arrow", holds_state=True),
    "csv": _Format((".csv",), "delimited:write_csv"),
    "tsv": _Format((".tsv",), "delimited:write_tsv"),
    "jsonl": _Format((".jsonl", ".ndjson"), "json_lines:write_json_lines"),
    "npy": _Format((".npy",), "tensors:write_npy"),
    "safetensors": _Format((".safetensors",), "tensors:write_safetensors", holds_state=True),
}
# Other programs' formats. A checkpoint under such a name would mislead.
_FOREIGN_SUFFIXES = (".npz", ".json", ".txt", ".vec", ".pt", ".pth", ".pkl", ".h5", ".xlsx")


class Writer:
    """Chooses the format for a file's name, and writes contents in it."""

    def __init__(self, name: str, format: str | None, *, state: bool) -> None:
        self._is_compressed = name.lower().endswith(".gz")
        suffix = PurePosixPath(name.lower().removesuffix(".gz")).suffix
        if format is None:
            format = next((key for key, each in FORMATS.items() if suffix in each.suffixes), None)
        if format is None and state and suffix not in _FOREIGN_SUFFIXES:
            format = "parquet"
        if format is None:
            endings = ", ".join(each.suffixes[0] for each in FORMATS.values())
            raise InvalidArgumentError(
                f"the name {quoted(name, 300)} says no format that can be written; "
                f"end it in one of {endings}, or give the format",
                Reason.BAD_ARGUMENT,
            )
        self.format = checked_choice(format, "format", list(FORMATS))
        if state and not FORMATS[format].holds_state:
            raise InvalidArgumentError(
                f"{format} cannot hold the state; save it as Parquet, Arrow or safetensors",
                Reason.BAD_ARGUMENT,
            )
        try:
            self._write = pkgutil.resolve_name(f"{__package__}.{FORMATS[format].writer}")
        except ImportError as error:
            raise needs_extra(f"writing {format}", "pyarrow") from error

    def write(self, contents: Contents, file: BinaryIO) -> None:
        with contextlib.ExitStack() as stack:
            if self._is_compressed:
                packed = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
                file = cast(BinaryIO, stack.enter_context(packed))
            self._write(contents, file)
