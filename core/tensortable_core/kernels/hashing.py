"""Keys to 64-bit tags. Stored indexes hold these tags, so the arithmetic can never change."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensortable_core.arrays import Numbers
from tensortable_core.kernels.words import Words

Tags: TypeAlias = NDArray[np.uint64]

# Arrays, as numpy would turn a scalar into one at each use.
_FIRST = np.array(0xBF58476D1CE4E5B9, np.uint64)
_SECOND = np.array(0x94D049BB133111EB, np.uint64)
_GOLDEN = np.array(0x9E3779B97F4A7C15, np.uint64)
_HALF = np.array(32, np.uint64)


def _mix(values: Tags) -> Tags:
    """Scrambles in place. Each step can be undone, so distinct values stay distinct."""
    values *= _FIRST
    values ^= values >> _HALF
    values *= _SECOND
    return values


def hash_integers(keys: Numbers, seed: np.uint64 | Tags) -> Tags:
    """One to one: integer keys with equal tags are equal."""
    return _mix((keys.view(np.uint64) if keys.itemsize == 8 else keys.astype(np.uint64)) ^ seed)


def hash_words(strings: Words, seed: np.uint64) -> Tags:
    """Strings with equal tags must still be compared."""
    terms = strings.places.view(np.uint64) * _GOLDEN
    terms += seed
    terms ^= strings.words
    # Folded once before and once after, or differences in two words' top bytes could cancel.
    terms ^= terms >> _HALF
    _mix(terms)
    terms ^= terms >> _HALF
    if len(terms) > len(strings.lengths):
        terms = np.add.reduceat(terms, strings.starts)
    terms += strings.lengths.view(np.uint64)
    return _mix(terms)
