"""The builder of a batch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence, Set
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tensortable._arrays.sources import is_array
from tensortable._handles.embedding import Embedding
from tensortable._handles.handle import Handle, target_of
from tensortable._handles.table import Table
from tensortable._operations import reads, writes
from tensortable._operations.reads import ReadStep, WriteStep
from tensortable._operations.target import Target
from tensortable._session import Context, Session
from tensortable._values import CombinerName, Default, Keys
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.batches_pb2 import Rank, WriteBatchRequest
from tensortable_core.wire.reads import FIND, LOOKUP, POOL

TableT = TypeVar("TableT")
EmbeddingT = TypeVar("EmbeddingT")


class Steps(Generic[TableT, EmbeddingT]):
    """The steps of a batch, for the handles of either the blocking or the asyncio client."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._steps: list[ReadStep | WriteStep] = []

    def find(
        self,
        table: TableT,
        keys: Keys,
        default: Default = None,
        *,
        fields: Sequence[str] | None = None,
    ) -> Self:
        target = self._target_of(table, (Table,))
        return self._add(
            ReadStep(
                target, FIND, (frozen(default), False, copy.copy(fields), False), (frozen(keys),)
            )
        )

    def find_with_mask(
        self, table: TableT, keys: Keys, default: Default, *, fields: Sequence[str] | None = None
    ) -> Self:
        """Its result is the pair (values, found)."""
        target = self._target_of(table, (Table,))
        return self._add(
            ReadStep(
                target, FIND, (frozen(default), True, copy.copy(fields), False), (frozen(keys),)
            )
        )

    def find_arrow(self, table: TableT, keys: Keys, fields: Sequence[str] | None = None) -> Self:
        target = self._target_of(table, (Table,))
        return self._add(
            ReadStep(target, FIND, (None, False, copy.copy(fields), True), (frozen(keys),))
        )

    def lookup(
        self, embedding: EmbeddingT, ids: ArrayLike, *, max_norm: float | None = None
    ) -> Self:
        target = self._target_of(embedding, (Embedding,))
        return self._add(ReadStep(target, LOOKUP, (frozen(max_norm),), (frozen(ids),)))

    def pool(
        self,
        resource: TableT | EmbeddingT,
        ids: ArrayLike,
        offsets: ArrayLike | None = None,
        *,
        combiner: CombinerName = "sum",
        weights: ArrayLike | None = None,
        max_norm: float | None = None,
        padding_id: int | None = None,
        missing: Literal["skip"] | None = None,
    ) -> Self:
        """`padding_id` is for embeddings, and `missing` for tables."""
        options = tuple(map(frozen, (combiner, max_norm, padding_id, missing)))
        arrays = (frozen(ids), frozen(offsets), frozen(weights))
        return self._add(
            ReadStep(self._target_of(resource, (Table, Embedding)), POOL, options, arrays)
        )

    def apply_gradients(
        self,
        resource: TableT | EmbeddingT,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        lr: float | None = None,
    ) -> Self:
        """Its result is None."""
        given = frozen({"keys": keys, "gradients": gradients, "lr": lr})
        target = self._target_of(resource, (Table, Embedding))
        return self._add(WriteStep(target, partial(writes.gradients_request, **given)))

    def _run(self, timeout: float | None) -> list[Any]:
        return _run_steps(self._session.begin(timeout), self._steps.copy())

    def _submit(self, context: Context, rank: Rank | None = None) -> Future[list[Any]]:
        """Runs the steps on another thread, and keeps their pins until they are done."""
        targets = dict.fromkeys(step.target for step in self._steps)
        loans = {target: target.lend() for target in targets}
        steps = [step._replace(target=loans[step.target]) for step in self._steps]

        def job() -> list[Any]:
            try:
                return _run_steps(context, steps, rank)
            finally:
                steps.clear()
                loans.clear()

        return self._session.submit(job, context.deadline)

    def _add(self, step: ReadStep | WriteStep) -> Self:
        self._steps.append(step)
        return self

    def _target_of(self, handle: object, kinds: tuple[type[Handle], ...]) -> Target:
        if not isinstance(handle, kinds):
            expected = " or ".join(kind.__name__ for kind in kinds)
            raise bad_argument("the step's resource", f"a handle of the type {expected}", handle)
        if handle._session is self._session:
            return handle._target
        return target_of(handle, self._session, "the step's resource")

    def __repr__(self) -> str:
        return f"<Batch of {len(self._steps)} steps>"


class Batch(Steps[Table, Embedding]):
    """Many calls in one round trip, with all their names resolved at one instant.

    Made by `Client.batch`. Each step takes the arguments of the handle's own call, copies them,
    and returns the batch. If one step fails, the whole batch raises. A read sees the steps before
    it, and everything is validated before anything is written.
    """

    def run(self, *, timeout: float | None = None) -> list[Any]:
        """The result of each step, in order."""
        return self._run(timeout)

    def submit(self, *, timeout: float | None = None) -> Future[list[Any]]:
        """`run` in the background, with `timeout` counted from now.

        A pinned handle may be closed meanwhile.
        """
        return self._submit(self._session.begin(timeout))


def _run_steps(
    context: Context, steps: list[ReadStep | WriteStep], rank: Rank | None = None
) -> list[Any]:
    """Runs the steps, and gives each one's result as the handle's own call would."""
    if WriteStep not in map(type, steps):
        return reads.run(context, steps, is_batch=True)
    # A restart that cuts the writes short also ends the pins, and the call that follows the new
    # pins has a new write id. The batch's id stays the same.
    batch_id = context.connection.batch_ids.borrow()
    try:
        writing = WriteBatchRequest(batch_id=batch_id, rank=rank)
        return reads.run(context, steps, is_batch=True, writing=writing)
    finally:
        context.connection.batch_ids.give_back(batch_id)


def frozen(given: Any) -> Any:
    """The same data, safe from whatever its owner does to it next."""
    if type(given) is np.ndarray and not given.dtype.hasobject:
        return given.copy()
    if given is None or isinstance(given, int | float | str | bytes):
        return given
    if isinstance(given, Mapping):
        return {name: frozen(value) for name, value in given.items()}
    if isinstance(given, list | tuple | Set):
        is_flat = set(map(type, given)) <= {int, float, str, bytes}
        items = list(given) if is_flat else [frozen(item) for item in given]
        # A tuple is one composite key, where a list is many keys.
        return tuple(items) if isinstance(given, tuple) else items
    if isinstance(given, memoryview):
        return np.array(given)
    if hasattr(type(given), "detach"):
        return given.detach().clone()
    try:
        return copy.deepcopy(given)
    except (TypeError, copy.Error):
        # Nothing that can be converted, so the conversion will say what is wrong with it.
        return np.array(given) if is_array(given) else given
