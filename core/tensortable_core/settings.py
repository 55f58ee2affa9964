"""What `configure` can change, and how far a resource's training and expiry have come."""

from dataclasses import dataclass, fields

from tensortable_core.arrays import Shape
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.fields import WRITTEN, Field
from tensortable_core.optimizers import Optimizer, RowwiseAdagrad, initial_state
from tensortable_core.parameters import POSITIVE, Parameters, bad_argument


@dataclass(frozen=True)
class Settings(Parameters):
    """The settings of a mutable resource that `configure` can change."""

    optimizer: Optimizer | None = None
    ttl: float | None = None
    max_rows: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, Optimizer | None):
            expected = "an Sgd, Adagrad, RowwiseAdagrad, Adam or Ftrl"
            raise bad_argument("optimizer", expected, self.optimizer)
        if self.ttl is not None:
            self._check(ttl=POSITIVE)
        if self.max_rows is not None:
            self._check_integer("max_rows", 1, 63)

    @property
    def is_timed(self) -> bool:
        """Whether rows need the time of their last write."""
        return self.ttl is not None or self.max_rows is not None

    def state_fields(self, dtype: DType, shape: Shape) -> tuple[Field, ...]:
        """The columns of state beside rows of this shape, whose arithmetic is in `dtype`."""
        shape = () if isinstance(self.optimizer, RowwiseAdagrad) else shape
        slots = [Field(name, dtype, shape) for name in initial_state(self.optimizer)]
        return (*slots, WRITTEN) if self.is_timed else tuple(slots)

    def check_needs_no_table(self) -> None:
        if self.is_timed:
            raise InvalidArgumentError("only a table has a ttl or max_rows", Reason.BAD_ARGUMENT)

    def phrases(self) -> list[str]:
        """Formats each setting that is set, such as "ttl=60.0"."""
        return [f"{name}={value!r}" for name, value in self.stated().items() if value is not None]


SETTING_NAMES = tuple(field.name for field in fields(Settings))
NO_SETTINGS = Settings()


@dataclass(frozen=True)
class Progress:
    """What a resource keeps beside its rows: its settings, step count and expiry horizon."""

    settings: Settings = NO_SETTINGS
    steps: int = 0
    # Every row last written at or before this time, in nanoseconds, is gone for good.
    horizon: int = 0
    # The adds that were rounded stochastically. Each needs other random bits than the last.
    rounded_adds: int = 0


NO_PROGRESS = Progress()
