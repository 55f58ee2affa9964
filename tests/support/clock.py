"""The clock by which the rows of this process's servers expire."""

import pytest

from tensortable_core.kernels import recency


class Clock:
    def __init__(self):
        self.nanoseconds = 1_800_000_000 * 10**9

    def advance(self, seconds):
        self.nanoseconds += int(seconds * 1e9)


@pytest.fixture
def clock(monkeypatch):
    """It stands still until it is advanced."""
    stopped = Clock()
    monkeypatch.setattr(recency, "time_ns", lambda: stopped.nanoseconds)
    return stopped
