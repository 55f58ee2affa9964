"""Reading the rows of several modules in one round trip, and ahead of time."""

from __future__ import annotations

import copy
import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping, MutableMapping
from concurrent.futures import Future
from typing import Any

import torch

from tensortable import Embedding, Table
from tensortable.adapters import batch_for, last_seen
from tensortable.torch._keys import Keys
from tensortable.torch._modules import Fetched, RemoteEmbedding, RemoteEmbeddingBag, RemoteModule
from tensortable.torch._resources import route_of
from tensortable_core.arrays import Numbers
from tensortable_core.parameters import bad_argument

_Module = RemoteEmbedding | RemoteEmbeddingBag
# The modules that read one resource, each with its keys.
_Group = list[tuple[Any, Fetched]]


def fetch(*features: tuple[_Module, Any]) -> tuple[Fetched, ...]:
    """Starts one round trip for all these (module, keys) pairs, and does not wait for it.

    Give each result to its module in place of the keys: that call waits, and raises if the read
    failed. Keys that are already fetched come back as they are. The rows show every step that had
    returned before this call, and none that this process starts after it.
    """
    fetched: tuple[Fetched, ...] = _uncompiled_fetch(features)
    return fetched


def _fetch(features: tuple[Any, ...]) -> tuple[Fetched, ...]:
    """Starts one batch for each client, with one step for each resource."""
    results = []
    # By client, and then by resource.
    wanted: dict[Hashable, dict[Hashable, _Group]] = {}
    for feature in features:
        is_pair = isinstance(feature, tuple | list) and len(feature) == 2
        if not (is_pair and isinstance(feature[0], RemoteModule)):
            raise bad_argument("each feature", "a pair of a remote module and its keys", feature)
        module, given = feature
        results.append(fetched := module._fetched(given))
        if fetched is not given and isinstance(module.resource, Table | Embedding):
            of_client = wanted.setdefault(last_seen(module.resource).client, {})
            of_client.setdefault(route_of(module.resource), []).append((module, fetched))
    for of_client in wanted.values():
        _submit(list(of_client.values()))
    return tuple(results)


_uncompiled_fetch = torch.compiler.disable(_fetch)


def _submit(groups: list[_Group]) -> None:
    """Reads each group's keys as one step of a batch, and has each Fetched wait for that."""
    batch = batch_for(groups[0][0][0].resource)
    places: list[tuple[Any, Fetched, int, Numbers | None]] = []
    for step, group in enumerate(groups):
        parts = [fetched._keys.distinct for _, fetched in group]
        joined, start = Keys.joined(parts) if len(parts) > 1 else None, 0
        for (module, fetched), part in zip(group, parts, strict=True):
            positions = joined.positions[start : start + len(part)] if joined else None
            places.append((module, fetched, step, positions))
            start += len(part)
        resource = group[0][0].resource
        read = batch.find if isinstance(resource, Table) else batch.lookup
        read(resource, joined.distinct if joined else parts[0])
    answers = batch.submit()
    for module, fetched, step, positions in places:
        fetched._rows = functools.partial(_rows, answers, step, positions)
        module._fetches.add(answers)
        answers.add_done_callback(module._fetches.discard)


def _rows(answers: Future[list[Any]], step: int, positions: Numbers | None) -> Numbers:
    rows: Numbers = answers.result()[step]
    return rows if positions is None else rows.take(positions, axis=0)


def prefetch(batches: Iterable[Any], modules: Mapping[Any, _Module]) -> Iterator[Any]:
    """Each batch with `batch[name]` fetched for `modules[name]`, while the one before is in use.

    Batches are dicts, lists or tuples. A batch's rows are read before the step of the batch before
    it, so they are exactly one step old.
    """
    if not isinstance(modules, Mapping):
        raise bad_argument("modules", "a mapping from a batch's names or indexes", modules)
    return _one_ahead(_with_fetched(batch, modules) for batch in batches)


def _one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Yields each item once the next has been drawn."""
    for current in items:
        for following in items:
            yield current
            current = following  # noqa: PLW2901
        yield current


def _with_fetched(batch: Any, modules: Mapping[Any, _Module]) -> Any:
    if not isinstance(batch, MutableMapping | list | tuple):
        raise bad_argument("each batch", "a dict, a list or a tuple", type(batch))
    result = list(batch) if isinstance(batch, tuple) else copy.copy(batch)
    fetched = fetch(*((module, result[name]) for name, module in modules.items()))
    for name, keys in zip(modules, fetched, strict=True):
        result[name] = keys
    # A named tuple has _make.
    return getattr(batch, "_make", tuple)(result) if isinstance(batch, tuple) else result
