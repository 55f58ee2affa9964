"""How much the server takes on at once, and how long it waits for a silent client."""

from __future__ import annotations

import asyncio
from types import TracebackType

from tensortable_core import limits
from tensortable_core.errors import Reason, UnavailableError


class Admission:
    """Counts the calls in flight, with `with`. gRPC's own limit would refuse health checks too."""

    def __init__(self, stall_seconds: float) -> None:
        self.stall_seconds = stall_seconds
        self._in_flight = 0
        self._idle = asyncio.Event()
        self._idle.set()

    @property
    def in_flight(self) -> int:
        return self._in_flight

    @property
    def is_full(self) -> bool:
        return self._in_flight >= limits.MAX_CALLS_IN_FLIGHT

    def admit(self, *, is_exempt: bool, may_pause: bool) -> Admission:
        most, what = limits.MAX_CALLS_IN_FLIGHT, "calls in flight"
        if may_pause:
            # These may never end, so they must leave room for the rest.
            most, what = most // 2, "calls in flight for a scan or backup to start"
        if self._in_flight >= most and not is_exempt:
            raise UnavailableError(
                f"the server has its limit of {most:,} {what}", Reason.OVERLOADED
            )
        return self

    def __enter__(self) -> None:
        self._in_flight += 1
        self._idle.clear()

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._in_flight -= 1
        if not self._in_flight:
            self._idle.set()

    async def wait_until_idle(self) -> None:
        await self._idle.wait()
