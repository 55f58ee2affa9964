"""Reading the rows of several modules in one round trip, and ahead of time."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableMapping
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
    results: dict[int, Fetched] = {}
    # By client, and then by resource: the features' numbers.
    wanted: dict[Hashable, dict[Hashable, list[int]]] = {}
    keys: dict[int, Keys] = {}
    for number, feature in enumerate(features):
        is_pair = isinstance(feature, tuple | list) and len(feature) == 2
        if not (is_pair and isinstance(feature[0], RemoteModule)):
            raise bad_argument("each feature", "a pair of a remote module and its keys", feature)
        module, given = feature
        if isinstance(given, Fetched):
            module._check_own(given)
            results[number] = given
            continue
        keys[number], resource = module._keys_of(given), module.resource
        if isinstance(resource, Table | Embedding):
            of_client = wanted.setdefault(last_seen(resource).client, {})
            of_client.setdefault(route_of(resource), []).append(number)
        else:
            read = functools.partial(module._read, keys[number].distinct)
            results[number] = Fetched(module, given, keys[number], read)
    for of_client in wanted.values():
        groups = [[(features[n][0], keys[n]) for n in numbers] for numbers in of_client.values()]
        numbers = [number for group in of_client.values() for number in group]
        for number, rows in zip(numbers, _submit(groups), strict=True):
            module, given = features[number]
            results[number] = Fetched(module, given, keys[number], rows)
    return tuple(results[number] for number in range(len(features)))


_uncompiled_fetch = torch.compiler.disable(_fetch)


def _submit(groups: list[list[tuple[Any, Keys]]]) -> list[Callable[[], Numbers]]:
    """Reads each group's keys as one step. For each member, what waits for its distinct rows."""
    batch = batch_for(groups[0][0][0].resource)
    parts: list[tuple[int, Numbers | None]] = []
    for number, group in enumerate(groups):
        resource, distinct = group[0][0].resource, group[0][1].distinct
        if len(group) == 1:
            parts.append((number, None))
        else:
            joined, start = Keys.joined([keys.distinct for _, keys in group]), 0
            distinct = joined.distinct
            for _, keys in group:
                parts.append((number, joined.positions[start : start + len(keys.distinct)]))
                start += len(keys.distinct)
        if isinstance(resource, Table):
            batch.find(resource, distinct)
        else:
            batch.lookup(resource, distinct)
    answers = batch.submit()
    for group in groups:
        for module, _ in group:
            module._fetches.add(answers)
            answers.add_done_callback(module._fetches.discard)
    return [functools.partial(_rows, answers, *part) for part in parts]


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
