"""Reads as custom ops, which torch.compile keeps in its graph.

A graph's shapes cannot depend on how many keys are distinct, so these ops leave room for all.
"""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from tensortable.adapters import spec_of, to_integers
from tensortable.torch._reads import Read, Source, check_source, holder_of, start
from tensortable_core.parameters import bad_argument


class Traced(NamedTuple):
    """What a graph has read for one module. It takes the place of a `Fetched`."""

    source: Source
    # The distinct keys' rows, and each key's position among them.
    rows: Any
    positions: Any
    # How many keys are distinct, and then those keys.
    distinct: Any
    device: Any


def read_in_graph(sources: list[Source], keys: list[Any], tickets: list[Any]) -> list[Any]:
    """Three tensors for each source, as in `Traced`. A ticket is the source's, or a Fetched's."""
    likes = [
        torch.empty((0, *source.row_shape), dtype=source.working_dtype, device="cpu")
        for source in sources
    ]
    results: list[Any] = _read([source.ticket for source in sources], tickets, keys, likes)
    return results


# torch 2.4 cannot infer a schema from `list`.
_READ = "(Tensor[] sources, Tensor[] tickets, Tensor[] keys, Tensor[] likes) -> Tensor[]"


@torch.library.custom_op("tensortable::read", mutates_args=(), schema=_READ)  # type: ignore[untyped-decorator]
def _read(
    sources: list[Tensor], tickets: list[Tensor], keys: list[Tensor], likes: list[Tensor]
) -> list[Tensor]:
    holders = [holder_of(ticket) for ticket in tickets]
    pairs = zip(holders, keys, strict=True)
    reads = [it if isinstance(it, Read) else Read(it, given) for it, given in pairs]
    start([read for read in reads if not read.pieces], blocking=True)
    results = _read_results(sources, tickets, keys, likes)
    for number, read in enumerate(reads):
        check_source(read, cast(Source, holder_of(sources[number])))
        rows, positions, distinct = results[3 * number : 3 * number + 3]
        found = read.rows()
        rows[: len(found)] = found
        positions.copy_(read.positions)
        count = len(read.keys.distinct)
        distinct.numpy()[0] = count
        distinct.numpy()[1 : 1 + count] = read.keys.distinct.astype(np.int64)
    return results


def _read_results(sources: Any, tickets: Any, keys: Any, likes: Any) -> list[Any]:
    results = []
    for given, like in zip(keys, likes, strict=True):
        # The one more is for the padding row, or for the count.
        room = given.numel() + 1
        results.append(like.new_zeros((room, *like.shape[1:])))
        results.append(like.new_zeros(given.shape, dtype=torch.int64))
        results.append(like.new_zeros(room, dtype=torch.int64))
    return results


_read.register_fake(_read_results)


@torch.library.custom_op("tensortable::track", mutates_args=())  # type: ignore[untyped-decorator]
def track_in_graph(rows: Tensor, placeholder: Tensor, distinct: Tensor, source: Tensor) -> Tensor:
    """The same rows, whose gradient goes to the source."""
    return rows.clone()


@torch.library.custom_op("tensortable::offer", mutates_args=())  # type: ignore[untyped-decorator]
def _offer(grad: Tensor, placeholder: Tensor, distinct: Tensor, source: Tensor) -> Tensor:
    """Returns the placeholder's empty gradient, which keeps the compiler from dropping this op."""
    owner = cast(Source, holder_of(source))
    count = int(distinct[0])
    keys = distinct.numpy()[1 : 1 + count].astype(spec_of(owner.resource).key_dtype.numpy)
    if owner.gradient:
        # A compiled graph uses its buffers again.
        owner.gradient.offer(keys, grad[owner.padding_rows :][:count].clone())
    return torch.empty_like(placeholder)


track_in_graph.register_fake(lambda rows, *_: torch.empty_like(rows))
_offer.register_fake(lambda _grad, placeholder, *_: torch.empty_like(placeholder))
track_in_graph.register_autograd(
    lambda ctx, grad: (None, _offer(grad, *ctx.saved_tensors), None, None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[1:]),
)


class Track(torch.autograd.Function):  # type: ignore[misc]
    """`track_in_graph` outside a graph, where an op's dispatch and its copies would be waste."""

    @staticmethod
    def forward(ctx: Any, rows: Any, placeholder: Any, keys: Any, source: Source) -> Any:
        ctx.kept = placeholder, keys, source
        return rows.detach()

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        placeholder, keys, source = ctx.kept
        source.gradient.offer(keys, grad[1:] if source.padding_rows else grad)
        return None, torch.empty_like(placeholder), None, None


def checked_offsets(given: Any, count: int, *, is_closed: bool) -> Any:
    """torch's kernels trust them, and can answer wrongly or read out of bounds."""
    offsets = to_integers(given.cpu() if torch.is_tensor(given) else given, "offsets")
    bounds = offsets.astype(np.int64).reshape(-1)
    closed = bounds if is_closed else np.append(bounds, count)
    is_whole = offsets.ndim == 1 and len(closed) and closed[0] == 0 and closed[-1] == count
    if not is_whole or (closed[1:] < closed[:-1]).any():
        end = "end at" if is_closed else "not pass"
        expected = f"1-D, start at 0, never decrease, and {end} the {count:,} keys"
        raise bad_argument("offsets", expected, offsets)
    return torch.from_numpy(bounds)


@torch.library.custom_op("tensortable::checked_offsets", mutates_args=())  # type: ignore[untyped-decorator]
def checked_offsets_in_graph(offsets: Tensor, count: int, is_closed: bool) -> Tensor:
    return checked_offsets(offsets, count, is_closed=is_closed)


checked_offsets_in_graph.register_fake(
    lambda offsets, *_: torch.empty(offsets.numel(), dtype=torch.int64, device="cpu")
)
