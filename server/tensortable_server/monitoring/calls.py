"""Counts of calls, in plain Python on the event loop. They become metrics only when scraped."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from time import perf_counter

from tensortable_core.errors import TensorTableError
from tensortable_core.wire.methods import PACKAGE, TUNNEL_METHOD, TUNNEL_SERVICE

# The upper bounds of the latency buckets, in seconds.
BOUNDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0)
# All unknown methods share this label, so that callers cannot add series.
UNKNOWN_METHOD = "unknown"
TUNNEL_PATH = f"/{TUNNEL_SERVICE}/{TUNNEL_METHOD}"
# The reasons that a server can give with each status code.
_REASONS = {
    "ALREADY_EXISTS": "NAME_TAKEN",
    "CANCELLED": "CLIENT_GONE",
    "DATA_LOSS": "DAMAGED PARTIAL_WRITE",
    "DEADLINE_EXCEEDED": "TIMED_OUT",
    "FAILED_PRECONDITION": "ALREADY_INITIALIZED BAD_DIRECTORY BAD_SHAPE CONFLICTING_VALUES "
    "FIELDS_ADDED IN_CLUSTER INSTANT_ENDED LAYOUT_CHANGED NAME_MOVED NO_OPTIMIZER NOT_A_CLUSTER "
    "NO_LOSS NOT_INITIALIZED PACKED_FIELD SHARDED SPEC_MISMATCH STATIC SUPERSEDED TOO_FEW_NODES",
    "INTERNAL": "INTERNAL",
    "INVALID_ARGUMENT": "BAD_ARGUMENT BAD_DTYPE BAD_MESSAGE BAD_NAME BAD_SHAPE BAD_VALUE "
    "DUPLICATE_KEY ID_OUT_OF_RANGE KEY_NOT_FOUND OVER_LIMIT SPEC_MISMATCH WRONG_CONTAINER "
    "WRONG_KIND WRONG_SHARD",
    "NOT_FOUND": "CLOSED KEY_NOT_FOUND LEASE_LOST NODE_NOT_FOUND RESOURCE_NOT_FOUND "
    "SERVER_RESTARTED UNKNOWN_LEASE",
    "PERMISSION_DENIED": "NOT_GRANTED",
    "RESOURCE_EXHAUSTED": "ANSWER_TOO_LARGE DISK_FULL MEMORY_LIMIT OUT_OF_FILES OUT_OF_MEMORY "
    "OVER_LIMIT PARTIAL_WRITE",
    "UNAUTHENTICATED": "BAD_TOKEN NO_TOKEN",
    "UNAVAILABLE": "CATALOG_DOWN CATCHING_UP NOT_PRIMARY OUT_OF_FILES OUT_OF_MEMORY OVERLOADED "
    "REPLICATING RESHARDING STARTING STORAGE_FAILED TOO_FEW_REPLICAS UNREACHABLE "
    "WAITING_FOR_RANKS WRONG_CLUSTER",
    "UNIMPLEMENTED": "BAD_MESSAGE",
}
_NO_ERRORS = {(code, reason): 0 for code, each in _REASONS.items() for reason in each.split()}


class MethodCounts:
    """The latencies and errors of one method's calls."""

    __slots__ = ("buckets", "errors", "seconds")

    def __init__(self) -> None:
        self.buckets = [0] * (len(BOUNDS) + 1)
        self.seconds = 0.0
        # By status code and reason.
        self.errors: Counter[tuple[str, str]] = Counter(_NO_ERRORS)


class CallCounts:
    """The counts of every method."""

    def __init__(self, paths: list[str]) -> None:
        # Every count is there from the start, as a rate cannot see the first rise of a new series.
        self._by_path = {path: MethodCounts() for path in (*paths, TUNNEL_PATH, UNKNOWN_METHOD)}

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
        """Returns the counts by names such as "Tables/Find"."""
        return {path.removeprefix(f"/{PACKAGE}."): each for path, each in self._by_path.items()}
