"""Other libraries' arrays as numpy arrays, without importing any of those libraries."""

from typing import Any

import ml_dtypes
import numpy as np

from tensortable_core.arrays import Numbers
from tensortable_core.errors import InvalidArgumentError, Reason


def is_array(given: object) -> bool:
    """Whether it has a dtype of its own. numpy's scalars do, but for those that are strings."""
    return hasattr(given, "__array__") and not isinstance(given, str | bytes)


def as_numpy(given: Any, what: str) -> Numbers:
    """Refuses nulls, which numpy would turn into NaN or whatever lies beneath them."""
    library = type(given).__module__.partition(".")[0]
    if _has_nulls(given, library):
        raise InvalidArgumentError(f"{what} must have no nulls", Reason.BAD_VALUE)
    if hasattr(given, "detach"):
        return _from_torch(given, what)
    return np.asarray(given)


def _has_nulls(given: Any, library: str) -> bool:
    if library == "pyarrow":
        if hasattr(given, "columns"):
            return any(_has_nulls(column, library) for column in given.columns)
        if hasattr(given, "chunks"):
            return any(_has_nulls(chunk, library) for chunk in given.chunks)
        if hasattr(given, "dictionary_decode"):
            given = given.dictionary_decode()
        is_list = hasattr(given.type, "value_type") and hasattr(given, "flatten")
        return bool(given.null_count) or (is_list and _has_nulls(given.flatten(), library))
    if library == "pandas":
        if hasattr(given, "columns"):
            return any(_has_nulls(column, library) for _, column in given.items())
        # In a column of a numpy dtype, NaN is an ordinary value.
        return not isinstance(given.dtype, np.dtype) and bool(given.isna().any())
    if library == "polars":
        return bool(np.sum(np.asarray(given.null_count())))
    return isinstance(given, np.ndarray) and hasattr(given, "mask") and np.ma.is_masked(given)


def _from_torch(tensor: Any, what: str) -> Numbers:
    if tensor.device.type != "cpu":
        raise InvalidArgumentError(
            f"{what} must be on the CPU; got a tensor on {tensor.device}, so call .cpu() first",
            Reason.BAD_ARGUMENT,
        )
    tensor = tensor.detach()
    if str(tensor.dtype) == "torch.bfloat16":
        # numpy has no such type to ask for, so the bits cross as integers.
        int16 = tensor.new_empty(0).short().dtype
        return np.asarray(np.asarray(tensor.view(int16)).view(ml_dtypes.bfloat16))
    return np.asarray(tensor)
