"""Keys and values, as JSON and as text for people."""

import math
from typing import Any

import numpy as np

from tensortable_cli.output import shown

# A longer row shows this many elements at each end.
_EDGE = 3


def from_arrow(scalar: Any) -> Any:
    """An Arrow scalar as Python's values. Times are text, as Python's own have no nanoseconds."""
    import pyarrow as pa

    kind = scalar.type
    if not scalar.is_valid:
        return None
    if isinstance(kind, pa.FixedShapeTensorType):
        return scalar.to_numpy()
    if pa.types.is_struct(kind):
        return {name: from_arrow(member) for name, member in scalar.items()}
    if pa.types.is_map(kind):
        return [tuple(from_arrow(entry).values()) for entry in scalar.values]
    if isinstance(scalar, pa.ListScalar):
        return list(map(from_arrow, scalar.values))
    if pa.types.is_duration(kind):
        return f"{scalar.value} {kind.unit}"
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return scalar.cast(pa.string()).as_py()
    return np.float32(scalar.as_py()) if pa.types.is_float32(kind) else scalar.as_py()


def as_json(value: Any) -> Any:
    """JSON has no NaN and no bytes, so those become "NaN" and text, or {"hex": ...}."""
    if isinstance(value, np.void) and value.dtype.names:
        return {name: as_json(value[name]) for name in value.dtype.names}
    if isinstance(value, dict):
        return {name: as_json(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | list | tuple):
        return [as_json(item) for item in value]
    value = _scalar(value)
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value


def as_text(value: Any, *, nested: bool = False) -> str:
    """A key or a value on one line, with a long row shortened."""
    if isinstance(value, tuple):
        return f"({', '.join(as_text(item, nested=True) for item in value)})"
    if isinstance(value, dict):
        members = (f"{shown(name)}: {as_text(item, nested=True)}" for name, item in value.items())
        return f"{{{', '.join(members)}}}"
    if value is None:
        return "null"
    if isinstance(value, np.ndarray | list):
        is_long = len(value) > 2 * _EDGE + 2
        items = [*value[:_EDGE], ..., *value[-_EDGE:]] if is_long else value
        parts = ("..." if item is ... else as_text(item, nested=True) for item in items)
        return f"[{', '.join(parts)}]"
    value = _scalar(value)
    if isinstance(value, bool):
        return str(value).lower()
    return shown(value) if isinstance(value, str) and not nested else repr(value)


def _scalar(value: Any) -> Any:
    """A numpy scalar as a Python one, and bytes as text if they are UTF-8."""
    if isinstance(value, np.float32):
        # The shortest digits that read back as this float32: 0.1, not 0.10000000149011612.
        return float(str(value))
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    value = value.item() if isinstance(value, np.generic) else value
    # The others are times, decimals and UUIDs.
    return value if isinstance(value, int | float | str | None) else str(value)
