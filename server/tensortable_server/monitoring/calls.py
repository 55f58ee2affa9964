"""Counts of calls, in plain Python on the event loop. They become metrics only when scraped."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from time import perf_counter

from tensortable_core.errors import TensorTableError
from tensortable_core.wire.methods import PACKAGE

# The upper bounds of the latency buckets, in seconds.
BOUNDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0)
# Stands for every method that the server does not have, or callers could make labels at will.
UNKNOWN_METHOD = "unknown"


class MethodCounts:
    __slots__ = ("buckets", "errors", "seconds")

    def __init__(self) -> None:
        self.buckets = [0] * (len(BOUNDS) + 1)
        self.seconds = 0.0
        # By status code and reason.
        self.errors: Counter[tuple[str, str]] = Counter()


class CallCounts:
    def __init__(self, paths: list[str]) -> None:
        # There from the start, as a rate cannot see the first rise of a series that is new.
        self._by_path = defaultdict(MethodCounts, {path: MethodCounts() for path in paths})

    def record(self, path: str, started: float, error: BaseException | None = None) -> None:
        """Counts a call that has ended. `started` is from perf_counter()."""
        seconds = perf_counter() - started
        counts = self._by_path[path]
        counts.buckets[bisect_left(BOUNDS, seconds)] += 1
        counts.seconds += seconds
        if isinstance(error, TensorTableError):
            counts.errors[error.code.name, error.reason] += 1
        elif error is not None:
            counts.errors["CANCELLED", "CLIENT_GONE"] += 1

    def by_method(self) -> dict[str, MethodCounts]:
        """By names such as "Tables/Find"."""
        return {path.removeprefix(f"/{PACKAGE}."): each for path, each in self._by_path.items()}
