"""The call that copies a table or an embedding on the server."""

from __future__ import annotations

from typing import Self

from tensortable._handles.handle import Handle
from tensortable._operations import training


class Copying(Handle):
    """The `copy` method of tables and embeddings."""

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
            timeout,
            training.copy,
            name,
            mutable=mutable,
            replace=replace,
            shards=shards,
            replicas=replicas,
        )
        return type(self)(self._session, target)
