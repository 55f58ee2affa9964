"""What every handle can do."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, Concatenate, Self

from tensortable._operations import catalog, reads
from tensortable._operations.target import P, Resolved, T, Target
from tensortable._reading import HasLength
from tensortable._session import Context, Session
from tensortable._tracing import traced_methods
from tensortable._values import ResourceInfo, info_from
from tensortable.display import types_of
from tensortable_core.errors import DataLossError, NotFoundError, Reason
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire.reads import ReadOperation


@traced_methods
class Handle(HasLength):
    """The way to a resource: by its name, which holds nothing, or by a pin, which keeps it alive.

    Handles are thread-safe, survive fork, and pickle. A forked, pickled or copied one only borrows
    its pin. Each call's `timeout` is in seconds, and defaults to the client's.
    """

    def __init__(self, session: Session, target: Target) -> None:
        self._session = session
        self._target = target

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
        (target,) = catalog.pin(self._begin(timeout), [self._target])
        return type(self)(self._session, target)

    def close(self, *, timeout: float | None = None) -> None:
        """Ends this handle's pin, if it has one. It never raises for want of a server."""
        self._target.close(self._session.begin(timeout))

    def delete(self, missing_ok: bool = False, *, timeout: float | None = None) -> None:
        """Removes the name. The resource goes with its last name and pin.

        On a private resource, this is `close`.
        """
        catalog.delete(self._session.begin(timeout), self._target, missing_ok=missing_ok)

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
        spec, size = target.resolved.spec, target.resolved.size
        types = f", {types_of(spec, size)}" if spec.fields else ""
        return f"<{type(self).__name__} {name} in {self.container!r}{types}{state}>"

    def _last_seen(self) -> tuple[Spec, int | None]:
        resolved = self._target.resolved
        return resolved.spec, resolved.size if resolved.spec.kind is Kind.EMBEDDING else None

    @property
    def _subject(self) -> tuple[str, str | None]:
        return self.container, self.name

    def _describe(self, timeout: float | None) -> Description:
        return self._target.describe(self._begin(timeout), with_counts=True)

    def _begin(self, timeout: float | None) -> Context:
        if self._session.is_closed and self._target.is_pinned:
            raise NotFoundError(f"{self._target.label}: its client was closed", Reason.CLOSED)
        return self._session.begin(timeout)

    def _attempt(
        self,
        timeout: float | None,
        operation: Callable[Concatenate[Context, Resolved, P], T],
        /,
        *arguments: P.args,
        **named: P.kwargs,
    ) -> T:
        """Runs an operation on this handle's resource. See Target.attempt."""
        return self._target.attempt(self._begin(timeout), operation, *arguments, **named)

    def _read(
        self,
        operation: ReadOperation,
        options: tuple[Any, ...],
        arrays: tuple[Any, ...],
        out: Any,
        timeout: float | None,
    ) -> Any:
        step = reads.ReadStep(self._target, operation, options, arrays, out)
        return reads.run(self._begin(timeout), (step,), is_batch=False)[0]


def target_of(handle: object, session: Session, what: str) -> Target:
    """The target of a handle that was passed to a call of `session`."""
    if not isinstance(handle, Handle):
        raise bad_argument(what, "a Table, an Embedding or a TensorMap", handle)
    # Its name would silently mean something else here.
    if (theirs := handle._session.settings.address) != session.settings.address:
        raise bad_argument(what, f"a handle of the server {session.settings.address}", theirs)
    return handle._target
