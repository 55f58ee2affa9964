from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Initializer(_message.Message):
    __slots__ = ("zeros", "normal", "uniform")
    class Zeros(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    class Normal(_message.Message):
        __slots__ = ("std", "seed")
        STD_FIELD_NUMBER: _ClassVar[int]
        SEED_FIELD_NUMBER: _ClassVar[int]
        std: float
        seed: int
        def __init__(self, std: _Optional[float] = ..., seed: _Optional[int] = ...) -> None: ...
    class Uniform(_message.Message):
        __slots__ = ("low", "high", "seed")
        LOW_FIELD_NUMBER: _ClassVar[int]
        HIGH_FIELD_NUMBER: _ClassVar[int]
        SEED_FIELD_NUMBER: _ClassVar[int]
        low: float
        high: float
        seed: int
        def __init__(self, low: _Optional[float] = ..., high: _Optional[float] = ..., seed: _Optional[int] = ...) -> None: ...
    ZEROS_FIELD_NUMBER: _ClassVar[int]
    NORMAL_FIELD_NUMBER: _ClassVar[int]
    UNIFORM_FIELD_NUMBER: _ClassVar[int]
    zeros: Initializer.Zeros
    normal: Initializer.Normal
    uniform: Initializer.Uniform
    def __init__(self, zeros: _Optional[_Union[Initializer.Zeros, _Mapping]] = ..., normal: _Optional[_Union[Initializer.Normal, _Mapping]] = ..., uniform: _Optional[_Union[Initializer.Uniform, _Mapping]] = ...) -> None: ...

class Optimizer(_message.Message):
    __slots__ = ("sgd", "adagrad", "adam", "ftrl", "rowwise_adagrad")
    class Sgd(_message.Message):
        __slots__ = ("lr", "momentum", "nesterov", "weight_decay", "seed")
        LR_FIELD_NUMBER: _ClassVar[int]
        MOMENTUM_FIELD_NUMBER: _ClassVar[int]
        NESTEROV_FIELD_NUMBER: _ClassVar[int]
        WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
        SEED_FIELD_NUMBER: _ClassVar[int]
        lr: float
        momentum: float
        nesterov: bool
        weight_decay: float
        seed: int
        def __init__(self, lr: _Optional[float] = ..., momentum: _Optional[float] = ..., nesterov: bool = ..., weight_decay: _Optional[float] = ..., seed: _Optional[int] = ...) -> None: ...
    class Adagrad(_message.Message):
        __slots__ = ("lr", "initial_accumulator", "epsilon", "weight_decay", "seed")
        LR_FIELD_NUMBER: _ClassVar[int]
        INITIAL_ACCUMULATOR_FIELD_NUMBER: _ClassVar[int]
        EPSILON_FIELD_NUMBER: _ClassVar[int]
        WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
        SEED_FIELD_NUMBER: _ClassVar[int]
        lr: float
        initial_accumulator: float
        epsilon: float
        weight_decay: float
        seed: int
        def __init__(self, lr: _Optional[float] = ..., initial_accumulator: _Optional[float] = ..., epsilon: _Optional[float] = ..., weight_decay: _Optional[float] = ..., seed: _Optional[int] = ...) -> None: ...
    class RowwiseAdagrad(_message.Message):
        __slots__ = ("lr", "initial_accumulator", "epsilon", "weight_decay", "seed")
        LR_FIELD_NUMBER: _ClassVar[int]
        INITIAL_ACCUMULATOR_FIELD_NUMBER: _ClassVar[int]
        EPSILON_FIELD_NUMBER: _ClassVar[int]
        WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
        SEED_FIELD_NUMBER: _ClassVar[int]
        lr: float
        initial_accumulator: float
        epsilon: float
        weight_decay: float
        seed: int
        def __init__(self, lr: _Optional[float] = ..., initial_accumulator: _Optional[float] = ..., epsilon: _Optional[float] = ..., weight_decay: _Optional[float] = ..., seed: _Optional[int] = ...) -> None: ...
    class Adam(_message.Message):
        __slots__ = ("lr", "beta1", "beta2", "epsilon", "weight_decay", "seed")
        LR_FIELD_NUMBER: _ClassVar[int]
        BETA1_FIELD_NUMBER: _ClassVar[int]
        BETA2_FIELD_NUMBER: _ClassVar[int]
        EPSILON_FIELD_NUMBER: _ClassVar[int]
        WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
        SEED_FIELD_NUMBER: _ClassVar[int]
        lr: float
        beta1: float
        beta2: float
        epsilon: float
        weight_decay: float
        seed: int
        def __init__(self, lr: _Optional[float] = ..., beta1: _Optional[float] = ..., beta2: _Optional[float] = ..., epsilon: _Optional[float] = ..., weight_decay: _Optional[float] = ..., seed: _Optional[int] = ...) -> None: ...
    class Ftrl(_message.Message):
        __slots__ = ("lr", "initial_accumulator", "l1", "l2", "lr_power", "seed")
        LR_FIELD_NUMBER: _ClassVar[int]
        INITIAL_ACCUMULATOR_FIELD_NUMBER: _ClassVar[int]
        L1_FIELD_NUMBER: _ClassVar[int]
        L2_FIELD_NUMBER: _ClassVar[int]
        LR_POWER_FIELD_NUMBER: _ClassVar[int]
        SEED_FIELD_NUMBER: _ClassVar[int]
        lr: float
        initial_accumulator: float
        l1: float
        l2: float
        lr_power: float
        seed: int
        def __init__(self, lr: _Optional[float] = ..., initial_accumulator: _Optional[float] = ..., l1: _Optional[float] = ..., l2: _Optional[float] = ..., lr_power: _Optional[float] = ..., seed: _Optional[int] = ...) -> None: ...
    SGD_FIELD_NUMBER: _ClassVar[int]
    ADAGRAD_FIELD_NUMBER: _ClassVar[int]
    ADAM_FIELD_NUMBER: _ClassVar[int]
    FTRL_FIELD_NUMBER: _ClassVar[int]
    ROWWISE_ADAGRAD_FIELD_NUMBER: _ClassVar[int]
    sgd: Optimizer.Sgd
    adagrad: Optimizer.Adagrad
    adam: Optimizer.Adam
    ftrl: Optimizer.Ftrl
    rowwise_adagrad: Optimizer.RowwiseAdagrad
    def __init__(self, sgd: _Optional[_Union[Optimizer.Sgd, _Mapping]] = ..., adagrad: _Optional[_Union[Optimizer.Adagrad, _Mapping]] = ..., adam: _Optional[_Union[Optimizer.Adam, _Mapping]] = ..., ftrl: _Optional[_Union[Optimizer.Ftrl, _Mapping]] = ..., rowwise_adagrad: _Optional[_Union[Optimizer.RowwiseAdagrad, _Mapping]] = ...) -> None: ...

class Settings(_message.Message):
    __slots__ = ("optimizer", "ttl", "max_rows", "evict", "admit_after")
    class Evict(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        EVICT_OLDEST: _ClassVar[Settings.Evict]
        EVICT_LEAST_FREQUENT: _ClassVar[Settings.Evict]
    EVICT_OLDEST: Settings.Evict
    EVICT_LEAST_FREQUENT: Settings.Evict
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    MAX_ROWS_FIELD_NUMBER: _ClassVar[int]
    EVICT_FIELD_NUMBER: _ClassVar[int]
    ADMIT_AFTER_FIELD_NUMBER: _ClassVar[int]
    optimizer: Optimizer
    ttl: float
    max_rows: int
    evict: Settings.Evict
    admit_after: int
    def __init__(self, optimizer: _Optional[_Union[Optimizer, _Mapping]] = ..., ttl: _Optional[float] = ..., max_rows: _Optional[int] = ..., evict: _Optional[_Union[Settings.Evict, str]] = ..., admit_after: _Optional[int] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("settings", "steps", "horizon", "rounded_adds", "age", "waiting", "shards")
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    HORIZON_FIELD_NUMBER: _ClassVar[int]
    ROUNDED_ADDS_FIELD_NUMBER: _ClassVar[int]
    AGE_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    settings: Settings
    steps: int
    horizon: int
    rounded_adds: int
    age: int
    waiting: bytes
    shards: int
    def __init__(self, settings: _Optional[_Union[Settings, _Mapping]] = ..., steps: _Optional[int] = ..., horizon: _Optional[int] = ..., rounded_adds: _Optional[int] = ..., age: _Optional[int] = ..., waiting: _Optional[bytes] = ..., shards: _Optional[int] = ...) -> None: ...
