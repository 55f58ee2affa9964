"""Notices that a mutable shard has another primary, while a call waits for the old one.

A paused node looks just like a slow write. So silence never ends a call. Only the catalog does.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Sequence
from typing import Self

from tensortable._cluster.resolver import Resolver, ShardMap
from tensortable._transport.deadlines import Deadline, Instant, watchdog
from tensortable_core.errors import TensorTableError

# Less than any failover takes, and more than nearly every call.
_SILENCE_SECONDS = 1.0
_PERIOD_SECONDS, _LONGEST_PERIOD_SECONDS = 0.2, 1.0
# A silent node gets half of this, and is then asked last.
_LOOK_SECONDS = 1.0


class FailoverWatch(Deadline):
    """A call's deadline, which also passes once a shard of these resources has moved.

    Wait for the shards inside a `with` block. If that lasts, a thread asks where they are.
    """

    has_moved = False
    # Identifies the `with` block that is running.
    _silence: Deadline | None = None
    _depth = 0

    def __init__(self, resolver: Resolver, found: Sequence[ShardMap], whole: Deadline) -> None:
        self._resolver, self.found, self._whole = resolver, found, whole
        self.timeout = whole.timeout
        self._moves = [each.moves for each in found]

    @property
    def at(self) -> float:  # type: ignore[override]
        return -math.inf if self.has_moved else self._whole.at

    @property
    def batch_first_ran_at(self) -> Instant | None:
        return self._whole.batch_first_ran_at

    @batch_first_ran_at.setter
    def batch_first_ran_at(self, instant: Instant | None) -> None:
        self._whole.batch_first_ran_at = instant

    def renew(self, steps: float = 1) -> None:
        self._whole.renew(steps)

    def cancel(self) -> None:
        self._whole.cancel()

    def __enter__(self) -> Self:
        self._depth += 1
        if self._depth == 1:
            self._silence = Deadline(_SILENCE_SECONDS)
            watchdog.watch(self._silence, self._start_looking)
        return self

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._silence = None
            watchdog.unwatch(self._start_looking)

    def look(self, *, insist: bool = False) -> bool:
        """Asks the catalog, and says whether a shard has moved since this watch was made.

        With `insist`, it raises if no node answers in time.
        """
        if not self._notice() and insist:
            self._resolver.relocate(self.found, self._whole)
        elif not self.has_moved:
            with contextlib.suppress(TensorTableError):
                soon = self._whole.within(_LOOK_SECONDS)
                self._resolver.relocate(self.found, soon, is_optional=True)
        return self._notice()

    def _notice(self) -> bool:
        if not self.has_moved and self._moves != [each.moves for each in self.found]:
            self.has_moved = True
            watchdog.look_again()
        return self.has_moved

    def _start_looking(self) -> None:
        watchdog.unwatch(self._start_looking)
        if silence := self._silence:
            name = "tensortable-failover"
            threading.Thread(
                target=self._keep_looking, args=[silence], name=name, daemon=True
            ).start()

    def _keep_looking(self, silence: Deadline) -> None:
        while self._silence is silence and not self.look():
            # A call that has waited long, as for other ranks, must not keep the catalog busy.
            period = max(_PERIOD_SECONDS, (time.monotonic() - silence.at) / 20)
            time.sleep(min(period, _LONGEST_PERIOD_SECONDS))


class LostNodeWatch(FailoverWatch):
    """The watch for a resource that is still being made, whose shards cannot fail over yet."""

    lost: Sequence[str] = ()

    def look(self, *, insist: bool = False) -> bool:
        """Says whether a node that has one of the shards has gone down."""
        with contextlib.suppress(TensorTableError):
            if lost := self._resolver.lost_nodes(self.found[0], self._whole):
                self.lost, self.has_moved = lost, True
                watchdog.look_again()
        return self.has_moved
