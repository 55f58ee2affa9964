"""Getting through to shards, while names move, replicas move and nodes fail."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from tensortable._cluster.directory import Directory, Located
from tensortable._cluster.errands import Couriers, Errand, Rounds
from tensortable._cluster.nodes import Nodes
from tensortable._plans.call import Call
from tensortable._transport.pool import LinkPool
from tensortable._transport.retries import Deadline
from tensortable_core.errors import (
    DataLossError,
    DeadlineExceededError,
    Reason,
    TensorTableError,
    UnavailableError,
)
from tensortable_core.proto.resource_pb2 import Ref

T = TypeVar("T")

# How long a replica may be silent before another is asked. It doubles when all have been.
_PATIENCE_SECONDS = 1.0
_OUTDATED = (Reason.LAYOUT_CHANGED, Reason.CATCHING_UP)


class Cluster:
    def __init__(self, links: LinkPool, *, wait: bool) -> None:
        self.nodes = Nodes(links.seeds)
        self.couriers = Couriers(links, self.nodes, wait=wait)
        self.directory = Directory(self.couriers)

    def read(self, refs: Sequence[Ref], deadline: Deadline, job: Callable[[Attempt], T]) -> T:
        """Runs a job that is safe to repeat, until its shards have all answered."""
        return self._read(self.directory.locate(refs, deadline), refs, deadline, job)

    def read_at(self, found: list[Located], deadline: Deadline, job: Callable[[Attempt], T]) -> T:
        """The same for these very layouts. It raises LAYOUT_CHANGED if they no longer hold."""
        return self._read(found, None, deadline, job)

    def _read(
        self,
        found: list[Located],
        refs: Sequence[Ref] | None,
        deadline: Deadline,
        job: Callable[[Attempt], T],
    ) -> T:
        rounds = Rounds(self.couriers, deadline)
        patience, tried = _PATIENCE_SECONDS, set[str]()
        has_moved = False
        while True:
            # Names resolved within this call, since a node said that they had moved, need no
            # second check. A stream of publishes could fail that for ever.
            version = None if has_moved else self.directory.version_for(found)
            attempt = Attempt(self, found, version, deadline, patience)
            try:
                return job(attempt)
            except (UnavailableError, DeadlineExceededError, DataLossError) as error:
                failure: TensorTableError = error.with_traceback(None)
            except TensorTableError as error:
                if refs is None:
                    raise
                if error.reason != Reason.LAYOUT_CHANGED:
                    if attempt.has_asked or not (newer := self._newer(found, refs, deadline)):
                        raise
                    found = newer
                    continue
                failure, has_moved = _unsettled(error), True
            for located in found:
                located.is_doubted = True
            # A shard with a replica left to try needs no new layout, and no pause.
            tried |= attempt.failed
            has_more = bool(attempt.failed) and all(set(each) - tried for each in attempt.choices)
            if isinstance(failure, DataLossError) and not has_more:
                raise failure
            rounds.after(failure, is_exhausted=not has_more)
            if failure.reason in _OUTDATED and refs is not None:
                found = self.directory.locate(refs, deadline, afresh=True)
            elif not has_more:
                patience, tried = 2 * patience, set()
                with contextlib.suppress(UnavailableError, DeadlineExceededError):
                    moved = self.directory.locate(refs or (), deadline.within(2), afresh=True)
                    found = moved or found

    def write(
        self,
        refs: Sequence[Ref],
        deadline: Deadline,
        prepare: Callable[[list[Located]], Callable[[], T]],
    ) -> T:
        """`prepare` checks a write against the layouts, and returns the job that sends it.

        That job raises LAYOUT_CHANGED only if it has written nothing.
        """
        found, rounds = self.directory.locate(refs, deadline), Rounds(self.couriers, deadline)
        while True:
            try:
                send = prepare(found)
            except TensorTableError:
                if not (newer := self._newer(found, refs, deadline)):
                    raise
                found = newer
                continue
            try:
                return send()
            except TensorTableError as error:
                if error.reason != Reason.LAYOUT_CHANGED:
                    raise
                rounds.after(_unsettled(error), is_exhausted=True)
            found = self.directory.locate(refs, deadline, afresh=True)

    def _newer(
        self, found: list[Located], refs: Sequence[Ref], deadline: Deadline
    ) -> list[Located] | None:
        """The present layouts, if they differ. No refusal may rest on a remembered layout."""
        present = self.directory.locate(refs, deadline, afresh=True)
        versions = [[each.layout.version for each in layouts] for layouts in (found, present)]
        return present if versions[0] != versions[1] else None

    def errand(self, located: Located, shard: int, node: str, call: Call[Any]) -> Errand:
        return Errand(self.nodes.address_of(node), call, located.subject(shard), node)


def _unsettled(error: TensorTableError) -> UnavailableError:
    return UnavailableError(f"the nodes do not agree on the resource: {error}", Reason.CATCHING_UP)


class Attempt:
    """One try at a read."""

    def __init__(
        self,
        cluster: Cluster,
        found: list[Located],
        version: int | None,
        deadline: Deadline,
        patience: float,
    ) -> None:
        self._cluster, self._patience = cluster, patience
        self.found, self.deadline = found, deadline
        # See Located.aim.
        self.version = version
        # The nodes that did not serve, and the replicas of each shard that was asked of them.
        self.failed: set[str] = set()
        self.choices: list[list[str]] = []
        self._asked: dict[str, list[list[str]]] = {}

    @property
    def has_asked(self) -> bool:
        """Whether any node has had the chance to say that a layout is out of date."""
        return bool(self._asked)

    def choose(self, located: Located, shard: int) -> str:
        replicas = located.shards[shard]
        node = self._cluster.nodes.choose(replicas)
        self._asked.setdefault(node, []).append(replicas)
        return node

    def aim(self, ref: Ref, located: Located, shard: int) -> str:
        """Points the Ref at one of the shard's replicas, and returns that node."""
        node = self.choose(located, shard)
        located.aim(ref, shard, node, self.version)
        return node

    def errand(self, located: Located, shard: int, node: str, call: Call[Any]) -> Errand:
        return self._cluster.errand(located, shard, node, call)

    def run(self, errands: Sequence[Errand]) -> list[Any]:
        for errand in errands:
            if any(len(replicas) > 1 for replicas in self._asked[errand.node]):
                errand.patience = min(self._patience, (self.deadline.at - time.monotonic()) / 2)
        self._cluster.couriers.try_once(errands, self.deadline)
        return self.results_of(errands)

    def results_of(self, errands: Sequence[Errand]) -> list[Any]:
        for errand in errands:
            has_failed = errand.is_unanswered or isinstance(errand.error, DataLossError)
            if has_failed and not errand.is_blameless:
                self._blame(errand)
        in_order = sorted(errands, key=lambda errand: errand.is_blameless)
        if errors := [errand.error for errand in in_order if errand.error]:
            # What another node says counts for nothing if the layout is out of date.
            raise min(errors, key=lambda error: error.reason not in _OUTDATED)
        return [errand.result for errand in errands]

    def watched(self, errand: Errand, responses: Iterator[T]) -> Iterator[T]:
        """The rest of an errand's responses, whose failure counts as the errand's."""
        try:
            yield from responses
        except (UnavailableError, DeadlineExceededError) as error:
            self._cluster.couriers.fail(errand, error, self.deadline)
            self._blame(errand)
            assert errand.error
            raise errand.error from None

    def _blame(self, errand: Errand) -> None:
        self.failed.add(errand.node)
        self.choices += self._asked[errand.node]
        self._cluster.nodes.note_failure(errand.address)
