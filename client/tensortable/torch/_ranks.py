"""What the ranks of a process group tell each other. It is JSON and plain arrays, never pickles."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from grpc import StatusCode

from tensortable_core.errors import TensorTableError, error_from_status
from tensortable_core.parameters import bad_argument


def check_group(group: Any) -> None:
    if group is not None and not (dist.is_available() and isinstance(group, dist.ProcessGroup)):
        raise bad_argument("group", "a process group that this rank is in", group)


def together(ranks: Ranks | None) -> contextlib.AbstractContextManager[list[Any]]:
    """`Ranks.together`, which does nothing in a process that steps alone."""
    if ranks is None:
        return contextlib.nullcontext([])
    return ranks.together()


class Ranks:
    """Collectives on messages of any length. Every rank must make the same calls."""

    def __init__(self, group: Any, device: Any) -> None:
        """`device` is the model's, and carries the messages if the group cannot use the CPU."""
        self.group = group
        self.own: int = dist.get_rank(group)
        self.count: int = dist.get_world_size(group)
        # Such as "cpu:gloo,cuda:nccl". get_backend() is "undefined" unless the user named one.
        kinds = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
        self._device = "cpu" if "cpu" in kinds else device if device.type in kinds else kinds[0]

    def exchange(self, messages: Sequence[bytes]) -> list[bytes]:
        """Sends each rank its message, and returns what each rank sent to this one."""
        sizes = [len(message) for message in messages]
        their_sizes = self._all_to_all(torch.tensor(sizes, device="cpu"), [1] * self.count)
        data = torch.from_numpy(np.frombuffer(b"".join(messages), np.uint8).copy())
        received = self._all_to_all(data, sizes, their_sizes.tolist())
        return [part.numpy().tobytes() for part in received.split(their_sizes.tolist())]

    def share(self, value: Any) -> list[Any]:
        """Every rank's value, in rank order."""
        return list(map(json.loads, self.exchange([json.dumps(value).encode()] * self.count)))

    @contextlib.contextmanager
    def together(self) -> Iterator[list[Any]]:
        """Waits for every rank to end the block. If it raises on any rank, it raises on all.

        What the block adds to the list is shared: the list then has every rank's, in rank order.
        """
        values: list[Any] = []
        try:
            yield values
        except Exception as error:
            known = error if isinstance(error, TensorTableError) else TensorTableError(repr(error))
            self.share([[], [known.code.name, str(known), known.reason]])
            raise
        outcomes = self.share([values, None])
        for rank, (_, failure) in enumerate(outcomes):
            if failure:
                code, message, reason = failure
                raise error_from_status(StatusCode[code], f"on rank {rank}: {message}", reason)
        values[:] = [value for theirs, _ in outcomes for value in theirs]

    def _all_to_all(self, data: Any, sizes: list[int], wanted: list[int] | None = None) -> Any:
        wanted = wanted or sizes
        received = torch.empty(sum(wanted), dtype=data.dtype, device=self._device)
        dist.all_to_all_single(received, data.to(self._device), wanted, sizes, self.group)
        return received.cpu()
