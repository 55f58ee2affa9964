"""The headings that state dtypes in a saved CSV or TSV file, and its guard against formulas.

A heading such as `key::str` or `taste::float32[3]` is typed. Only under such a heading does an
apostrophe guard a formula, so that in anyone else's file it stays part of the text.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from tensortable_core.dtypes import DType

# What comes before the guard, and after it, in patterns that suit Python and Arrow alike. Counting
# apostrophes that are there already as part of the formula makes the guard reversible.
_PLACES = (
    # A spreadsheet that expects another delimiter splits there, whatever the quotes.
    ("(^|[;\t\r\n])", "(['\" ]*[-=+@\uff0d\uff1d\uff0b\uff20])"),
    ("(^)", "('*[\t\r])"),
)
NEEDS_GUARD = "|".join(before + after for before, after in _PLACES)
_T = TypeVar("_T")

_DTYPES = "|".join(map(str, DType))
_TYPED = re.compile(rf"(.+)::({_DTYPES})((?:\[[0-9]{{1,12}}\])*)", re.DOTALL)


def guarded(text: _T, replace: Callable[[_T, str, str], _T]) -> _T:
    """Puts an apostrophe before whatever a spreadsheet could run."""
    for before, after in _PLACES:
        text = replace(text, before + after, r"\1'\2")
    return text


def unguarded(text: _T, replace: Callable[[_T, str, str], _T]) -> _T:
    for before, after in reversed(_PLACES):
        text = replace(text, f"{before}'{after}", r"\1\2")
    return text


def _replace(text: str, pattern: str, replacement: str) -> str:
    return re.sub(pattern, replacement, text)


@dataclass(frozen=True)
class TypedHeading:
    """The name and the dtype of a saved column."""

    name: str
    dtype: DType
    # Which element of a vector the column holds.
    position: tuple[int, ...] = ()

    def __str__(self) -> str:
        position = "".join(f"[{index}]" for index in self.position)
        return f"{guarded(self.name, _replace)}::{self.dtype}{position}"

    @staticmethod
    def parse(text: str) -> TypedHeading | None:
        if not (match := _TYPED.fullmatch(text)):
            return None
        position = tuple(map(int, re.findall("[0-9]+", match[3])))
        return TypedHeading(unguarded(match[1], _replace), DType[match[2].upper()], position)
