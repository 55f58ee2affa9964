"""What a table gives a key that has no row. kernels/initial_rows.py makes the rows."""

from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.parameters import ANY, NOT_NEGATIVE, Parameters, Range, bad_argument


@dataclass(frozen=True)
class Zeros:
    """Rows of zeros, or of empty strings."""


@dataclass(frozen=True)
class Normal(Parameters):
    """Normal around 0, cut at 4 standard deviations. A row depends on the seed and key alone."""

    std: float
    _: KW_ONLY
    seed: int

    def __post_init__(self) -> None:
        self._check(std=NOT_NEGATIVE)
        self._check_integer("seed", 0, 64)


@dataclass(frozen=True)
class Uniform(Parameters):
    """Uniform from `low` up to, but not at, `high`. A row depends on the seed and key alone."""

    low: float
    high: float
    _: KW_ONLY
    seed: int

    def __post_init__(self) -> None:
        self._check(low=ANY)
        self._check(high=Range("a finite number above low", lambda high: high > self.low))
        self._check_integer("seed", 0, 64)


Initializer: TypeAlias = Zeros | Normal | Uniform

# For float64, the width of a range must be finite too.
_LARGEST = {DType.FLOAT16: 65504, DType.BFLOAT16: 3e38, DType.FLOAT32: 3e38, DType.FLOAT64: 8e307}


def check_is_initializer(given: object) -> None:
    if not isinstance(given, Initializer | None):
        raise bad_argument("initializer", "a Zeros, Normal or Uniform", given)


def check_fits(initializer: Normal | Uniform, dtype: DType) -> None:
    """Raises if the initializer could give a value that overflows the dtype."""
    if isinstance(initializer, Normal):
        largest = 4.01 * initializer.std
    else:
        largest = max(-initializer.low, initializer.high)
    if largest > _LARGEST[dtype]:
        raise InvalidArgumentError(
            f"the values of {initializer} are too large for {dtype}", Reason.BAD_VALUE
        )
