"""The client's end of a stream, which may stall or vanish at any time."""

from __future__ import annotations

import asyncio

import grpc

Context = grpc.aio.ServicerContext


class PeerGoneError(Exception):
    """The client has left, or has been silent for too long. Its call can only be dropped."""


class Peer:
    def __init__(self, context: Context[bytes, bytes], stall_seconds: float) -> None:
        self._context = context
        self._stall_seconds = stall_seconds

    async def read(self, *, is_patient: bool = False) -> bytes | None:
        """The next message, or None at the end of the stream."""
        if is_patient:
            message = await self._context.read()
        else:
            try:
                async with asyncio.timeout(self._stall_seconds):
                    message = await self._context.read()
            except TimeoutError:
                raise PeerGoneError from None
        return message if isinstance(message, bytes) else None

    async def write(self, message: bytes, *, is_patient: bool = False) -> None:
        try:
            if is_patient:
                await self._context.write(message)
            else:
                async with asyncio.timeout(self._stall_seconds):
                    await self._context.write(message)
        except Exception as error:
            # grpc.aio raises several private types when the client has gone.
            raise PeerGoneError from error
