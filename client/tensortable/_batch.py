"""The builder of a batch."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from tensortable._arrays.sources import frozen
from tensortable._handles.embedding import Embedding
from tensortable._handles.handle import Handle, target_of
from tensortable._handles.table import Table
from tensortable._plans import batches, reads, training
from tensortable._plans.batches import BatchStep
from tensortable._plans.repeats import variant_of
from tensortable._plans.target import Target
from tensortable._transport.retries import Deadline
from tensortable._transport.session import Session
from tensortable._values import CombinerName, Default
from tensortable_core.parameters import bad_argument


class Batch:
    """Many calls in one round trip, with all their names resolved at one instant.

    Made by `Client.batch`. Each step takes the arguments of the handle's own call, copies them,
    and returns the batch. If one step fails, the whole batch raises. A read sees the steps before
    it, and everything is validated before anything is written.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._steps: list[BatchStep] = []
        self._strict = session.settings.strict

    def find(self, table: Table, keys: ArrayLike, default: Default = None) -> Self:
        arguments = {"keys": keys, "default": default, "strict": self._strict}
        return self._add_read(table, Table, reads.find, arguments, "keys", variant_of(default))

    def find_with_mask(self, table: Table, keys: ArrayLike, default: Default) -> Self:
        """Its result is the pair (values, found)."""
        return self._add(
            table,
            (Table,),
            reads.find,
            keys=keys,
            default=default,
            with_mask=True,
            strict=self._strict,
        )

    def lookup(
        self, embedding: Embedding, ids: ArrayLike, *, max_norm: float | None = None
    ) -> Self:
        arguments, variant = {"ids": ids, "max_norm": max_norm}, "" if max_norm is None else None
        return self._add_read(embedding, Embedding, reads.lookup, arguments, "ids", variant)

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
        """`padding_id` is for embeddings, and `missing` for tables."""
        return self._add(
            resource,
            (Table, Embedding),
            reads.pool,
            keys=ids,
            offsets=offsets,
            combiner=combiner,
            weights=weights,
            max_norm=max_norm,
            padding_id=padding_id,
            missing=missing,
            strict=self._strict,
        )

    def apply_gradients(
        self,
        resource: Table | Embedding,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        lr: float | None = None,
    ) -> Self:
        """Its result is None."""
        return self._add(
            resource,
            (Table, Embedding),
            training.gradients_request,
            keys=keys,
            gradients=gradients,
            lr=lr,
            strict=self._strict,
        )

    def run(self, *, timeout: float | None = None) -> list[Any]:
        """The result of each step, in order."""
        return self._run(self._steps.copy(), timeout)

    def submit(self, *, timeout: float | None = None) -> Future[list[Any]]:
        """`run` in the background, with `timeout` counted from now.

        A pinned handle may be closed meanwhile.
        """
        return self._submit(self._session.deadline(timeout))

    def _submit(self, deadline: Deadline) -> Future[list[Any]]:
        targets = dict.fromkeys(step.target for step in self._steps)
        loans = {target: target.lend() for target in targets}
        steps = [step._replace(target=loans[step.target]) for step in self._steps]

        def job() -> list[Any]:
            try:
                return self._run(steps, deadline)
            finally:
                steps.clear()
                loans.clear()

        return self._session.submit(job, deadline)

    def _add(
        self,
        handle: Handle,
        kinds: tuple[type[Handle], ...],
        make: Callable[..., batches.Prepared],
        **arguments: Any,
    ) -> Self:
        self._steps.append(BatchStep(self._target_of(handle, kinds), make, frozen(arguments)))
        return self

    def _add_read(
        self,
        handle: Handle,
        kind: type[Handle],
        make: Callable[..., reads.Read],
        arguments: dict[str, Any],
        keys_argument: str,
        variant: Hashable,
    ) -> Self:
        """With a variant, all its arguments but the keys are immutable."""
        if variant is None or type(arguments[keys_argument]) is not np.ndarray:
            return self._add(handle, (kind,), make, **arguments)
        target = self._target_of(handle, (kind,))
        keys = arguments[keys_argument] = frozen(arguments[keys_argument])
        self._steps.append(BatchStep(target, make, arguments, handle._repeats, variant, keys))
        return self

    def _target_of(self, handle: Handle, kinds: tuple[type[Handle], ...]) -> Target:
        if not isinstance(handle, kinds):
            expected = " or ".join(kind.__name__ for kind in kinds)
            raise bad_argument("the step's resource", f"a handle of the type {expected}", handle)
        return target_of(handle, self._session, "the step's resource")

    def _run(self, steps: list[BatchStep], timeout: float | Deadline | None) -> list[Any]:
        writes = any(step.make is training.gradients_request for step in steps)
        answers = self._session.run(
            lambda context: batches.run(context, steps, writes=writes), timeout
        )
        return [arrays[0] if len(arrays) == 1 else tuple(arrays) or None for arrays in answers]

    def __repr__(self) -> str:
        return f"<Batch of {len(self._steps)} steps>"
