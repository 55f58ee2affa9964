"""The gradient of a remote module's rows, from the backward pass until it is dropped."""

from __future__ import annotations

import contextlib
import io
import weakref
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist

from tensortable import Embedding, Table
from tensortable.adapters import spec_of
from tensortable.torch._keys import Keys, as_objects
from tensortable.torch._ranks import Ranks
from tensortable_core.arrays import Numbers
from tensortable_core.dtypes import DType
from tensortable_core.strings import Strings

_MAX_PARTS = 64


class Part(NamedTuple):
    """Distinct keys, and a tensor with the gradient of each."""

    keys: Numbers
    rows: Any


class Gradient:
    """The sum of its parts. In a process group, it is the mean over the ranks of those sums."""

    def __init__(self, resource: Table | Embedding) -> None:
        self.resource = resource
        # Its dtype and device are the gradient's, and its shape is that of no rows.
        spec = spec_of(resource)
        dtype = getattr(torch, str(spec.working_dtype))
        self.no_rows = torch.empty((0, *spec.fields[0].shape), dtype=dtype)
        self.is_independent = False
        # Held weakly, as a group that outlives destroy_process_group can hang the exit.
        self.chosen_group: weakref.ref[Any] | None = None
        self.ddp_group: weakref.ref[Any] | None = None
        self.parts: list[Part] = []
        # Whether any backward pass has reached the rows.
        self.has_learned = False
        # The parts of backward passes that are still running, by autograd's id for the pass.
        self._offered: dict[int, list[Part]] = {}
        self._start_over()

    def _start_over(self) -> None:
        self.is_stepped = self.is_unscaled = self.has_overflowed = False
        # Whether an optimizer that cannot move the rows is in its step, or has taken one.
        self.is_hidden = self.is_passed_over = False
        # The ranks whose gradients have been clipped or unscaled together.
        self.joined: Ranks | None = None

    def offer(self, keys: Numbers, rows: Any) -> None:
        """Notes a part. It counts only after `accept`, which torch.autograd.grad never reaches."""
        part = Part(keys, rows.detach().to(self.no_rows))
        self._offered.setdefault(torch._C._current_graph_task_id(), []).append(part)

    @contextlib.contextmanager
    def of_running_pass(self) -> Iterator[Gradient]:
        """What this rank's backward pass has offered, to read or to change in place."""
        own, task = Gradient(self.resource), torch._C._current_graph_task_id()
        own.no_rows, own.is_independent = self.no_rows, True
        own.parts = self._offered.pop(task, [])
        yield own
        self._offered[task] = own.parts

    def accept(self, _placeholder: Any) -> None:
        if self.is_hidden:
            # An optimizer's step raised, and so zero_grad could not see these.
            self.parts = []
        self.parts += self._offered.pop(torch._C._current_graph_task_id(), ())
        self.has_learned = True
        self._start_over()
        if len(self.parts) > _MAX_PARTS:
            self.whole()

    def drop(self) -> None:
        self.parts = []
        self._offered.clear()
        self._start_over()

    def whole(self) -> Part:
        """This rank's parts as one, whose rows may be changed in place."""
        if not self.parts:
            key_dtype = spec_of(self.resource).key_dtype
            return Part(
                np.empty(0, object if key_dtype.is_string else key_dtype.numpy), self.no_rows
            )
        self.parts = [summed(self.parts)]
        return self.parts[0]

    def move_to(self, device: Any) -> None:
        self.no_rows = torch.empty_like(self.no_rows, device=device)
        self.parts = [Part(keys, rows.to(device)) for keys, rows in self.parts]

    def choose(self, group: Any, *, independent: bool) -> None:
        self.chosen_group = None if group is None else weakref.ref(group)
        self.is_independent = independent

    def ranks(self) -> Ranks | None:
        """The ranks that step together, or None if this process steps alone."""
        if self.is_independent or not (dist.is_available() and dist.is_initialized()):
            return None
        known = self.chosen_group or self.ddp_group
        group = (known and known()) or dist.group.WORLD
        return Ranks(group, self.no_rows.device) if dist.get_world_size(group) > 1 else None

    def sum_over(self, ranks: Ranks) -> None:
        """Leaves each key on one rank, with its sum. The sum over the ranks stays the same.

        Each rank sends and receives about as much as it holds.
        """
        messages = [b""] * ranks.count
        if self.parts:
            keys, rows = self.whole()
            owners, array = _hashes(keys) % ranks.count, rows.cpu().numpy()
            shares = (owners == rank for rank in range(ranks.count))
            messages = [_encode(keys[share], array[share]) for share in shares]
        parts = [_decode(message) for message in ranks.exchange(messages) if message]
        self.parts = [Part(keys, rows.to(self.no_rows)) for keys, rows in parts]
        self.joined = ranks


def summed(parts: Sequence[Part]) -> Part:
    """Several parts as one, with each key's rows added."""
    if len(parts) == 1:
        return parts[0]
    keys = Keys.joined([part.keys for part in parts])
    first = parts[0].rows
    total = first.new_zeros((len(keys.distinct), *first.shape[1:]))
    places = torch.from_numpy(keys.positions).to(first.device)
    # One part at a time, as its keys are distinct, so that a GPU adds in a fixed order.
    for part, positions in zip(parts, places.split([len(it.keys) for it in parts]), strict=True):
        total.index_add_(0, positions, part.rows.to(first.device))
    return Part(keys.distinct, total)


def _hashes(keys: Numbers) -> Numbers:
    """The same in every process, and spread evenly even if the keys have a common stride."""
    if keys.dtype.hasobject:
        return np.fromiter(map(zlib.crc32, keys), np.uint64, len(keys))
    return (keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)


def _encode(keys: Numbers, rows: Numbers) -> bytes:
    """Arrays as in .npy files, end to end."""
    arrays = [keys, rows]
    if keys.dtype.hasobject:
        strings = Strings.from_bytes(DType.BYTES, keys.tolist())
        arrays = [strings.data, strings.lengths, rows]
    message = io.BytesIO()
    for array in arrays:
        np.save(message, array, allow_pickle=False)
    return message.getvalue()


def _decode(data: bytes) -> Part:
    message = io.BytesIO(data)
    keys = np.load(message, allow_pickle=False)
    # No integer key is this narrow.
    if keys.dtype == np.uint8:
        lengths = np.load(message, allow_pickle=False)
        keys = as_objects(Strings.from_lengths(DType.BYTES, keys, lengths).to_bytes())
    return Part(keys, torch.from_numpy(np.load(message, allow_pickle=False)))
