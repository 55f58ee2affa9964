"""Reading the rows of several modules in one round trip, and ahead of time."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from tensortable.torch._collection import RemoteEmbeddingBagCollection, Split
from tensortable.torch._features import Feature, fetch_all
from tensortable.torch._modules import RemoteEmbedding, RemoteEmbeddingBag, RemoteModule
from tensortable_core.parameters import bad_argument

_Module = RemoteEmbedding | RemoteEmbeddingBag | RemoteEmbeddingBagCollection


def fetch(*features: tuple[_Module, Any]) -> tuple[Any, ...]:
    """Starts one round trip for all these (module, keys) pairs, and does not wait for it.

    Give each result to its module in place of the keys: that call waits, and raises if the read
    failed. Keys that are already fetched come back as they are. The rows show every step that had
    returned before this call, and none that this process starts after it.
    """
    wanted: list[Feature] = []
    splits: list[Split | None] = []
    for feature in features:
        is_pair = isinstance(feature, (tuple, list)) and len(feature) == 2
        if is_pair and isinstance(feature[0], RemoteModule):
            wanted.append((feature[0]._source, feature[1]))
            splits.append(None)
        elif is_pair and isinstance(feature[0], RemoteEmbeddingBagCollection):
            batch = feature[0]._split(feature[1])
            wanted.extend(feature[0]._features(batch))
            splits.append(batch)
        else:
            raise bad_argument("each feature", "a pair of a remote module and its keys", feature)
    fetched, results, start = fetch_all(wanted, blocking=False), [], 0
    for split in splits:
        end = start + (1 if split is None else len(split.ids))
        own = fetched[start:end]
        results.append(own[0] if split is None else Split(own, split.offsets, split.weights))
        start = end
    return tuple(results)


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
