"""The read methods, which handles and mirrors share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Literal, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensortable._arguments import checked_integer
from tensortable._arrays.heads import head_of
from tensortable._arrays.outputs import Rows
from tensortable._values import CombinerName, Default, Keys, MetricName
from tensortable_core.arrays import Array, Mask, Numbers
from tensortable_core.parameters import bad_argument
from tensortable_core.spec import Spec
from tensortable_core.wire.reads import CONTAINS, FIND, LOOKUP, POOL, ReadOperation

Exclude: TypeAlias = Keys | Collection[Any] | None


class HasLength:
    """Has `len()`. It has no `__getitem__` or `__iter__`, so nothing takes it for a sequence."""

    size: Callable[..., int]

    def __len__(self) -> int:
        return self.size()

    def __bool__(self) -> bool:
        """True even when it is empty, so that `if handle:` makes no call."""
        return True


class _Reads(HasLength, ABC):
    """Something that can run a read or a search."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the rows that a read gives, as last seen. It makes no call."""
        return Rows(self._last_seen()[0].fields, 0).result().dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The number of rows and then a row's shape, as last seen. It makes no call.

        The number is None for a table's handle. `len()` asks the server for it.
        """
        spec, size = self._last_seen()
        return size, *Rows(spec.fields, 0).result().shape[1:]

    @abstractmethod
    def _last_seen(self) -> tuple[Spec, int | None]:
        """The specification, and the size if no write can change it."""

    def top_k(
        self,
        queries: ArrayLike,
        k: int,
        metric: MetricName = "dot",
        exclude: Exclude = None,
        *,
        timeout: float | None = None,
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """The keys and scores of the `k` rows that score highest, for one query or each of a batch.

        It is exact. The best comes first, and equal scores go by key. `exclude` is keys to leave
        out for all the queries, or a list of them for each. If fewer than `k` rows are left, the
        answer is shorter. In a batch, one that is shorter than others ends in scores of -inf.
        """
        return self._top_k((queries, k, metric, exclude), timeout)

    @abstractmethod
    def _top_k(self, given: tuple[Any, ...], timeout: float | None) -> tuple[Numbers, Numbers]: ...

    @abstractmethod
    def _read(
        self,
        operation: ReadOperation,
        options: tuple[Any, ...],
        arrays: tuple[Any, ...],
        out: Any,
        timeout: float | None,
    ) -> Any:
        """The read's result. The methods return it untouched, as in asyncio it is a coroutine."""


class TableReads(_Reads):
    """The reads of a table or of its mirror."""

    def __contains__(self, key: object) -> bool:
        found = self.contains(cast("Keys", [key]))
        if found.shape != (1,):
            raise bad_argument("what `in` looks for", "one key; for many, call contains", key)
        return bool(found[0])

    def head(
        self, n: int = 5, *, timeout: float | None = None
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Up to `n` keys and their values, as from `export`, but with None for a null."""
        n = checked_integer(n, "n", least=0)
        return head_of(*self._open_parts(timeout), n)

    @abstractmethod
    def _open_parts(self, timeout: float | None) -> tuple[Spec, Iterator[list[Array]]]:
        """Starts a scan, which ends when its parts are dropped."""

    def find(
        self,
        keys: Keys,
        default: Default = None,
        *,
        fields: Sequence[str] | None = None,
        out: Any = None,
        timeout: float | None = None,
    ) -> NDArray[Any]:
        """The value of each key.

        A missing key gets `default`: a scalar, one row, one row for each key, `OovBuckets`, or
        for records a mapping by field. With None, the table's initializer answers, and without
        one it raises NotFoundError. A null takes its field's default too, and without one raises
        FailedPreconditionError. `fields` chooses the fields of a record to gather and send.

        `out` is a numpy array or a CPU tensor of the answer's dtype and shape. It is filled and
        returned.
        """
        values: Numbers = self._read(FIND, (default, False, fields, False), (keys,), out, timeout)
        return values

    def find_with_mask(
        self,
        keys: Keys,
        default: Default,
        *,
        fields: Sequence[str] | None = None,
        timeout: float | None = None,
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The values as from `find`, and whether each key was there."""
        options = (default, True, fields, False)
        pair: tuple[Numbers, Mask] = self._read(FIND, options, (keys,), None, timeout)
        return pair

    def find_arrow(
        self, keys: Keys, fields: Sequence[str] | None = None, *, timeout: float | None = None
    ) -> Any:
        """A `pyarrow.Table` with a row for each key, in order. A missing key's row is all null."""
        return self._read(FIND, (None, False, fields, True), (keys,), None, timeout)

    def contains(self, keys: Keys, *, timeout: float | None = None) -> NDArray[np.bool_]:
        """Whether each key is there."""
        found: Mask = self._read(CONTAINS, (), (keys,), None, timeout)
        return found

    def pool(
        self,
        keys: Keys,
        offsets: ArrayLike | None = None,
        *,
        combiner: CombinerName = "sum",
        weights: ArrayLike | None = None,
        max_norm: float | None = None,
        missing: Literal["skip"] | None = None,
        out: Any = None,
        timeout: float | None = None,
    ) -> NDArray[Any]:
        """As `Embedding.pool`. A missing key is as in `find`, unless `missing` is "skip"."""
        options = (combiner, max_norm, None, missing)
        rows: Numbers = self._read(POOL, options, (keys, offsets, weights), out, timeout)
        return rows


class EmbeddingReads(_Reads):
    """The reads of an embedding or of its mirror."""

    def head(self, n: int = 5, *, timeout: float | None = None) -> NDArray[Any]:
        """The first `n` rows, or all if there are fewer."""
        count = min(checked_integer(n, "n", least=0), self.size(timeout=timeout))
        return self.lookup(np.arange(count), timeout=timeout)

    def lookup(
        self,
        ids: ArrayLike,
        *,
        max_norm: float | None = None,
        out: Any = None,
        timeout: float | None = None,
    ) -> NDArray[Any]:
        """The rows, bit for bit, in the shape `ids.shape + matrix.shape[1:]`.

        With `max_norm`, a row whose L2 norm is above it comes back scaled down to it. `out` is as
        in `Table.find`.
        """
        rows: Numbers = self._read(LOOKUP, (max_norm,), (ids,), out, timeout)
        return rows

    def pool(
        self,
        ids: ArrayLike,
        offsets: ArrayLike | None = None,
        *,
        combiner: CombinerName = "sum",
        weights: ArrayLike | None = None,
        max_norm: float | None = None,
        padding_id: int | None = None,
        out: Any = None,
        timeout: float | None = None,
    ) -> NDArray[Any]:
        """One row for each bag `ids[offsets[i]:offsets[i + 1]]`, or for each row of 2-D ids.

        Rows are clipped to `max_norm`, then weighted, then combined. `padding_id` is left out of
        its bags, and an empty bag gives zeros.
        """
        options = (combiner, max_norm, padding_id, None)
        rows: Numbers = self._read(POOL, options, (ids, offsets, weights), out, timeout)
        return rows
