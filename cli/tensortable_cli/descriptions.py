"""A resource in words, for `load`, `copy` and `info`."""

from datetime import datetime

import tensortable as tt
from tensortable.display import counted, keys_of, values_of
from tensortable_core.limits import format_bytes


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
