"""The name that a caller may have meant, when the one that it gave is not there."""

from __future__ import annotations

import heapq
import string
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from itertools import islice, pairwise
from time import monotonic

# A longer name was not typed.
_MAX_CHARACTERS = 64
# Of a container with more names, only this many are compared, and those one slip away.
_MAX_SCANNED = 500
_MAX_COMPARED = 6
_LEAST_LIKENESS = 0.7
_TYPED = string.ascii_lowercase + string.digits + "-_./"
# Searches get this share of the time, and may save up this many seconds of it. So a program that
# misses names all day gets its errors without one.
_SHARE = 0.01
_SAVED_SECONDS = 0.1


class Suggestions:
    """Searches only the container that the call was let into, so it reveals no other name."""

    def __init__(self) -> None:
        self._seconds_left, self._counted_at = _SAVED_SECONDS, monotonic()

    def nearest(self, name: str, names: Collection[str]) -> str | None:
        now = monotonic()
        earned, self._counted_at = (now - self._counted_at) * _SHARE, now
        self._seconds_left = min(self._seconds_left + earned, _SAVED_SECONDS)
        if self._seconds_left <= 0 or not names or len(name) > _MAX_CHARACTERS:
            return None
        found = _nearest(name, names)
        self._seconds_left -= monotonic() - now
        return found


def _nearest(name: str, names: Collection[str]) -> str | None:
    candidates = [it for it in islice(names, _MAX_SCANNED) if len(it) <= 2 * len(name)]
    if len(names) > _MAX_SCANNED:
        candidates += (slip for slip in _slips(name) if slip in names)
    wanted = name.lower()
    pieces = _pieces(wanted)
    likely = heapq.nsmallest(
        _MAX_COMPARED, candidates, key=lambda it: (len(pieces ^ _pieces(it.lower())), it)
    )
    likeness = {it: SequenceMatcher(None, wanted, it.lower()).ratio() for it in likely}
    best = max(likeness, key=likeness.__getitem__, default=None)
    return best if best and likeness[best] >= _LEAST_LIKENESS else None


def _pieces(name: str) -> set[object]:
    """Its characters, and its pairs of neighbours."""
    return {*name, *pairwise(name)}


def _slips(name: str) -> Iterator[str]:
    """The names that differ by case, by one character, or by the order of two."""
    yield name.lower()
    for at in range(len(name) + 1):
        before, after = name[:at], name[at:]
        yield before + after[1:]
        yield before + after[1:2] + after[:1] + after[2:]
        for typed in _TYPED:
            yield before + typed + after
            yield before + typed + after[1:]
