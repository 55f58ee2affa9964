"""The memory limit: what resources may keep, and a share that calls in transit can count on."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from numbers import Integral
from pathlib import Path

from tensortable_core.errors import (
    InvalidArgumentError,
    Reason,
    ResourceExhaustedError,
    UnavailableError,
    quoted,
)
from tensortable_core.limits import ATOMIC_BYTES, KIB, MIB, format_bytes, parse_bytes

_TRANSIT_SHARE = 1 / 8
# The limit on calls in flight bounds these well enough.
UNCOUNTED_TRANSIT_BYTES = 256 * KIB
# How far one call may go past the limit, so that a full server still answers and frees memory.
_OVERDRAFT_BYTES = ATOMIC_BYTES + MIB
_ESSENTIAL_OVERDRAFT_BYTES = 3 * ATOMIC_BYTES + MIB
# Python, numpy and gRPC themselves, and one call's overdraft.
_PROCESS_BYTES = 256 * MIB
_DEFAULT_SHARE = 3 / 4
# What the current call holds already, for which it must not wait.
_own_transit = ContextVar("own_transit", default=0)


class MemoryBudget:
    """Counts a server's memory against its limit. Any thread or finalizer may use it."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.kept_limit = limit - int(limit * _TRANSIT_SHARE)
        # Off during recovery: what was acknowledged is loaded, whatever the limit is now.
        self.is_enforced = True
        self.kept = 0
        self.in_transit = 0
        # What a node holds for the calls that it is forwarding.
        self.forwarded = 0
        # A token for each job that is freeing counted memory in the background.
        self.freeing: set[object] = set()
        # Reentrant, as a garbage collection that frees map entries can start anywhere.
        self._lock = threading.RLock()

    def charge(self, nbytes: int, *, force: bool = False) -> None:
        """Counts memory that is about to be kept or, if negative, has been freed."""
        with self._lock:
            is_refusable = nbytes > 0 and self.is_enforced and not force
            if is_refusable and self.kept + nbytes > self.kept_limit:
                if self.freeing:
                    raise UnavailableError("the server is freeing memory", Reason.OVERLOADED)
                raise ResourceExhaustedError(
                    f"the write needs {format_bytes(nbytes)} more memory, but resources already "
                    f"hold {format_bytes(self.kept)} of the {format_bytes(self.kept_limit)} that "
                    f"the server's memory limit of {format_bytes(self.limit)} leaves them",
                    Reason.MEMORY_LIMIT,
                )
            self.kept += nbytes

    def has_room_for(self, nbytes: int) -> bool:
        """Whether this much fits for a short while, using the share of calls in transit."""
        return self.kept + nbytes <= self.limit or not self.is_enforced

    def is_roomy(self, nbytes: int) -> bool:
        """Whether transit() would accept this much without going past the limit."""
        used = self.kept + self.in_transit + self.forwarded
        return nbytes <= UNCOUNTED_TRANSIT_BYTES or used + nbytes <= self.limit

    def transit(self, nbytes: int, *, is_essential: bool = False) -> AbstractContextManager[None]:
        """Counts a call's own memory. Enter it at once, and on the event loop only.

        A call that does not fit is shed while others are in transit. Alone, it may overdraw by one
        atomic message or, if it is essential, by what an atomic answer takes to make.
        """
        if nbytes <= UNCOUNTED_TRANSIT_BYTES:
            return nullcontext()
        overdraft = _ESSENTIAL_OVERDRAFT_BYTES if is_essential else _OVERDRAFT_BYTES
        # Forwarded calls wait for this node's shards, so they alone never shed a shard's call.
        self._check_fits(nbytes, 0, overdraft, is_alone=self.in_transit <= _own_transit.get())
        return self.holding(nbytes)

    def count_forwarded(self, before: int, nbytes: int) -> int:
        """Changes and returns what a forwarded call holds, or refuses as transit() does."""
        nbytes = nbytes if nbytes > UNCOUNTED_TRANSIT_BYTES else 0
        with self._lock:
            if nbytes > before:
                # The calls in transit may be its own, to this node's shards.
                is_alone = self.forwarded == before
                self._check_fits(nbytes, before, _ESSENTIAL_OVERDRAFT_BYTES, is_alone=is_alone)
            self.forwarded += nbytes - before
        return nbytes

    def _check_fits(self, nbytes: int, counted: int, overdraft: int, *, is_alone: bool) -> None:
        """Raises unless a call may hold `nbytes`, of which some may be `counted` already."""
        kept = min(self.kept, self.kept_limit)
        if kept + self.in_transit + self.forwarded + nbytes - counted > self.limit:
            if nbytes > max(self.limit - kept, overdraft):
                raise ResourceExhaustedError(
                    f"the call needs {format_bytes(nbytes)} of working memory, but the server's "
                    f"memory limit leaves {format_bytes(self.limit - kept)}; use smaller batches",
                    Reason.MEMORY_LIMIT,
                )
            if not is_alone:
                raise UnavailableError(
                    "the server's memory is taken up by other calls", Reason.OVERLOADED
                )

    @contextmanager
    def holding(self, nbytes: int) -> Iterator[None]:
        """Counts memory that a call has already, so that others are shed in its place."""
        self.in_transit += nbytes
        _own_transit.set(_own_transit.get() + nbytes)
        try:
            yield
        finally:
            self.in_transit -= nbytes
            _own_transit.set(_own_transit.get() - nbytes)


class Account:
    """The memory of one set of contents. It is given back when the last holder closes it."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._nbytes = 0
        self._holders = 1

    def reserve(self, nbytes: int) -> None:
        """Counts memory that is about to be taken, or raises if it does not fit."""
        self._budget.charge(nbytes)
        self._nbytes += nbytes

    def correct_to(self, nbytes: int) -> None:
        """Sets the count to what is really held, whether that fits or not."""
        self._budget.charge(nbytes - self._nbytes, force=True)
        self._nbytes = nbytes

    def share(self) -> Account:
        """Adds a holder, who must close it."""
        self._holders += 1
        return self

    def close(self) -> None:
        self._holders -= 1
        if not self._holders:
            self.correct_to(0)

    def __enter__(self) -> Account:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def checked_limit(given: object) -> int:
    """The bytes of a memory limit that is given as a number or as text."""
    limit = parse_bytes(given) if isinstance(given, str) else given
    if not isinstance(limit, Integral) or int(limit) < MIB:
        raise InvalidArgumentError(
            f'a memory limit must be 1 MiB or more, as bytes or like "8GiB"; got {quoted(given)}',
            Reason.BAD_VALUE,
        )
    return int(limit)


def default_limit() -> int:
    """Three quarters of the memory that the machine or container has beyond the process's."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    available = min([machine, *cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])
    return max(int((available - _PROCESS_BYTES) * _DEFAULT_SHARE), available // 8)


def cgroup_limits(membership: Path, root: Path) -> Iterator[int]:
    """The limits of this process's control group and of those above it, in either version."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            base, name = root, "memory.max"
        elif "memory" in controllers.split(","):
            base, name = root / "memory", "memory.limit_in_bytes"
        else:
            continue
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            path = base / folder / name
            if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
                yield int(text)
