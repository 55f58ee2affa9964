"""Reads safetensors. Its own library maps the whole file and needs a path, so it is not used."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from tensortable._files import places
from tensortable._files.json_documents import check_counts, read_document, without_repeats
from tensortable._files.source import Source
from tensortable._files.tensors import Tensor, read_by_rows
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


def shard_of(source: Source, tensor: str | None) -> Source:
    """Follows the index of a sharded model to the tensor's file. Any other file is returned."""
    if not re.match(rb"\s*\{[^\0]*\Z", source.head(8)):
        return source
    index = read_document(source, None, json.JSONDecoder())
    if not isinstance(shards := index.get("weight_map"), dict):
        raise source.error("it is JSON, and has no weight_map that lists safetensors files")
    if tensor is None and len(shards) == 1:
        (tensor,) = shards
    if tensor not in shards:
        names = sorted(shards, key=lambda name: (tensor or "emb") not in name)
        listed = ", ".join(quoted(name, 200) for name in names[:20])
        choose = f"choose one of its {len(names):,} tensors with {source.option('tensor')}"
        raise source.error(f"{choose}, such as {listed}")
    # An index must not lead to any other folder or host.
    if not re.fullmatch(r"[\w.-]+\.safetensors", name := str(shards[tensor])):
        raise source.error(f"{quoted(name, 200)} is not the name of a safetensors file beside it")
    return source.sibling(name)


def read_safetensors(source: Source) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Returns the tensors by name, and the metadata."""
    file = source.cleanup.enter_context(source.open(seekable=True))
    length = int.from_bytes(file.read(8), "little")
    data_bytes = (source.size or 0) - 8 - length
    if length > MAX_HEADER_BYTES or data_bytes < 0:
        raise source.error("it is cut short, or is not safetensors: its header has no end")
    check_counts(source, text := file.read(length), None)
    # The columns of a table are read side by side, and may be thousands.
    place = places.shared(file, source.size or 0)
    try:
        header = json.loads(text.decode(), object_pairs_hook=without_repeats)
        metadata = dict(header.pop("__metadata__", None) or {})
        found = {name: _tensor(source, place, each, 8 + length) for name, each in header.items()}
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


def _tensor(source: Source, place: places.Place, entry: Any, first_byte: int) -> Tensor:
    shape, (start, stop) = tuple(entry["shape"]), entry["data_offsets"]
    if any(type(number) is not int or number < 0 for number in (*shape, start, stop - start)):
        raise ValueError("a shape or an offset is not a whole number")
    dtype = DTYPES.get(entry["dtype"])
    if dtype is None:
        return Tensor(quoted(entry["dtype"]), shape, 1, lambda _: iter(()))
    if math.prod(shape) * dtype.numpy.itemsize != stop - start:
        raise ValueError(f"{shape} of {dtype} does not take {stop - start:,} bytes")

    def parts(step: int) -> Iterator[Array]:
        with place.open() as file:
            file.seek(first_byte + start)
            yield from read_by_rows(source, file, dtype.numpy, shape, step)

    return Tensor(dtype, shape, dtype.numpy.itemsize, parts)
