"""Ctrl-C during a call.

An exception that is raised inside grpcio loses a pending event, and its connection can then never
be closed. So Ctrl-C ends the call as a timeout would, and is raised once the link is put away.
"""

from __future__ import annotations

# `signal` wraps these in conversions to enums, which cost several times the system call.
import _signal  # type: ignore[import-not-found]
import threading
from types import FrameType
from typing import Any

from tensortable._transport.retries import Deadline
from tensortable._transport.watchdog import watchdog

_HOLDERS_OF_LINKS = ("tensortable._transport.", "tensortable._cluster.")
# Their frames count as their caller's.
_LIBRARIES = ("threading", "contextlib", "grpc")


class DeferredInterrupt:
    """Stands in for SIGINT's handler during a `with` block, and holds back what that raises."""

    __slots__ = ("_deadline", "_raised", "_replaced")

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._replaced: Any = None
        self._raised: BaseException | None = None

    def __enter__(self) -> None:
        # Only the main thread runs handlers.
        if threading.get_ident() == threading.main_thread().ident:
            handler = _signal.getsignal(_signal.SIGINT)
            if callable(handler):
                self._replaced = handler
                _signal.signal(_signal.SIGINT, self)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        handler = self._replaced
        while isinstance(handler, DeferredInterrupt):
            handler = handler._replaced
        try:
            handler(number, frame)
        except BaseException as error:
            # Other code, such as a file's reader, would not notice the deadline.
            if not _holds_a_link(frame):
                raise
            self._raised = error
            self._deadline.cancel()
            watchdog.look_again()

    def __exit__(self, *exception: object) -> None:
        if self._replaced:
            # The handler may have installed another.
            if _signal.getsignal(_signal.SIGINT) is self:
                _signal.signal(_signal.SIGINT, self._replaced)
            if self._raised:
                try:
                    raise self._raised.with_traceback(None) from None
                finally:
                    # Or the cycle through its frames would keep the caller's pins alive.
                    self._raised = None


def _holds_a_link(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith(_HOLDERS_OF_LINKS)
