"""The answer of a find that has packed fields, or that is wanted as an Arrow table."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from tensortable._arrays.extras import require_pyarrow
from tensortable._arrays.outputs import Rows
from tensortable._arrays.records import by_field_name
from tensortable._arrays.typed_outputs import NO_DEFAULT, NumpyReader
from tensortable_core.arrays import Array, Mask, Shape, concatenate
from tensortable_core.kernels.reads import Read
from tensortable_core.wire.fields import malformed


@dataclass(frozen=True)
class Conversion:
    """What a find's options ask to be done with its answer."""

    read: Read
    defaults: dict[str, Any]
    with_mask: bool
    as_arrow: bool

    @staticmethod
    def of(read: Read, default: Any, with_mask: bool, _: Any, as_arrow: bool) -> Conversion | None:
        """None if the answer needs none. The arguments after `read` are the find's options."""
        if as_arrow:
            require_pyarrow("find_arrow")
        elif not any(field.type for field in read.fields):
            return None
        given = (
            {} if default is None else by_field_name(default, read.spec, "default", complete=False)
        )
        packed = {
            each.name: given[each.name] for each in read.fields if each.type and each.name in given
        }
        return Conversion(read, copy.deepcopy(packed), with_mask, as_arrow)

    def result(self, arrays: list[Array], found: Mask, shape: Shape) -> list[Any]:
        fields = self.read.fields
        if self.as_arrow:
            from tensortable._arrays.arrow_outputs import table_of

            return [table_of(self.read.spec, fields, arrays, found)]
        for number, field in enumerate(fields):
            if field.type:
                values, default = (
                    field.unpacked(arrays[number]),
                    self.defaults.get(field.name, NO_DEFAULT),
                )
                reader = NumpyReader(field, "give a default for it, or use find_arrow")
                arrays[number] = reader.read(values, default, shape, found)
        rows = Rows(fields, len(found))
        rows.add(arrays)
        results = [rows.result(), found] if self.with_mask else [rows.result()]
        return [array.reshape(shape + array.shape[1:]) for array in results]


class ColumnAnswer:
    """Collects the parts of such an answer, and converts it once it is whole."""

    def __init__(self, conversion: Conversion, shape: Shape, count: int) -> None:
        self._conversion, self._shape, self._count = conversion, shape, count
        self.array_count = len(conversion.read.fields) + 1
        self._parts: list[list[Any]] = []

    def add(self, arrays: list[Any], *, is_new: bool = False) -> None:
        self._parts.append(arrays if is_new else [array.copy() for array in arrays])

    def result(self) -> list[Any]:
        parts = self._parts
        if not parts or sum(len(part[-1]) for part in parts) != self._count:
            raise malformed(f"the answer does not have the {self._count:,} rows asked for")
        found: Any
        *arrays, found = parts[0] if len(parts) == 1 else map(concatenate, zip(*parts, strict=True))
        return self._conversion.result(arrays, found, self._shape)
