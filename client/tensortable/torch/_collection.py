"""Many embedding bags behind one module, which takes TorchRec's jagged form."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch

from tensortable.adapters import to_integers
from tensortable.torch._features import Feature, fetch_all
from tensortable.torch._modules import RemoteEmbeddingBag
from tensortable.torch._reads import Resource
from tensortable_core.parameters import bad_argument


class Jagged(NamedTuple):
    """The bags of several features, laid out as in TorchRec's KeyedJaggedTensor."""

    # The features' names.
    keys: Sequence[str]
    # All the ids of the first feature, bag after bag, and then those of the next.
    values: Any
    # The length of each bag, in that order. Each feature has the same number of bags.
    lengths: Any
    # One for each id.
    weights: Any = None


class Split(NamedTuple):
    """A batch as each feature's arguments for its bag."""

    ids: list[Any]
    offsets: list[Any]
    weights: list[Any]


class RemoteEmbeddingBagCollection(torch.nn.Module):  # type: ignore[misc]
    """Pools the bags of many features, and reads all their tables in one round trip.

    `features` maps each name to a resource, which is pooled by `mode`, or to a
    `RemoteEmbeddingBag`. Features may share either.
    """

    def __init__(
        self,
        features: Mapping[str, Resource | RemoteEmbeddingBag],
        *,
        mode: Literal["sum", "mean", "max"] = "sum",
    ) -> None:
        super().__init__()
        if not isinstance(features, Mapping) or not features:
            raise bad_argument("features", "a mapping from names to resources or bags", features)
        distinct = list({id(given): given for given in features.values()}.values())
        self.bags = torch.nn.ModuleList(
            it if isinstance(it, RemoteEmbeddingBag) else RemoteEmbeddingBag(it, mode=mode)
            for it in distinct
        )
        numbers = {id(given): number for number, given in enumerate(distinct)}
        self._bag_numbers = {name: numbers[id(given)] for name, given in features.items()}

    def forward(
        self, keys: Any, values: Any = None, lengths: Any = None, weights: Any = None
    ) -> dict[str, Any]:
        """Each feature's pooled rows, by name. Features that it does not have are ignored.

        It takes the fields of a `Jagged`, or one `Jagged` or KeyedJaggedTensor.
        """
        split = self._split(keys if values is None else Jagged(keys, values, lengths, weights))
        fetched = fetch_all(self._features(split), blocking=True)
        return {
            name: self.bags[number](fetched[place], split.offsets[place], split.weights[place])
            for place, (name, number) in enumerate(self._bag_numbers.items())
        }

    def _features(self, split: Split) -> list[Feature]:
        pairs = zip(self._bag_numbers.values(), split.ids, strict=True)
        return [(self.bags[number]._source, ids) for number, ids in pairs]

    def _split(self, given: Any) -> Split:
        if isinstance(given, Split):
            return given
        names, values, lengths, weights = _as_jagged(given)
        names = list(names)
        if len(set(names)) < len(names) or any(name not in names for name in self._bag_numbers):
            expected = f"distinct, and include {list(self._bag_numbers)}"
            raise bad_argument("the features' names", expected, names)
        if not torch.is_tensor(lengths) or lengths.is_floating_point():
            lengths = torch.tensor(to_integers(lengths, "lengths"))
        if lengths.ndim != 1 or lengths.shape[0] % len(names):
            expected = f"1-D, with as many bags for each of the {len(names)} features"
            raise bad_argument("lengths' shape", expected, tuple(lengths.shape))
        lengths = lengths.cpu().reshape(len(names), lengths.shape[0] // len(names))
        offsets = torch.nn.functional.pad(lengths.cumsum(1), (1, 0))
        counts = offsets[:, -1].tolist()
        ids = _cut(values, counts, "values")
        shares = [None] * len(names) if weights is None else _cut(weights, counts, "weights")
        split = Split([], [], [])
        for name, number in self._bag_numbers.items():
            place, is_closed = names.index(name), self.bags[number].include_last_offset
            split.ids.append(ids[place])
            split.offsets.append(offsets[place] if is_closed else offsets[place, :-1])
            split.weights.append(shares[place])
        return split


def _as_jagged(given: Any) -> Jagged:
    if isinstance(given, tuple) and len(given) in (3, 4):
        return Jagged(*given)
    if not hasattr(given, "weights_or_none"):
        raise bad_argument("the batch", "a Jagged or a KeyedJaggedTensor", type(given))
    if hasattr(given, "variable_stride_per_key") and given.variable_stride_per_key():
        raise bad_argument("the batch", "one with as many bags for each feature", type(given))
    return Jagged(given.keys(), given.values(), given.lengths(), given.weights_or_none())


def _cut(items: Any, counts: list[int], what: str) -> list[Any]:
    """The items in runs of these counts."""
    if torch.compiler.is_compiling() and torch.is_tensor(items):
        # A graph cannot branch on the counts, and its split checks them as it runs.
        return list(items.split(counts))
    if min(counts) < 0 or sum(counts) != len(items):
        expected = f"0 or more, and add up to the {len(items):,} {what}"
        raise bad_argument("lengths", expected, f"a sum of {sum(counts):,}")
    bounds = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [items[start:end] for start, end in bounds]
