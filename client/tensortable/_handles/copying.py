"""The call that copies a table or an embedding on the server."""

from __future__ import annotations

from typing import Self

from tensortable._arguments import checked_spread
from tensortable._handles.handle import Handle
from tensortable._plans import training


class Copying(Handle):
    def copy(
        self,
        name: str | None = None,
        *,
        mutable: bool = False,
        replace: bool = False,
        shards: int | None = None,
        replicas: int | None = None,
        timeout: float | None = None,
    ) -> Self:
        """An independent resource with the contents of one instant. Writes go on meanwhile.

        A mutable copy keeps the settings and the optimizer's state. A taken name raises
        AlreadyExistsError, unless `replace` or it has the same static contents. Unless they are
        given, it has this resource's `shards`, and the `replicas` of what it replaces.
        """
        target = self._attempt(
            lambda context, reach: training.copy(
                context,
                reach,
                name,
                mutable=mutable,
                replace=replace,
                spread=checked_spread(shards, replicas),
            ),
            timeout,
        )
        return type(self)(self._session, target)
