"""What `configure` can change, and how far a resource's training and expiry have come."""

from dataclasses import dataclass, field, fields
from typing import Literal, TypeAlias, get_args

from tensortable_core.arrays import Shape
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.fields import WRITTEN, Field
from tensortable_core.optimizers import Optimizer, RowwiseAdagrad, initial_state
from tensortable_core.parameters import POSITIVE, Parameters, added_later, bad_argument

# The order is that of the numbers in training.proto.
Evict: TypeAlias = Literal["oldest", "least_frequent"]
EVICT_NAMES: tuple[Evict, ...] = get_args(Evict)
# The state that eviction by frequency needs. kernels/frequency.py says what it holds.
SCORE = Field("score", DType.INT64)


@dataclass(frozen=True)
class Settings(Parameters):
    """The settings of a mutable resource that `configure` can change."""

    optimizer: Optimizer | None = None
    ttl: float | None = None
    max_rows: int | None = None
    evict: Evict = added_later("oldest")  # noqa: RUF009
    admit_after: int | None = added_later(None)

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, Optimizer | None):
            expected = "an Sgd, Adagrad, RowwiseAdagrad, Adam or Ftrl"
            raise bad_argument("optimizer", expected, self.optimizer)
        if self.ttl is not None:
            self._check(ttl=POSITIVE)
        if self.max_rows is not None:
            self._check_integer("max_rows", 1, 63)
        if not (isinstance(self.evict, str) and self.evict in EVICT_NAMES):
            raise bad_argument("evict", " or ".join(map(repr, EVICT_NAMES)), self.evict)
        object.__setattr__(self, "evict", EVICT_NAMES[EVICT_NAMES.index(self.evict)])
        if self.admit_after is not None:
            self._check_integer("admit_after", 1, 8)

    @property
    def is_scored(self) -> bool:
        """Whether rows need a score of how often they are written."""
        return self.max_rows is not None and self.evict == "least_frequent"

    @property
    def is_timed(self) -> bool:
        """Whether rows need the time of their last write."""
        return self.ttl is not None or self.max_rows is not None

    def state_fields(self, dtype: DType, shape: Shape) -> tuple[Field, ...]:
        """The columns of state beside rows of this shape, whose arithmetic is in `dtype`."""
        shape = () if isinstance(self.optimizer, RowwiseAdagrad) else shape
        slots = [Field(name, dtype, shape) for name in initial_state(self.optimizer)]
        return (*slots, *[SCORE] * self.is_scored, *[WRITTEN] * self.is_timed)

    def check_needs_no_table(self) -> None:
        if self != Settings(self.optimizer):
            raise InvalidArgumentError(
                "only a table has a ttl or max_rows, or evicts or admits rows", Reason.BAD_ARGUMENT
            )

    def phrases(self) -> list[str]:
        """Formats each setting that is set, such as "ttl=60.0"."""
        return [f"{name}={value!r}" for name, value in self.stated().items() if value is not None]


SETTING_NAMES = tuple(each.name for each in fields(Settings))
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
    # How far the rows' scores have faded.
    age: int = 0
    # The counts of the keys that wait for admission, as WaitingKeys.to_bytes() gives them. They are
    # here only on the way between one table's contents and another's, or a file.
    waiting: bytes = field(default=b"", repr=False)
    # In a shard of a table, how many shards divide max_rows among them. 0 stands for 1.
    shards: int = 0

    @property
    def max_rows(self) -> int | None:
        """The most rows that these contents may have."""
        most = self.settings.max_rows
        return max(most // self.shards, 1) if most and self.shards else most


NO_PROGRESS = Progress()
