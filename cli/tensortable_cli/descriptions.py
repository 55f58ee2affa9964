"""A resource's specification in words, for `ls` and `info`."""

import tensortable as tt
from tensortable_cli.output import shown


def state_of(resource: tt.ResourceInfo) -> str:
    if resource.damage:
        return "damaged"
    if not resource.initialized:
        return "uninitialised"
    return "mutable" if resource.mutable else "static"


def values_of(resource: tt.ResourceInfo) -> str:
    """Such as "float32[64]" or "{price: float32, city: str}"."""
    if resource.value_dtype is None:
        return "-"
    if isinstance(resource.value_dtype, str):
        return _column(resource.value_dtype, resource.value_shape or ())
    fields = (
        f"{shown(name)}: {field if isinstance(field, str) else _column(*field)}"
        for name, field in resource.value_dtype.items()
    )
    return f"{{{', '.join(fields)}}}"


def _column(dtype: str, shape: tuple[int, ...]) -> str:
    return f"{dtype}{list(shape) or ''}"
