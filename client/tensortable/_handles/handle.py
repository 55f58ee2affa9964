"""What every handle can do."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from typing import Any, Self

from tensortable._plans import catalog
from tensortable._plans.call import Plan, T
from tensortable._plans.reads import Read
from tensortable._plans.repeats import Repeats
from tensortable._plans.target import Context, Reach, Target
from tensortable._transport.retries import Deadline
from tensortable._transport.session import Session
from tensortable._values import ResourceInfo, info_from
from tensortable_core.arrays import Numbers
from tensortable_core.errors import DataLossError, NotFoundError, Reason
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.resource_pb2 import Description


class Handle:
    """The way to a resource: by its name, which holds nothing, or by a pin, which keeps it alive.

    Handles are thread-safe, survive fork, and pickle. A forked, pickled or copied one only borrows
    its pin. Each call's `timeout` is in seconds, and defaults to the client's.
    """

    def __init__(self, session: Session, target: Target) -> None:
        self._session = session
        self._target = target
        self._repeats = Repeats()

    @property
    def name(self) -> str | None:
        """The name that it was made, opened or pinned by. None for a private resource."""
        return self._target.name

    @property
    def container(self) -> str:
        return self._target.container

    def size(self, *, timeout: float | None = None) -> int:
        """The number of keys, rows or entries."""
        description = self._describe(timeout)
        if description.damage:
            raise DataLossError(description.damage, Reason.DAMAGED).about(self._target.label)
        return description.size

    def info(self, *, timeout: float | None = None) -> ResourceInfo:
        return info_from(self._describe(timeout))

    def pin(self, *, timeout: float | None = None) -> Self:
        """A new handle that keeps this resource, whatever happens to its names, until closed."""
        (target,) = self._run(lambda context: catalog.pin(context, [self._target]), timeout)
        return type(self)(self._session, target)

    def close(self, *, timeout: float | None = None) -> None:
        """Ends this handle's pin, if it has one. It never raises for want of a server."""
        self._session.run(self._target.close, timeout)

    def delete(self, missing_ok: bool = False, *, timeout: float | None = None) -> None:
        """Removes the name. The resource goes with its last name and pin.

        On a private resource, this is `close`.
        """
        self._session.run(
            lambda context: catalog.delete(context, self._target, missing_ok=missing_ok), timeout
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        return type(self)(self._session, copy.copy(self._target))

    def __repr__(self) -> str:
        target = self._target
        state = ", closed" if target.is_closed else ", pinned" if target.is_pinned else ""
        name = repr(self.name) if self.name else "(private)"
        return f"<{type(self).__name__} {name} in {self.container!r}{state}>"

    def _describe(self, timeout: float | None) -> Description:
        return self._run(lambda context: self._target.describe(context, with_counts=True), timeout)

    def _run(self, plan: Callable[[Context], Plan[T]], timeout: float | Deadline | None) -> T:
        if self._session.is_closed and self._target.is_pinned:
            raise NotFoundError(f"{self._target.label}: its client was closed", Reason.CLOSED)
        return self._session.run(plan, timeout)

    def _attempt(
        self, prepare: Callable[[Context, Reach], Plan[T]], timeout: float | Deadline | None
    ) -> T:
        def plan(context: Context) -> Plan[T]:
            return self._target.attempt(context, lambda reach: prepare(context, reach))

        return self._run(plan, timeout)

    def _read_rows(
        self,
        keys: Any,
        variant: Hashable,
        make_read: Callable[[Context, Reach], Read],
        timeout: float | Deadline | None,
    ) -> Numbers:
        """A read of one array. See Repeats for the variant."""
        if repeat := self._repeats.find(self._target, variant, keys):
            timeout = self._session.deadline(timeout)
            # Whatever goes wrong, the read is made in full, and then fails or is retried.
            if (rows := self._session.repeat(repeat, keys, timeout)) is not None:
                return rows

        def prepare(context: Context, reach: Reach) -> Plan[list[Numbers]]:
            read = make_read(context, reach)
            self._repeats.learn(reach, variant, keys, read)
            return read.plan()

        return self._attempt(prepare, timeout)[0]


def target_of(handle: object, session: Session, what: str) -> Target:
    """The target of a handle that was passed to a call of `session`."""
    if not isinstance(handle, Handle):
        raise bad_argument(what, "a Table, an Embedding or a TensorMap", handle)
    # Its name would silently mean something else here.
    if (theirs := handle._session.settings.address) != session.settings.address:
        raise bad_argument(what, f"a handle of the server {session.settings.address}", theirs)
    return handle._target
