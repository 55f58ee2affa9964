"""The builder of a batch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence, Set
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensortable._arrays.sources import is_array
from tensortable._handles.embedding import Embedding
from tensortable._handles.handle import Handle, target_of
from tensortable._handles.table import Table
from tensortable._operations import reads, writes
from tensortable._operations.previous import Previous
from tensortable._operations.reads import ReadStep, WriteStep
from tensortable._operations.target import Target
from tensortable._session import Context, Session
from tensortable._values import CombinerName, Default, Keys
from tensortable_core.arrays import Mask
from tensortable_core.errors import TensorTableError
from tensortable_core.kernels.links import check_earlier, keys_of_a_write
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.batches_pb2 import Rank, WriteBatchRequest
from tensortable_core.shared_errors import in_step
from tensortable_core.wire.reads import FIND, LOOKUP, POOL

_UNCHANGING = frozenset((type(None), bool, int, float, str, bytes))

TableT = TypeVar("TableT")
EmbeddingT = TypeVar("EmbeddingT")
# The type of the batch after a step that gives an array, one that gives a pair, and any other.
AfterArray = TypeVar("AfterArray")
AfterPair = TypeVar("AfterPair")
AfterOther = TypeVar("AfterOther")

# The type of each of a batch's results: now, after one more step that gives an array, and after one
# that gives a pair. It is Any once the steps differ. A tuple's type would tell each step's apart,
# but its length would be wrong for a batch that goes on to gain steps in a loop.
if TYPE_CHECKING:
    import typing_extensions

    Result = typing_extensions.TypeVar("Result", default=Any)
    WithArray = typing_extensions.TypeVar("WithArray", default=NDArray[Any])
    WithPair = typing_extensions.TypeVar("WithPair", default=tuple[NDArray[Any], Mask])
else:
    Result, WithArray, WithPair = map(TypeVar, ("Result", "WithArray", "WithPair"))


class Steps(Generic[TableT, EmbeddingT, AfterArray, AfterPair, AfterOther]):
    """The steps of a batch, for the handles of either the blocking or the asyncio client."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._steps: list[ReadStep | WriteStep] = []

    def find(
        self,
        table: TableT,
        keys: Keys | Previous,
        default: Default = None,
        *,
        fields: Sequence[str] | None = None,
    ) -> AfterArray:
        self._find(table, keys, default, False, fields, False)
        return cast("AfterArray", self)

    def find_with_mask(
        self,
        table: TableT,
        keys: Keys | Previous,
        default: Default,
        *,
        fields: Sequence[str] | None = None,
    ) -> AfterPair:
        """Its result is the pair (values, found)."""
        self._find(table, keys, default, True, fields, False)
        return cast("AfterPair", self)

    def find_arrow(
        self, table: TableT, keys: Keys | Previous, fields: Sequence[str] | None = None
    ) -> AfterOther:
        self._find(table, keys, None, False, fields, True)
        return cast("AfterOther", self)

    def lookup(
        self, embedding: EmbeddingT, ids: ArrayLike | Previous, *, max_norm: float | None = None
    ) -> AfterArray:
        target = self._target_of(embedding, (Embedding,))
        self._steps.append(ReadStep(target, LOOKUP, (frozen(max_norm),), (self._keys(ids),)))
        return cast("AfterArray", self)

    def pool(
        self,
        resource: TableT | EmbeddingT,
        ids: ArrayLike | Previous,
        offsets: ArrayLike | None = None,
        *,
        combiner: CombinerName = "sum",
        weights: ArrayLike | None = None,
        max_norm: float | None = None,
        padding_id: int | None = None,
        missing: Literal["skip"] | None = None,
    ) -> AfterArray:
        """`padding_id` is for embeddings, and `missing` for tables."""
        options = (frozen(combiner), frozen(max_norm), frozen(padding_id), frozen(missing))
        arrays = (self._keys(ids), frozen(offsets), frozen(weights))
        target = self._target_of(resource, (Table, Embedding))
        self._steps.append(ReadStep(target, POOL, options, arrays))
        return cast("AfterArray", self)

    def apply_gradients(
        self,
        resource: TableT | EmbeddingT,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        lr: float | None = None,
    ) -> AfterOther:
        """Its result is None."""
        given = frozen({"keys": keys, "gradients": gradients, "lr": lr})
        if isinstance(given["keys"], Previous):
            raise in_step(len(self._steps), keys_of_a_write())
        target = self._target_of(resource, (Table, Embedding))
        self._steps.append(WriteStep(target, partial(writes.gradients_request, **given)))
        return cast("AfterOther", self)

    def _find(
        self, table: TableT, keys: Any, default: Any, with_mask: bool, fields: Any, as_arrow: bool
    ) -> None:
        target = self._target_of(table, (Table,))
        options = (
            frozen(default),
            with_mask,
            None if fields is None else copy.copy(fields),
            as_arrow,
        )
        self._steps.append(ReadStep(target, FIND, options, (self._keys(keys),)))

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

    def _keys(self, given: Any) -> Any:
        """The next step's keys, as a copy, or as a Previous that names an earlier step."""
        if type(given) is not Previous:
            return frozen(given)
        count = len(self._steps)
        try:
            check_earlier(given.step + count if -count <= given.step < 0 else given.step, count)
        except TensorTableError as error:
            raise in_step(count, error) from None
        return given

    def _target_of(self, handle: object, kinds: tuple[type[Handle], ...]) -> Target:
        if not isinstance(handle, kinds):
            expected = " or ".join(kind.__name__ for kind in kinds)
            raise bad_argument("the step's resource", f"a handle of the type {expected}", handle)
        if handle._session is self._session:
            return handle._target
        return target_of(handle, self._session, "the step's resource")

    def __repr__(self) -> str:
        return f"<Batch of {len(self._steps)} steps>"


class Batch(
    Steps[
        Table,
        Embedding,
        "Batch[WithArray, WithArray, Any]",
        "Batch[WithPair, Any, WithPair]",
        "Batch[Any, Any, Any]",
    ],
    Generic[Result, WithArray, WithPair],
):
    """Many calls in one round trip, with all their names resolved at one instant.

    Made by `Client.batch`. Each step takes the arguments of the handle's own call, copies them,
    and returns the batch. If one step fails, the whole batch raises. A read sees the steps before
    it, and everything is validated before anything is written. A read whose keys are `Previous()`
    takes them from an earlier step's result.
    """

    def run(self, *, timeout: float | None = None) -> list[Result]:
        """The result of each step, in order."""
        return self._run(timeout)

    def submit(self, *, timeout: float | None = None) -> Future[list[Result]]:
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
    if (kind := type(given)) in _UNCHANGING:
        return given
    if kind is np.ndarray and not given.dtype.hasobject:
        return given.copy()
    if kind is list and _UNCHANGING.issuperset(map(type, given)):
        return given.copy()
    if isinstance(given, int | float | str | bytes):
        return given
    if isinstance(given, Mapping):
        return {name: frozen(value) for name, value in given.items()}
    if isinstance(given, list | tuple | Set):
        is_flat = _UNCHANGING.issuperset(map(type, given))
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
