"""The builder of a batch."""

from __future__ import annotations

import asyncio
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from tensortable import _batch
from tensortable._transport.deadlines import Cancellation
from tensortable._values import CombinerName, Default
from tensortable.aio._bridge import Wrapper, awaitable, unwrapped
from tensortable.aio._handles import Embedding, Table


class Batch(Wrapper[_batch.Batch]):
    """As `tt.Batch`. Its steps make no call, so only `run` is awaited."""

    def find(self, table: Table, keys: ArrayLike, default: Default = None) -> Self:
        self._blocking.find(unwrapped(table), keys, default)
        return self

    def find_with_mask(self, table: Table, keys: ArrayLike, default: Default) -> Self:
        self._blocking.find_with_mask(unwrapped(table), keys, default)
        return self

    def lookup(
        self, embedding: Embedding, ids: ArrayLike, *, max_norm: float | None = None
    ) -> Self:
        self._blocking.lookup(unwrapped(embedding), ids, max_norm=max_norm)
        return self

    def pool(
        self,
        resource: Table | Embedding,
        ids: ArrayLike,
        offsets: ArrayLike | None = None,
        *,
        combiner: CombinerName = "sum",
        weights: ArrayLike | None = None,
        max_norm: float | None = None,
        padding_id: int | None = None,
        missing: Literal["skip"] | None = None,
    ) -> Self:
        self._blocking.pool(
            unwrapped(resource),
            ids,
            offsets,
            combiner=combiner,
            weights=weights,
            max_norm=max_norm,
            padding_id=padding_id,
            missing=missing,
        )
        return self

    def apply_gradients(
        self,
        resource: Table | Embedding,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        lr: float | None = None,
    ) -> Self:
        self._blocking.apply_gradients(unwrapped(resource), keys, gradients, lr=lr)
        return self

    run = awaitable(_batch.Batch.run)

    def submit(self, *, timeout: float | None = None) -> asyncio.Future[list[Any]]:
        """Starts it now, and gives a future to await later. Cancelling that ends the call."""
        context, cancellation = self._blocking._session.begin(timeout), Cancellation()
        cancellation.adopt(context.deadline)
        future = asyncio.wrap_future(self._blocking._submit(context))
        future.add_done_callback(lambda done: cancellation.cancel() if done.cancelled() else None)
        return future
