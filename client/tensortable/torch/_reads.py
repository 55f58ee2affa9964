"""Reading rows: alone, several resources in one round trip, and in the background."""

from __future__ import annotations

import copy
import functools
import itertools
import secrets
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import torch

from tensortable import Embedding, EmbeddingMirror, Table, TableMirror
from tensortable.adapters import batch_for, is_strict, last_seen, spec_of
from tensortable.torch import _in_flight
from tensortable.torch._gradients import Gradient
from tensortable.torch._in_flight import Answers
from tensortable.torch._keys import Keys
from tensortable.torch._resources import route_of
from tensortable_core.arrays import Numbers
from tensortable_core.errors import FailedPreconditionError, Reason, TensorTableError
from tensortable_core.parameters import bad_argument

Resource: TypeAlias = Table | Embedding | TableMirror | EmbeddingMirror

# A compiled graph holds only tensors, so it names a Source or a Read by a number in one.
_by_ticket: weakref.WeakValueDictionary[int, Source | Read] = weakref.WeakValueDictionary()
# A saved graph keeps its numbers, which must name nothing in another process.
_numbers = itertools.count(secrets.randbits(62))


def _ticket_for(holder: Source | Read) -> Any:
    _by_ticket[number := next(_numbers)] = holder
    return torch.from_numpy(np.array(number))


def holder_of(ticket: Any) -> Source | Read:
    if (holder := _by_ticket.get(int(ticket))) is None:
        raise FailedPreconditionError(
            "this graph reads a remote module that is not in this process; keep the model that it "
            "was exported from, or build the model here and load its state_dict",
            Reason.BAD_ARGUMENT,
        )
    return holder


class Source:
    """Where a module's rows come from, and where their gradient goes."""

    def __init__(self, resource: Resource, padding: Any, gradient: Gradient | None) -> None:
        self.resource, self.gradient = resource, gradient
        self.is_table = isinstance(resource, Table | TableMirror)
        spec = spec_of(resource)
        self.has_integer_keys = spec.key_dtype.is_integer
        self.row_shape = spec.fields[0].shape
        # Sums of 16-bit floats, gradients included, are made in 32 bits.
        self.working_dtype = getattr(torch, str(spec.working_dtype))
        # The padding key, in an array. Its row comes before those of the other keys.
        self.padding = None if padding is None else self.keys_of([padding]).distinct
        self.padding_rows = int(padding is not None)
        self.ticket = _ticket_for(self)
        # The reads that are on their way.
        self.reading: set[Answers] = set()

    def keys_of(self, given: Any) -> Keys:
        strict = self.is_table and is_strict(self.resource)
        return Keys.of(given, spec_of(self.resource).key_dtype, strict=strict)


