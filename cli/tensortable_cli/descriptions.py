"""A resource in words, for `ls` and `info`."""

from datetime import datetime

import tensortable as tt
from tensortable_cli.output import counted, shown
from tensortable_core.limits import format_bytes


def state_of(resource: tt.ResourceInfo) -> str:
    if resource.unreached_shards:
        return "unreachable"
    if resource.damage:
        return "damaged"
    if not resource.initialized:
        return "uninitialised"
    return "mutable" if resource.mutable else "static"


def miss_rate_of(resource: tt.ResourceInfo) -> str:
    """The share of keys that were not found. It rounds to 0% or 100% only if that is exact."""
    if not (resource.hits and resource.misses):
        return "100%" if resource.misses else "0%" if resource.hits else "-"
    percent = 100 * resource.misses / (resource.hits + resource.misses)
    return "<0.1%" if percent < 0.1 else ">99.9%" if percent > 99.9 else f"{percent:.1f}%"


def holder_of(holder: tt.Holder) -> str:
    """A holder in words, such as "trainer-3, process 71 at 10.0.0.7:50312 (2 pins)"."""
    pins = counted(holder.pins, "pin")
    return f"{shown(holder.client or 'a client')} at {shown(holder.address)} ({pins})"


def keys_of(resource: tt.ResourceInfo) -> str:
    """The type of the keys, such as "int64" or "(shop: str, user: int64)"."""
    if isinstance(resource.key_dtype, dict):
        parts = (f"{shown(name)}: {part}" for name, part in resource.key_dtype.items())
        return f"({', '.join(parts)})"
    return resource.key_dtype or "-"


def values_of(resource: tt.ResourceInfo) -> str:
    """The type of the values, such as "float32[64] as int8" or "{price: float32, city: str}"."""
    if resource.value_dtype is None:
        return "-"
    if isinstance(resource.value_dtype, str):
        stored = f" as {resource.quantize}" if resource.quantize else ""
        return _column(resource.value_dtype, resource.value_shape or ()) + stored
    fields = (
        f"{shown(name)}: {field if isinstance(field, str) else _column(*field)}"
        for name, field in resource.value_dtype.items()
    )
    return f"{{{', '.join(fields)}}}"


def _column(dtype: str, shape: tuple[int, ...]) -> str:
    return f"{dtype}{list(shape) or ''}"


def summary_of(resource: tt.ResourceInfo) -> str:
    keys = f"{keys_of(resource)} to " if resource.kind == "table" else ""
    rows = "" if resource.kind == "map" else f" of {keys}{values_of(resource)}"
    kind = f"mutable {resource.kind}" if resource.mutable else resource.kind
    return f"{kind}, {counted(resource.size, 'row')}{rows}, {format_bytes(resource.nbytes)}"


def training_of(resource: tt.ResourceInfo) -> list[tuple[str, str]]:
    """The lines of `info` about its settings, steps and last write, and when it was copied."""
    names = ("initializer", "optimizer", "ttl", "max_rows", "admit_after")
    lines = [(name, str(it)) for name in names if (it := getattr(resource, name)) is not None]
    if resource.max_rows and resource.evict != "oldest":
        lines.append(("evict", resource.evict))
    if resource.optimizer:
        lines.append(("steps", f"{resource.steps:,}"))
    if resource.mutable:
        lines.append(("last write", _time(resource.last_write) if resource.last_write else "-"))
    if resource.copied_at:
        lines.append(
            ("copied", f"{_time(resource.copied_at)}, at step {resource.copied_at_step:,}")
        )
    return lines


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")
