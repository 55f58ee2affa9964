"""Where a pandas index went in an Arrow table. If it has a meaning, it comes first, as the key."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

_UNNAMED = re.compile(r"__index_level_[0-9]+__")


@dataclass(frozen=True)
class Arrangement:
    names: list[str]
    # pandas stores an index of evenly spaced integers as no column at all.
    ranges: dict[str, range]
    has_index: bool


def arrangement_of(schema: Any, rows: int) -> Arrangement:
    stored, index, ranges, dropped = schema.names, [], {}, set()
    for level in _levels(schema):
        if isinstance(level, dict) and level.get("name") is not None:
            name, numbers = str(level["name"]), range(level["start"], level["stop"], level["step"])
            # The note outlives a filter or a slice, after which it is wrong.
            if len(numbers) == rows and name not in stored:
                index.append(name)
                ranges[name] = numbers
        elif isinstance(level, str) and stored.count(level) == 1:
            # Unnamed integers are only the positions that the rows once had.
            if _UNNAMED.fullmatch(level) and pa.types.is_integer(schema.field(level).type):
                dropped.add(level)
            else:
                index.append(level)
    rest = [name for name in stored if name not in index and name not in dropped]
    return Arrangement([*index, *rest], ranges, bool(index))


def _levels(schema: Any) -> list[Any]:
    try:
        return list(json.loads((schema.metadata or {})[b"pandas"])["index_columns"])
    except (ValueError, LookupError, TypeError):
        return []
