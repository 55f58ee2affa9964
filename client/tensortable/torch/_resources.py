"""Telling when several handles lead to one resource."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from tensortable._handles.handle import Handle


def route_of(handle: Handle) -> Hashable:
    """Equal for handles that are sure to reach one resource, with arrays of one dtype."""
    target = handle._target
    way = (target.resolved.uid,) if target.is_pinned else (target.container, target.name)
    return handle._session.settings.address, way, target.resolved.spec.id


def identities(handles: Sequence[Handle]) -> list[Hashable]:
    """Equal for handles of one resource. It asks the server only where two routes may meet."""
    routes = [route_of(handle) for handle in handles]
    first = dict(zip(routes, handles, strict=True))
    clues = {route: _clues(handle) for route, handle in first.items()}
    counts = Counter(clue for both in clues.values() for clue in both)
    found: dict[Hashable, Hashable] = {}
    for route, handle in first.items():
        if any(counts[clue] > 1 for clue in clues[route]):
            # A named handle's uid is only the last that it saw.
            found[route] = (
                handle._target.resolved.uid if handle._target.is_pinned else handle.info().uid
            )
    return [found.get(route, route) for route in routes]


def _clues(handle: Handle) -> list[Hashable]:
    return [
        handle._target.resolved.uid,
        *([(handle.container, handle.name)] if handle.name else []),
    ]
