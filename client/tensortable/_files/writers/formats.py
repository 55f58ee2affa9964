"""The formats that can be written, and which one a name asks for."""

import contextlib
import gzip
import pkgutil
from pathlib import PurePosixPath
from typing import BinaryIO, Literal, TypeAlias, cast, get_args

from tensortable._arguments import checked_choice
from tensortable._arrays.extras import needs_extra
from tensortable._files.writers.contents import Contents
from tensortable_core.errors import InvalidArgumentError, Reason, quoted

FormatName: TypeAlias = Literal["parquet", "arrow", "csv", "tsv", "jsonl", "npy", "safetensors"]
FORMATS = get_args(FormatName)
_SUFFIXES = {f".{format}": format for format in FORMATS}
_SUFFIXES |= {".pq": "parquet", ".feather": "arrow", ".ipc": "arrow", ".ndjson": "jsonl"}
# These are named, so that pyarrow is imported only for the formats that need it.
_WRITERS = {
    **dict.fromkeys(("parquet", "arrow"), "columnar:write"),
    **dict.fromkeys(("csv", "tsv"), "delimited:write"),
    "jsonl": "json_lines:write",
    "npy": "tensors:write_npy",
    "safetensors": "tensors:write_safetensors",
}
# Other programs' formats. A checkpoint under such a name would mislead.
_FOREIGN_SUFFIXES = (".npz", ".json", ".txt", ".vec", ".pt", ".pth", ".pkl", ".h5", ".xlsx")


class Writer:
    """Chooses the format for a file's name, and writes contents in it."""

    def __init__(self, name: str, format: str | None, *, state: bool) -> None:
        self._is_compressed = name.lower().endswith(".gz")
        suffix = PurePosixPath(name.lower().removesuffix(".gz")).suffix
        default = "parquet" if state and suffix not in _FOREIGN_SUFFIXES else None
        if (format := _SUFFIXES.get(suffix, default) if format is None else format) is None:
            endings = ", ".join(f".{each}" for each in FORMATS)
            raise InvalidArgumentError(
                f"the name {quoted(name, 300)} says no format that can be written; "
                f"end it in one of {endings}, or give the format",
                Reason.BAD_ARGUMENT,
            )
        self.format = checked_choice(format, "format", FORMATS)
        if state and format not in ("parquet", "arrow", "safetensors"):
            raise InvalidArgumentError(
                f"{format} cannot hold the state; save it as Parquet, Arrow or safetensors",
                Reason.BAD_ARGUMENT,
            )
        try:
            self._write = pkgutil.resolve_name(f"{__package__}.{_WRITERS[format]}")
        except ImportError as error:
            raise needs_extra(f"writing {format}", "pyarrow") from error

    def write(self, contents: Contents, file: BinaryIO) -> None:
        with contextlib.ExitStack() as stack:
            if self._is_compressed:
                packed = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
                file = cast(BinaryIO, stack.enter_context(packed))
            self._write(contents, file, self.format)
