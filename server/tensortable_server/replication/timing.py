"""The protocol's times, in seconds. Only PROMISE against LEASE matters for safety."""

# A primary sends heartbeats this often, and each node looks at its timers as often.
HEARTBEAT = 0.3
# A primary serves for this long after it sent a request that each in-sync follower granted.
LEASE = 2.0
# A follower that takes over waits this long after its last grant. So no clock may run 10% slower.
PROMISE = 1.1 * LEASE
# A primary takes a follower out after this much silence, which is before its lease would end.
REMOVAL = 1.5
# An in-sync follower takes over after this much silence. Each next one waits a step longer.
TAKEOVER, TAKEOVER_STEP = 2.3, 0.6
# A primary that would be left unable to write waits longer, as it may be the one that is cut off.
LAST_REMOVAL = 5.0
# A node whose timers were not looked at for this long was paused, and starts them afresh.
PAUSE = 1.0
# The waits between attempts to bring a follower up to date double from the first to the second.
LEAST_BACKOFF, MOST_BACKOFF = 0.2, 30.0


def request_timeout(nbytes: int) -> float:
    """How long a follower may take to receive and sync this much."""
    return 4.0 + nbytes / 4e6
