"""What the user said about a file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from tensortable._files.origin import Origin
from tensortable_core.dtypes import DType
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.spec import Field, Kind, Spec


@dataclass(frozen=True)
class Options:
    """Each has been checked in itself, but not against the file. Column numbers start at 0."""

    key_column: str | int | None = None
    value_columns: tuple[str | int, ...] | None = None
    key_dtype: DType | None = None
    # For all the values, or for the fields that are named.
    value_dtype: DType | Mapping[str, DType] | None = None
    stack: bool | None = None
    # For all the columns, or a mapping for those that are named.
    fill_null: Any = None
    blank_lines: Literal["error", "keep", "skip"] = "error"
    encoding: str | None = None
    tensor: str | None = None
    mutable: bool = False

    def allow_only(self, origin: Origin, what: str, *names: str) -> None:
        """Refuses the other options, as one that is ignored would be a silent misread."""
        for field in fields(self):
            given = getattr(self, field.name)
            is_default = given is None or (isinstance(given, str) and given == field.default)
            if field.name not in (*names, "mutable") and not is_default:
                raise InvalidArgumentError(
                    f"{origin.label} is read as {what}, "
                    f"to which {origin.option(field.name)} does not apply",
                    Reason.BAD_ARGUMENT,
                )

    def table_spec(self, key_dtype: DType, *values: Field) -> Spec:
        return Spec(Kind.TABLE, key_dtype, values, self.mutable)
