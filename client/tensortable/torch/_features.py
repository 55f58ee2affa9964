"""Starting the reads of several features, in a compiled graph or outside one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tensortable.torch._ops import Traced, read_in_graph
from tensortable.torch._reads import Fetched, Source, check_source, start

# A module's source, and its keys, which may be fetched already.
Feature = tuple[Source, Any]


def is_traceable(source: Source, given: Any) -> bool:
    """Whether a graph is being compiled that can hold this read. Strings are not tensors."""
    return (
        torch.compiler.is_compiling()
        and source.has_integer_keys
        and isinstance(given, (torch.Tensor, Fetched, Traced))
    )


def fetch_all(features: Sequence[Feature], *, blocking: bool) -> list[Any]:
    """Each feature's keys, fetched. A graph always waits for its rows."""
    if all(is_traceable(source, given) for source, given in features):
        return trace_all(features)
    fetched: list[Any] = _fetch_all(features, blocking=blocking)
    return fetched


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _fetch_all(features: Sequence[Feature], *, blocking: bool) -> list[Any]:
    results, reads = [], []
    for source, given in features:
        if isinstance(given, Fetched):
            check_source(given._read, source)
        if isinstance(given, Fetched | Traced):
            results.append(given)
        else:
            results.append(fetched := Fetched(source, given))
            reads.append(fetched._read)
    start(reads, blocking=blocking)
    return results


def trace_all(features: Sequence[Feature]) -> list[Traced]:
    sources, keys, tickets = [], [], []
    for source, given in features:
        if not isinstance(given, Traced):
            sources.append(source)
            # Of keys that are fetched, the op needs only the shape.
            keys.append(given._read.positions if isinstance(given, Fetched) else given)
            tickets.append(given._ticket if isinstance(given, Fetched) else source.ticket)
    tensors = read_in_graph(sources, keys, tickets) if sources else []
    results = []
    for source, given in features:
        if isinstance(given, Traced):
            results.append(given)
        else:
            device = given._device if isinstance(given, Fetched) else given.device
            results.append(Traced(source, tensors[0], tensors[1], tensors[2], device))
            tensors = tensors[3:]
    return results
