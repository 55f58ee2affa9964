"""The clock by which leases run out. It stands still while the server cannot take renewals."""

import time


class Uptime:
    """Counts seconds of service. A healthy owner advances it at least every `step` seconds."""

    def __init__(self, step: float) -> None:
        self._step = step
        self._advanced_at = time.monotonic()
        self.seconds = 0.0

    def advance(self) -> float:
        now = time.monotonic()
        # A longer gap was a pause or an outage, and counts as one step however long it lasted.
        self.seconds += min(now - self._advanced_at, self._step)
        self._advanced_at = now
        return self.seconds
