"""Checks of the small arguments, so that a wrong type is an InvalidArgumentError too."""

import math
from collections.abc import Sequence
from enum import Enum
from numbers import Integral, Real
from typing import Any

import numpy as np

from tensortable_core.names import checked_name
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.resource_pb2 import Destination
from tensortable_core.sharding import Sharding

_INT64_MAX = (1 << 63) - 1


class Keep(Enum):
    """The default of an argument for which None means "clear" or "null"."""

    KEEP = "keep"

    def __repr__(self) -> str:
        return "<unchanged>"


def checked_integer(given: object, what: str, *, least: int = -_INT64_MAX - 1) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral):
        raise bad_argument(what, "an integer", given)
    if int(given) < least:
        raise bad_argument(what, f"{least} or more", given)
    if int(given) > _INT64_MAX:
        raise bad_argument(what, "below 2**63", given)
    return int(given)


def checked_amount(given: object, what: str) -> float:
    """A number that is 0 or more. Infinity is allowed."""
    if isinstance(given, bool) or not isinstance(given, Real) or given < 0 or given != given:
        raise bad_argument(what, "a number, 0 or more", given)
    try:
        return float(given)
    except OverflowError:
        return math.inf


def checked_flag(given: object, what: str) -> bool:
    if not isinstance(given, bool | np.bool_):
        raise bad_argument(what, "True or False", given)
    return bool(given)


def checked_choice(given: object, what: str, choices: Sequence[str]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise bad_argument(what, f"one of {', '.join(map(repr, choices))}", given)
    return given


def checked_destination(
    container: str, name: object, shards: object = None, replicas: object = None
) -> Destination:
    """Where a new resource goes. A name or a count of None is left unset."""
    counts: dict[str, Any] = {
        what: checked_integer(count, what)
        for what, count in (("shards", shards), ("replicas", replicas))
        if count is not None
    }
    # This checks their ranges.
    Sharding(**counts)
    destination = Destination(container=container, **counts)
    if name is not None:
        destination.name = checked_name(name)
    return destination
