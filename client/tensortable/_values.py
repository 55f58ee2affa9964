"""The plain values that calls take and return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, cast

from numpy.typing import ArrayLike

from tensortable._arguments import checked_integer
from tensortable_core.initializers import Initializer
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.spec import Kind
from tensortable_core.wire.settings import progress_from_message
from tensortable_core.wire.specs import spec_from_message

CombinerName: TypeAlias = Literal["sum", "mean", "sqrtn", "max"]
KindName: TypeAlias = Literal["table", "embedding", "map"]
MetricName: TypeAlias = Literal["dot", "cosine"]
QuantizationName: TypeAlias = Literal["int8", "int4", "float16"]


@dataclass(frozen=True)
class OovBuckets:
    """A default that gives a missing key `start + Fingerprint64(key) % n`, as TensorFlow does.

    It is for static tables of scalar integers. `start` is the table's size unless it is given. A
    find is refused if one of the table's keys has a bucket's id.
    """

    n: int
    start: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", checked_integer(self.n, "the number of OOV buckets", least=1))
        if self.start is not None:
            start = checked_integer(self.start, "the start of the OOV buckets", least=0)
            object.__setattr__(self, "start", start)


# A composite key's columns come as a mapping, a frame, or a list of tuples.
Keys: TypeAlias = ArrayLike | Mapping[str, Any] | Sequence[tuple[Any, ...]]
Values: TypeAlias = ArrayLike | Mapping[str, Any]
Default: TypeAlias = Values | OovBuckets | None


@dataclass(frozen=True)
class LoadPart:
    """The receipt for one part of a parallel load. Each field fits a signed 64-bit integer."""

    id: int
    rows: int
    nbytes: int


@dataclass(frozen=True)
class Holder:
    """A client that has pins on a resource."""

    # As it describes itself, such as "trainer-3, process 71".
    client: str
    address: str
    pins: int


@dataclass(frozen=True, kw_only=True)
class ResourceInfo:
    """What a resource is and holds. The dtypes and shape are as `create_table` takes them."""

    name: str | None
    container: str
    kind: KindName
    uid: str
    # Keys, rows or entries.
    size: int
    nbytes: int
    # Names and pins.
    refcount: int
    # Tables only. For a composite key, from each column's name to its type.
    key_dtype: str | dict[str, str] | None
    # None for a map. For records, from each field's name to its dtype, or its dtype and shape.
    value_dtype: str | dict[str, str | tuple[str, tuple[int, ...]]] | None
    value_shape: tuple[int, ...] | None
    mutable: bool
    # False only for a static table that awaits `initialize`.
    initialized: bool
    # Keys that reads have found, and not found, since the server started.
    hits: int
    misses: int
    # If its files are damaged: which, and how. Using it then raises DataLossError.
    damage: str | None
    initializer: Initializer | None = None
    # As they are now, after any `configure`.
    optimizer: Optimizer | None = None
    ttl: float | None = None
    max_rows: int | None = None
    # The steps that the optimizer has taken.
    steps: int = 0
    # For a mutable resource that has been written, in seconds since 1970 as `time.time()` is.
    last_write: float | None = field(default=None, compare=False)
    # For a copy: the steps that its source had taken, and the time.
    copied_at_step: int | None = None
    copied_at: float | None = field(default=None, compare=False)
    # The names of the key's columns, if it has any, and of the field that orders writes.
    key_columns: tuple[str, ...] = ()
    event_time: str | None = None
    # How a quantised copy stores the rows that it gives as float32.
    quantize: QuantizationName | None = None
    shards: int = 1
    replicas: int = 1
    # The shards that the counts leave out, as no node that has them answered.
    unreached_shards: tuple[int, ...] = ()
    # What keeps the resource alive, cut at 100 of each.
    names: tuple[str, ...] = field(default=(), compare=False)
    holders: tuple[Holder, ...] = field(default=(), compare=False)


def info_from(description: Description) -> ResourceInfo:
    """A description from the wire as the user's ResourceInfo."""
    spec = spec_from_message(description.spec)
    value_dtype: str | dict[str, str | tuple[str, tuple[int, ...]]] | None = None
    value_shape: tuple[int, ...] | None = None
    if spec.is_record:
        value_dtype = {
            field.name: (str(field.dtype), field.shape)
            if field.shape and not field.type
            else field.type_name
            for field in spec.fields
        }
        value_shape = ()
    elif spec.is_packed:
        value_dtype, value_shape = spec.fields[0].type_name, ()
    elif spec.fields:
        value_dtype, value_shape = str(spec.fields[0].dtype), spec.fields[0].shape
    key_dtype: str | dict[str, str] = str(spec.key_dtype)
    if spec.key_type:
        key_dtype = dict(zip(spec.key_names, map(str, spec.key_type.members), strict=True))
    progress = progress_from_message(description.progress)
    return ResourceInfo(
        name=description.name or None,
        container=description.container,
        kind=cast(KindName, str(spec.kind)),
        uid=description.uid,
        size=description.size,
        nbytes=description.nbytes,
        refcount=description.refcount,
        key_dtype=key_dtype if spec.kind is Kind.TABLE else None,
        value_dtype=value_dtype,
        value_shape=value_shape,
        mutable=spec.mutable,
        initialized=description.initialized,
        hits=description.hits,
        misses=description.misses,
        damage=description.damage or None,
        initializer=spec.initializer,
        optimizer=progress.settings.optimizer,
        ttl=progress.settings.ttl,
        max_rows=progress.settings.max_rows,
        steps=progress.steps,
        last_write=description.last_write / 1e9 or None,
        copied_at_step=spec.origin.steps if spec.origin else None,
        copied_at=spec.origin.time / 1e9 if spec.origin else None,
        key_columns=spec.key_names,
        event_time=spec.event_time or None,
        quantize=cast(QuantizationName, str(spec.quantization)) if spec.quantization else None,
        shards=description.shards or 1,
        replicas=description.replicas or 1,
        unreached_shards=tuple(description.unreached_shards),
        names=tuple(description.names),
        holders=tuple(Holder(each.client, each.address, each.pins) for each in description.holders),
    )


@dataclass(frozen=True)
class TransportInfo:
    """How a client's calls reach one server, and why."""

    # The server's gRPC address.
    server: str
    name: Literal["grpc", "direct"]
    # What the calls are sent to.
    address: str
    reason: str
