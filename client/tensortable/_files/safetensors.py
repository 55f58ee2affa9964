"""safetensors. Its library maps the whole file and needs a path, so the header is read here."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import Any

from tensortable._files import checksums
from tensortable._files.options import Options
from tensortable._files.rows import Rows
from tensortable._files.source import Source
from tensortable._files.tensors import Stored, chosen_matrix, read_by_rows
from tensortable_core.arrays import Array
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted

# The format's own limit.
MAX_HEADER_BYTES = 100_000_000
DTYPES = {
    "BOOL": DType.BOOL,
    "BF16": DType.BFLOAT16,
    **{f"F{bits}": DType[f"FLOAT{bits}"] for bits in (16, 32, 64)},
    **{f"I{bits}": DType[f"INT{bits}"] for bits in (8, 16, 32, 64)},
    **{f"U{bits}": DType[f"UINT{bits}"] for bits in (8, 16, 32, 64)},
}


def read_safetensors(source: Source, options: Options) -> Rows:
    checksums.verify(source)
    return chosen_matrix(source, tensors(source)[0], options)


def tensors(source: Source) -> tuple[dict[str, Stored], dict[str, str]]:
    """The tensors by name, and the metadata."""
    with source.open(seekable=True) as file:
        length = int.from_bytes(file.read(8), "little")
        data_bytes = (source.size or 0) - 8 - length
        if length > MAX_HEADER_BYTES or data_bytes < 0:
            raise source.error("it is cut short, or is not safetensors: its header has no end")
        text = file.read(length)
    try:
        header = json.loads(text.decode(), object_pairs_hook=_without_repeats)
        metadata = dict(header.pop("__metadata__", None) or {})
        found = {name: _stored(source, entry, 8 + length) for name, entry in header.items()}
        end = 0
        for start, stop in sorted(entry["data_offsets"] for entry in header.values()):
            if start != end:
                raise ValueError("its tensors overlap or leave gaps")
            end = stop
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        problem = f"it has no valid safetensors header: {quoted(str(error), 200)}"
        raise source.error(problem) from None
    if end != data_bytes:
        state = "it is cut short" if end > data_bytes else "more follows its tensors"
        raise source.error(f"{state}: they take {end:,} bytes, and it has {data_bytes:,}")
    return found, metadata


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a name is repeated")
    return members


def _stored(source: Source, entry: Any, first_byte: int) -> Stored:
    shape, (start, stop) = tuple(entry["shape"]), entry["data_offsets"]
    if any(type(number) is not int or number < 0 for number in (*shape, start, stop - start)):
        raise ValueError("a shape or an offset is not a whole number")
    dtype = DTYPES.get(entry["dtype"])
    if dtype is None:
        return Stored(quoted(entry["dtype"]), shape, lambda: iter(()))
    if math.prod(shape) * dtype.numpy.itemsize != stop - start:
        raise ValueError(f"{shape} of {dtype} does not take {stop - start:,} bytes")

    def parts() -> Iterator[Array]:
        with source.open(seekable=True) as file:
            file.seek(first_byte + start)
            yield from read_by_rows(source, file, dtype.numpy, shape)

    return Stored(dtype, shape, parts, first_byte + start)
