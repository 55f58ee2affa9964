"""The gate that makes fork() safe: gRPC cannot be forked in the middle of a call."""

import os
import threading
import warnings
import weakref
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

# A call that is stuck must not hang the fork for ever.
_LONGEST_WAIT = 10.0
# In the name of grpc.aio's thread, which waits inside gRPC for good. Nothing can call it out, and
# gRPC does not prepare for a fork while a thread is in there.
_POLLER = "_poll_wrapper"


class ForkAware(Protocol):
    """Something that must act before and after a fork."""

    def before_fork(self) -> None: ...

    def after_fork_in_parent(self) -> None: ...

    def after_fork_in_child(self) -> None: ...


class _Gate:
    """Calls pass through it with `with`. A fork shuts it, and waits for those inside to leave."""

    def __init__(self) -> None:
        self.members: weakref.WeakSet[ForkAware] = weakref.WeakSet()
        # What kept gRPC from preparing for the latest fork, and for one that led to this process.
        self._hazard = self._inherited_hazard = ""
        self._reset()

    def _reset(self) -> None:
        # Calls take the lock itself, which is quicker than going through the condition.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        # Threads and not a count, which a Ctrl-C between two steps would put out for good.
        self._inside: set[int] = set()
        self._forks = 0

    def join(self, member: ForkAware) -> None:
        with self._changed:
            self.members.add(member)

    def __enter__(self) -> None:
        with self._lock:
            while self._forks:
                self._changed.wait()
            self._inside.add(threading.get_ident())

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside.discard(threading.get_ident())
            if self._forks:
                self._changed.notify_all()

    def unless_inside(self) -> AbstractContextManager[None]:
        """The gate, or nothing if this thread is inside it, as it is for the scan of a copy."""
        return nullcontext() if threading.get_ident() in self._inside else self

    def shut(self) -> None:
        with self._changed:
            self._forks += 1
            self._inside.discard(threading.get_ident())
            self._changed.wait_for(lambda: not self._inside, _LONGEST_WAIT)
            for member in list(self.members):
                member.before_fork()
            self._hazard = self._find_hazard()

    def reopen(self) -> None:
        with self._changed:
            self._forks -= 1
            if not self._forks:
                for member in list(self.members):
                    member.after_fork_in_parent()
            self._changed.notify_all()

    def reopen_in_child(self) -> None:
        self._reset()
        self._inherited_hazard = self._inherited_hazard or self._hazard
        for member in list(self.members):
            member.after_fork_in_child()

    def warn_if_forked_unprepared(self) -> None:
        if self._inherited_hazard:
            warnings.warn(
                f"this process was forked from one that {self._inherited_hazard}, so gRPC may "
                'crash or fail to connect here; start workers with "forkserver" or "spawn"',
                RuntimeWarning,
                stacklevel=1,
            )

    def _find_hazard(self) -> str:
        if any(_POLLER in thread.name for thread in threading.enumerate()):
            return "has run a tensortable_server.Server or grpc.aio"
        return f"had been in a call for over {_LONGEST_WAIT:g} s" if self._inside else ""


gate = _Gate()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=gate.shut, after_in_parent=gate.reopen, after_in_child=gate.reopen_in_child
    )
