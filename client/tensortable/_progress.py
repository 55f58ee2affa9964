"""How far a load, a save or a download is, and the bar that shows it on standard error."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO, TypeAlias

import numpy as np

from tensortable.display import shown
from tensortable_core.parameters import bad_argument

# Work that takes less time than this gets no bar, unless one was asked for.
LONG_SECONDS = 1.0
_REDRAW_SECONDS = 0.2
# Between two lines of a pipe or a log, which keeps them all.
_LINE_SECONDS = 10.0
_BAR_WIDTH = 24


@dataclass
class Progress:
    """How far a job is: in a file's stored bytes for each pass of a load, and otherwise in rows."""

    done: int = 0
    total: int | None = None


ProgressOption: TypeAlias = bool | Progress | None


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook's cell, and not a pipe or a log."""
    return _is_notebook(sys.stderr) or _is_terminal(sys.stderr)


def _is_notebook(stream: TextIO) -> bool:
    return any(kind.__module__.startswith("ipykernel") for kind in type(stream).__mro__)


def _is_terminal(stream: TextIO) -> bool:
    try:
        return stream.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, ValueError):
        return False


@contextlib.contextmanager
def showing(option: ProgressOption, verb: str, name: str | None) -> Iterator[Progress]:
    """Gives a Progress to count in, and draws it as a call's `progress=` asks."""
    if isinstance(option, Progress):
        yield option
        return
    if not (option is None or isinstance(option, bool | np.bool_)):
        raise bad_argument("progress", "True, False, None or a tensortable.files.Progress", option)
    progress = Progress()
    if not (is_watched() if option is None else option):
        yield progress
        return
    bar = _Bar(f"{verb} {shown(name)}" if name else verb, progress)
    bar.start(LONG_SECONDS if option is None else 0)
    is_done = False
    try:
        yield progress
        is_done = True
    finally:
        bar.stop(is_done=is_done)


class _Bar:
    """A line that a thread redraws from the figures, so the work never waits for it."""

    # Jobs that run at once would overwrite each other's line, so one has it at a time.
    _line = threading.Lock()

    def __init__(self, title: str, progress: Progress) -> None:
        self._title, self._progress, self._stream = title, progress, sys.stderr
        self._is_redrawn = is_watched()
        self._started, self._stopped = time.monotonic(), threading.Event()
        self._thread: threading.Thread | None = None
        # The columns that it has drawn on, once it has the line.
        self._width: int | None = None

    def start(self, delay: float) -> None:
        if not delay:
            self._draw()
        thread = threading.Thread(
            target=self._run, args=(delay,), name="tensortable-progress", daemon=True
        )
        # The work matters more than its bar, if the system has no thread to give.
        with contextlib.suppress(RuntimeError):
            thread.start()
            self._thread = thread

    def _run(self, delay: float) -> None:
        period = _REDRAW_SECONDS if self._is_redrawn else _LINE_SECONDS
        while not self._stopped.wait(delay or period):
            self._draw()
            delay = 0

    def stop(self, *, is_done: bool) -> None:
        self._stopped.set()
        if self._thread:
            self._thread.join()
        if self._width is None:
            return
        if is_done:
            self._draw(is_done=True)
        if self._is_redrawn:
            # A cell's output stays as a record, and a terminal's line is given back.
            self._write("\n" if _is_notebook(self._stream) else f"\r{' ' * self._width}\r")
            self._line.release()

    def _draw(self, *, is_done: bool = False) -> None:
        # Imported only now, as most programs never draw.
        from rich.cells import cell_len, set_cell_size

        if self._width is None and self._is_redrawn and not self._line.acquire(blocking=False):
            return
        figures = self._figures(is_done)
        if not self._is_redrawn:
            self._width = 0
            self._write(f"{self._title}{figures}\n")
            return
        # A line that wraps cannot be redrawn.
        room = self._columns() - 1
        title = set_cell_size(self._title, min(cell_len(self._title), max(room - len(figures), 8)))
        self._width = min(max(self._width or 0, cell_len(title + figures)), room)
        self._write(f"\r{set_cell_size(title + figures, self._width)}")

    def _figures(self, is_done: bool) -> str:
        done, total = self._progress.done, self._progress.total
        seconds = time.monotonic() - self._started
        if not (total or is_done):
            return f" {_clock(seconds)}"
        # The server still has work to do once the last byte is read.
        share = 1 if is_done else min(done / (total or 1), 0.99)
        bar = ("=" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH)
        left = f", {_clock(seconds * (1 - share) / share)} left" if 0.01 < share < 0.99 else ""
        return f" [{bar}] {int(100 * share):3}% {_clock(seconds)}{left}"

    def _columns(self) -> int:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            return os.get_terminal_size(self._stream.fileno()).columns or 100
        return 100

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            self._stream.write(text)
            self._stream.flush()


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"