class Read:
    """Some keys of a source, and the way to their rows."""

    def __init__(self, source: Source, given: Any) -> None:
        self.source = source
        keys = source.keys_of(given)
        self.keys = keys if source.padding is None else keys.without(source.padding)
        self.positions = torch.from_numpy(self.keys.positions)
        # Once it has started, the steps that came before it, and a wait for each piece of the rows.
        self.earlier_steps: list[Answers] = []
        self.pieces: list[Callable[[], Numbers]] = []

    def rows(self) -> Any:
        """The row at each position, as a tensor. It reads them now if it has not started."""
        try:
            pieces = self._waited_pieces()
        except TensorTableError as error:
            if error.reason not in (Reason.KEY_NOT_FOUND, Reason.ID_OUT_OF_RANGE):
                raise
            # The message speaks of the call that was made, and not of the one that the user wrote.
            note = "positions count distinct keys"
            if error.reason == Reason.KEY_NOT_FOUND:
                note += ", and a module's default is its table's initializer"
            raise type(error)(f"{error} ({note})", error.reason) from None
        rows = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        if rows.dtype.name == "bfloat16":
            # torch does not know numpy's, so the bits cross as integers.
            return torch.from_numpy(rows.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(rows)

    def _waited_pieces(self) -> list[Numbers]:
        source = self.source
        if not self.pieces and source.padding is not None:
            start([self], blocking=True)
        if self.pieces:
            _in_flight.finish(self.earlier_steps)
            return [piece() for piece in self.pieces]
        resource: Any = source.resource
        _in_flight.finish(_in_flight.steps_on([resource]))
        read = resource.find if source.is_table else resource.lookup
        if source.padding is None:
            return [read(self.keys.distinct)]
        return [read(source.padding, *_padding_default(source)), read(self.keys.distinct)]


def _padding_default(source: Source) -> tuple[int, ...]:
    """A table that lacks the padding key gives zeros for it, and not its initializer's row."""
    return (0,) if source.is_table else ()


class Fetched:
    """Keys whose rows are on their way. Made by `fetch`, and given to their module in their place.

    `keys` is what was given, and `to` chooses the device of the result.
    """

    def __init__(self, source: Source, given: Any) -> None:
        self.keys = given
        self._read = Read(source, given)
        self._ticket = _ticket_for(self._read)
        self._device = given.device if torch.is_tensor(given) else None

    def to(self, device: Any, non_blocking: bool = False) -> Self:
        """A copy whose result goes to `device`. It takes what a tensor does, and moves nothing."""
        moved = copy.copy(self)
        moved._device = torch.device(device)
        return moved

    def __repr__(self) -> str:
        shape, resource = self._read.keys.positions.shape, self._read.source.resource
        return f"<Fetched of the shape {shape} from {resource!r}>"


def check_source(read: Read, source: Source) -> None:
    theirs = read.source
    if theirs is source:
        return
    if theirs.resource is not source.resource or not np.array_equal(theirs.padding, source.padding):  # type: ignore[arg-type]
        expected = f"for this module's {source.resource!r} and padding_idx"
        raise bad_argument("fetched keys", expected, f"keys for {theirs.resource!r}")


def start(reads: Sequence[Read], *, blocking: bool) -> None:
    """Makes one batch for each client, with one step for each resource. Mirrors need none."""
    # By client, and then by resource.
    wanted: dict[Hashable, dict[Hashable, list[Read]]] = {}
    for read in reads:
        if isinstance(resource := read.source.resource, Table | Embedding):
            of_client = wanted.setdefault(last_seen(resource).client, {})
            of_client.setdefault(route_of(resource), []).append(read)
    for of_client in wanted.values():
        _start_batch(list(of_client.values()), blocking=blocking)


def _start_batch(groups: list[list[Read]], *, blocking: bool) -> None:
    resources: list[Any] = [group[0].source.resource for group in groups]
    batch, steps = batch_for(resources[0]), itertools.count()
    # Each piece of each read, as its step and its rows' places in that step's answer.
    places: list[tuple[Read, int, Numbers | None]] = []
    for resource, group in zip(resources, groups, strict=True):
        add: Any = batch.find if isinstance(resource, Table) else batch.lookup
        for read in group:
            if read.source.padding is not None:
                add(resource, read.source.padding, *_padding_default(read.source))
                places.append((read, next(steps), None))
        parts = [read.keys.distinct for read in group]
        joined = Keys.joined(parts) if len(parts) > 1 else None
        add(resource, joined.distinct if joined else parts[0])
        step, first = next(steps), 0
        for read, part in zip(group, parts, strict=True):
            positions = joined.positions[first : first + len(part)] if joined else None
            places.append((read, step, positions))
            first += len(part)
    earlier = _in_flight.steps_on(resources)
    if blocking:
        _in_flight.finish(earlier)
        answers = Answers()
        answers.set_result(batch.run())
    else:
        answers = _in_flight.submit_after(earlier, batch)
    for read, step, positions in places:
        read.earlier_steps = earlier
        read.pieces.append(functools.partial(_piece, answers, step, positions))
        read.source.reading.add(answers)
        answers.add_done_callback(read.source.reading.discard)


def _piece(answers: Answers, step: int, positions: Numbers | None) -> Numbers:
    rows: Numbers = answers.result()[step]
    return rows if positions is None else rows.take(positions, axis=0)
