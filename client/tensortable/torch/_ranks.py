"""One step for a whole process group. Ranks exchange JSON and plain arrays, never pickles."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from grpc import StatusCode

from tensortable import Handle
from tensortable.adapters import last_seen
from tensortable.torch._keys import as_objects
from tensortable.torch._modules import Gradients
from tensortable_core.dtypes import DType
from tensortable_core.errors import (
    InvalidArgumentError,
    Reason,
    TensorTableError,
    error_from_status,
    quoted,
)
from tensortable_core.parameters import bad_argument
from tensortable_core.strings import Strings


def on_first_rank(
    group: Any,
    handles: Sequence[Handle],
    kept: list[list[Gradients]],
    apply: Callable[[list[list[Gradients]], int], None],
) -> None:
    """Calls `apply` once, with each handle's gradients from all ranks and the number of ranks."""
    ranks = _Ranks(group)
    messages = ranks.gather(_encode(handles, kept) if ranks.own else b"")
    if ranks.own:
        if failure := ranks.broadcast(b""):
            code, message, reason = json.loads(failure)
            raise error_from_status(StatusCode[code], f"on the first rank: {message}", reason)
        return
    try:
        for rank, theirs in enumerate(messages[1:], 1):
            for parts, more in zip(kept, _decode(theirs, handles, rank), strict=True):
                parts.extend(more)
        apply(kept, len(messages))
    except BaseException as error:
        # Whatever it was, the others must not be left waiting.
        known = error if isinstance(error, TensorTableError) else TensorTableError(repr(error))
        ranks.broadcast(json.dumps([known.code.name, str(known), known.reason]).encode())
        raise
    ranks.broadcast(b"")


def on_any_rank(group: Any, *, holds: bool) -> bool:
    return _Ranks(group).total(int(holds)) > 0


class _Ranks:
    """Collectives on bytes of any length, to and from the group's first rank."""

    def __init__(self, group: Any) -> None:
        if not isinstance(group, dist.ProcessGroup):
            raise bad_argument("group", "a process group that this rank is in", group)
        self._group = group
        self.own = dist.get_rank(group)
        self._count = dist.get_world_size(group)
        self._first = dist.get_global_rank(group, 0)
        backend = dist.get_backend(group)
        self._device = "cuda" if "nccl" in backend and "cpu:" not in backend else "cpu"

    def total(self, number: int) -> int:
        shared = self._size(number)
        dist.all_reduce(shared, group=self._group)
        return int(shared)

    def gather(self, data: bytes) -> list[bytes]:
        """Every rank's data, on the first rank. The others get an empty list."""
        sizes = [self._size(0) for _ in range(self._count)]
        dist.all_gather(sizes, self._size(len(data)), self._group)
        own = self._padded(data, max(1, *map(int, sizes)))
        gathered = None if self.own else [torch.empty_like(own) for _ in sizes]
        dist.gather(own, gathered, self._first, self._group)
        pairs = zip(gathered or [], sizes, strict=False)
        return [each[: int(size)].cpu().numpy().tobytes() for each, size in pairs]

    def broadcast(self, data: bytes) -> bytes:
        size = self._size(len(data))
        dist.broadcast(size, self._first, self._group)
        if not int(size):
            return b""
        shared = self._padded(data, int(size))
        dist.broadcast(shared, self._first, self._group)
        return bytes(shared.cpu().numpy())

    def _size(self, size: int) -> Any:
        return torch.tensor([size], dtype=torch.int64, device=self._device)

    def _padded(self, data: bytes, size: int) -> Any:
        array = np.zeros(size, np.uint8)
        array[: len(data)] = np.frombuffer(data, np.uint8)
        return torch.from_numpy(array).to(self._device)


def _describe(handle: Handle) -> dict[str, Any]:
    seen = last_seen(handle)
    name = None if seen.is_pinned else [handle.container, handle.name]
    return {"uid": seen.uid, "name": name, "label": seen.label}


def _encode(handles: Sequence[Handle], kept: list[list[Gradients]]) -> bytes:
    """A line of JSON, and then arrays as in .npy files."""
    heads = [
        {**_describe(handle), "parts": len(parts)}
        for handle, parts in zip(handles, kept, strict=True)
    ]
    message = io.BytesIO()
    message.write(json.dumps(heads).encode() + b"\n")
    for part in (part for parts in kept for part in parts):
        keys = [part.keys]
        if part.keys.dtype.hasobject:
            strings = Strings.from_bytes(DType.BYTES, part.keys.tolist())
            keys = [strings.data, strings.lengths]
        for array in (*keys, part.rows):
            np.save(message, array, allow_pickle=False)
    return message.getvalue()


def _decode(data: bytes, handles: Sequence[Handle], rank: int) -> list[list[Gradients]]:
    """Another rank's gradients for each handle, from what `_encode` wrote."""
    message = io.BytesIO(data)
    heads = json.loads(message.readline())
    if difference := _difference([_describe(handle) for handle in handles], heads):
        problem = f"all ranks must train the same resources, but rank {rank} {difference}"
        raise InvalidArgumentError(problem, Reason.BAD_ARGUMENT)

    def read_part() -> Gradients:
        keys = np.load(message, allow_pickle=False)
        # No integer key is this narrow.
        if keys.dtype == np.uint8:
            lengths = np.load(message, allow_pickle=False)
            keys = as_objects(Strings.from_lengths(DType.BYTES, keys, lengths).to_bytes())
        return Gradients(keys, np.load(message, allow_pickle=False))

    return [[read_part() for _ in range(head["parts"])] for head in heads]


def _difference(ours: list[Any], theirs: list[Any]) -> str | None:
    """How another rank's resources differ from the first rank's, if they do."""
    if len(ours) != len(theirs):
        return f"has {len(theirs)} remote modules, and the first has {len(ours)}"
    for one, other in zip(ours, theirs, strict=True):
        if one["uid"] != other["uid"] and not (one["name"] and one["name"] == other["name"]):
            return (
                f"trains {other['label']} (uid {quoted(other['uid'])}) where the first trains "
                f"{one['label']} (uid {quoted(one['uid'])})"
            )
    return None
