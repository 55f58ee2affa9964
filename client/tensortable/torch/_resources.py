"""Telling when several handles lead to one resource."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from tensortable import Handle
from tensortable.adapters import last_seen, spec_of


def route_of(handle: Handle) -> Hashable:
    """A value that is equal for handles which are sure to reach one resource with one dtype."""
    seen = last_seen(handle)
    way = (seen.uid,) if seen.is_pinned else (handle.container, handle.name)
    return seen.address, way, spec_of(handle).id


def identities(handles: Sequence[Handle]) -> list[Hashable]:
    """For each handle, a value that identifies its resource. It asks the server only in doubt."""
    routes = [route_of(handle) for handle in handles]
    first = dict(zip(routes, handles, strict=True))
    clues = {route: clues_of(handle) for route, handle in first.items()}
    counts = Counter(clue for both in clues.values() for clue in both)
    found: dict[Hashable, Hashable] = {}
    for route, handle in first.items():
        if any(counts[clue] > 1 for clue in clues[route]):
            # A named handle's uid is only the last that it saw.
            found[route] = (
                last_seen(handle).uid if last_seen(handle).is_pinned else handle.info().uid
            )
    return [found.get(route, route) for route in routes]


def clues_of(handle: Handle) -> list[Hashable]:
    """What two handles of one resource may have in common: a uid, or a name."""
    return [
        last_seen(handle).uid,
        *([(handle.container, handle.name)] if handle.name else []),
    ]
