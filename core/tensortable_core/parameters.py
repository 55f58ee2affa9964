"""The base of initializers, optimizers and settings: frozen values that check their numbers."""

import math
from collections.abc import Callable
from dataclasses import field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

from tensortable_core.errors import InvalidArgumentError, Reason, quoted


class Range(NamedTuple):
    """The numbers that a parameter may take, and the words for them in an error."""

    text: str
    holds: Callable[[float], bool]


ANY = Range("a finite number", lambda number: True)
POSITIVE = Range("a finite number above 0", lambda number: number > 0)
NOT_NEGATIVE = Range("a finite number, 0 or more", lambda number: number >= 0)
FRACTION = Range("at least 0 and below 1", lambda number: 0 <= number < 1)


def bad_argument(what: str, expected: str, given: object) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{what} must be {expected}; got {quoted(given)}", Reason.BAD_ARGUMENT
    )


def checked_number(given: object, what: str, allowed: Range) -> float:
    """Converts a finite number in the allowed range to a float, or raises."""
    try:
        number = float(given) if isinstance(given, Real) else math.nan
    except OverflowError:
        number = math.inf
    if isinstance(given, bool) or not (math.isfinite(number) and allowed.holds(number)):
        raise bad_argument(what, allowed.text, given)
    # Adding zero turns -0.0 into 0.0, so that equal values print alike.
    return number + 0.0


def added_later(default: Any) -> Any:
    """A keyword-only parameter that is left out of stated() while it has its default.

    Specifications' ids and checkpoints' notes are made from stated(), and stored ones must stay
    valid when a class gains a parameter.
    """
    return field(default=default, kw_only=True, metadata={"added_later": True})


class Parameters:
    """A base for frozen dataclasses, whose checks turn each number into a plain float or int."""

    def _fields(self) -> list[Any]:
        this: Any = self
        return [
            each
            for each in fields(this)
            if not (each.metadata and getattr(self, each.name) == each.default)
        ]

    def stated(self) -> dict[str, Any]:
        """The parameters by name, without the later ones that have their defaults."""
        return {each.name: getattr(self, each.name) for each in self._fields()}

    @property
    def uses_later_parameters(self) -> bool:
        return any(each.metadata for each in self._fields())

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.stated().items())
        return f"{type(self).__name__}({given})"

    def _check(self, **ranges: Range) -> None:
        for name, allowed in ranges.items():
            object.__setattr__(self, name, checked_number(getattr(self, name), name, allowed))

    def _check_integer(self, name: str, least: int, bits: int) -> None:
        given = getattr(self, name)
        is_integer = isinstance(given, Integral) and not isinstance(given, bool)
        if not (is_integer and least <= int(given) < 1 << bits):
            raise bad_argument(name, f"an integer from {least} to 2**{bits} - 1", given)
        object.__setattr__(self, name, int(given))
