"""What handles and mirrors share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from tensortable._handles.handle import Handle
from tensortable._mirrors.mirror import Mirror
from tensortable.aio._bridge import Awaited, Wrapper


class Named(Wrapper[Any]):
    """The name, container and `async with` of a handle or a mirror."""

    _blocking: Handle | Mirror
    close: Callable[..., Awaited[None]]

    @property
    def name(self) -> str | None:
        return self._blocking.name

    @property
    def container(self) -> str:
        return self._blocking.container

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
