"""An Arrow table's columns as flat numpy arrays, which a framework can take with no loop."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensortable._arrays.extras import require_pyarrow
from tensortable._arrays.typed_outputs import NO_DEFAULT, NumpyReader, within
from tensortable_core.arrays import Numbers
from tensortable_core.column_types import List, Plain, Struct, Temporal, tensor_of
from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.fields import Field
from tensortable_core.parameters import bad_argument
from tensortable_core.typed_arrays import TypedArray


class Ragged(NamedTuple):
    """Lists of any length. List i is `values[offsets[i] : offsets[i + 1]]`."""

    values: Any
    offsets: Any


def flat_columns(table: Any, default: Any, wrap: Callable[[Numbers], Any]) -> dict[str, Any]:
    """Each column by its name. `wrap` converts each array of numbers, which is a copy."""
    require_pyarrow("reading an Arrow table")
    import pyarrow as pa

    from tensortable._arrays.arrow_inputs import as_arrow, from_arrow
    from tensortable._arrays.arrow_types import type_from_arrow

    if not isinstance(table, pa.Table | pa.RecordBatch):
        raise bad_argument("table", "an Arrow table, as `find_arrow` gives", type(table))
    defaults = _by_name({} if default is None else default, table.column_names, "default")
    result = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        type_ = type_from_arrow(column.type)
        flattener = _Flattener(
            NumpyReader(Field.packed(name, type_), "give a default for it"), wrap
        )
        values = from_arrow(as_arrow(column, type_), type_)
        result[name] = flattener.flat(values, defaults.get(name, NO_DEFAULT))
    return result


def _by_name(default: Any, names: list[str], what: str) -> Mapping[str, Any]:
    if not isinstance(default, Mapping) or default.keys() - set(names):
        raise bad_argument(what, f"a mapping from some of {quoted(names)}", default)
    return default


class _Flattener(NamedTuple):
    """Converts one column."""

    reader: NumpyReader
    wrap: Callable[[Numbers], Any]

    def flat(self, array: TypedArray, default: Any) -> Any:
        type_, field = array.type, self.reader.field
        if isinstance(type_, List):
            return self._ragged(array, default)
        if isinstance(type_, Struct):
            names = list(type_.names)
            given = {} if default is NO_DEFAULT else _by_name(default, names, field.noun("default"))
            return {
                name: self.flat(within(member, array.valid), given.get(name, NO_DEFAULT))
                for name, member in zip(names, array.children, strict=True)
            }
        if not isinstance(tensor_of(type_)[0], Plain | Temporal):
            raise InvalidArgumentError(
                f"{field.noun('values')} has the type {quoted(str(type_))}, which no "
                "tensor holds; cast it, or leave it out with fields=",
                Reason.BAD_DTYPE,
            )
        values = self.reader.read(array, default, (array.count,))
        if values.dtype.hasobject:
            return values
        return self.wrap((values.view(np.int64) if values.dtype.kind in "mM" else values).copy())

    def _ragged(self, array: TypedArray, default: Any) -> Ragged:
        """With any default, a null list is empty. One that is not `[]` is that of null items."""
        if default is NO_DEFAULT and array.valid is not None:
            self.reader.check_has_no_null(~array.valid)
        if isinstance(default, list | tuple):
            if default:
                raise bad_argument(self.reader.field.noun("default"), "[] or one item", default)
            default = NO_DEFAULT
        return Ragged(self.flat(array.children[0], default), self.wrap(array.offsets))
