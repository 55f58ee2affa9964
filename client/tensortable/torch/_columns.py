"""A feature table's rows as tensors."""

from collections.abc import Mapping
from typing import Any

import torch

from tensortable.adapters import flat_columns


def to_tensors(table: Any, default: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The columns of an Arrow table, such as `find_arrow` gives, by name.

    Numbers become tensors, and times int64 counts of their unit. Lists become `Ragged`, structs
    become dicts, and strings stay in numpy arrays. A null takes its column's default, and without
    one raises FailedPreconditionError.
    """
    return flat_columns(table, default, torch.from_numpy)
