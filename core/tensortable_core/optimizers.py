"""The optimizers' parameters, and the state that each keeps. kernels/rules.py has the steps."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tensortable_core.parameters import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Parameters,
    Range,
    added_later,
    bad_argument,
)

# State may be float32.
_ACCUMULATOR = Range("a number from 0 to 1e38", lambda number: 0 <= number <= 1e38)


@dataclass(frozen=True, repr=False)
class Sgd(Parameters):
    """Gradient descent. A row's momentum moves it only in the steps that name it."""

    lr: float
    momentum: float = 0
    nesterov: bool = False
    weight_decay: float = added_later(0)
    seed: int = added_later(0)

    def __post_init__(self) -> None:
        self._check(lr=NOT_NEGATIVE, momentum=NOT_NEGATIVE, weight_decay=NOT_NEGATIVE)
        self._check_integer("seed", 0, 64)
        if not isinstance(self.nesterov, bool | np.bool_):
            raise bad_argument("nesterov", "True or False", self.nesterov)
        object.__setattr__(self, "nesterov", bool(self.nesterov))


class _AdagradChecks(Parameters):
    """The checks of both kinds of Adagrad, neither of which may be an instance of the other."""

    initial_accumulator: float

    def __post_init__(self) -> None:
        self._check(lr=NOT_NEGATIVE, initial_accumulator=_ACCUMULATOR, weight_decay=NOT_NEGATIVE)
        self._check(epsilon=NOT_NEGATIVE if self.initial_accumulator else POSITIVE)
        self._check_integer("seed", 0, 64)


@dataclass(frozen=True, repr=False)
class Adagrad(_AdagradChecks):
    """Adagrad, with `epsilon` added outside the square root."""

    lr: float
    initial_accumulator: float = 0.1
    epsilon: float = 1e-7
    weight_decay: float = added_later(0)
    seed: int = added_later(0)


@dataclass(frozen=True, repr=False)
class RowwiseAdagrad(_AdagradChecks):
    """Adagrad with one accumulator for each row, as in FBGEMM, whose defaults it has."""

    lr: float
    initial_accumulator: float = 0
    epsilon: float = 1e-8
    weight_decay: float = added_later(0)
    seed: int = added_later(0)


@dataclass(frozen=True, repr=False)
class Adam(Parameters):
    """Lazy Adam, as torch's SparseAdam: the bias correction counts the whole resource's steps."""

    lr: float
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-7
    weight_decay: float = added_later(0)
    seed: int = added_later(0)

    def __post_init__(self) -> None:
        self._check(lr=NOT_NEGATIVE, beta1=FRACTION, beta2=FRACTION, epsilon=POSITIVE)
        self._check(weight_decay=NOT_NEGATIVE)
        self._check_integer("seed", 0, 64)


@dataclass(frozen=True, repr=False)
class Ftrl(Parameters):
    """FTRL-Proximal, as in TensorFlow. It makes a row from its state, so `l2` is its decay."""

    lr: float
    initial_accumulator: float = 0.1
    l1: float = 0
    l2: float = 0
    lr_power: float = -0.5
    seed: int = added_later(0)

    def __post_init__(self) -> None:
        self._check(lr=POSITIVE, initial_accumulator=_ACCUMULATOR, l1=NOT_NEGATIVE, l2=NOT_NEGATIVE)
        self._check(lr_power=Range("a finite number, 0 or less", lambda power: power <= 0))
        self._check_integer("seed", 0, 64)


Optimizer: TypeAlias = Sgd | Adagrad | RowwiseAdagrad | Adam | Ftrl


def initial_state(optimizer: Optimizer | None) -> dict[str, float]:
    """Maps the name of each state array of an optimizer to its value for a new row."""
    match optimizer:
        case Sgd() if optimizer.momentum:
            return {"momentum": 0}
        case Adagrad() | RowwiseAdagrad():
            return {"accumulator": optimizer.initial_accumulator}
        case Adam():
            return {"m": 0, "v": 0}
        case Ftrl():
            return {"accumulator": optimizer.initial_accumulator, "linear": 0}
    return {}
