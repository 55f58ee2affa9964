"""Contents of any kind, and how they are made from columns or from stored arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensortable_core.arrays import Numbers, Shape
from tensortable_core.fields import Field
from tensortable_core.kernels.buffer import Buffer
from tensortable_core.kernels.builders import Workspace, buffer_layouts
from tensortable_core.kernels.columns import Column, column_from
from tensortable_core.kernels.index import Index
from tensortable_core.kernels.matrix import MatrixContents
from tensortable_core.kernels.rows import Duplicates, RowContents
from tensortable_core.kernels.table import TableContents
from tensortable_core.kernels.tensor_map import MapContents
from tensortable_core.spec import Kind, Spec

# The data of a resource of any kind.
Contents: TypeAlias = RowContents | MapContents
# Opens the next array, given its dtype, its row shape, and its length if that is known.
NextArray: TypeAlias = Callable[[Any, Shape, int | None], Buffer]


def contents_from(
    spec: Spec,
    columns: list[Column],
    rows: int,
    space: Workspace,
    duplicates: Duplicates | None = None,
) -> RowContents:
    """Makes a table or an embedding from finished columns of `rows` rows."""
    if spec.kind is Kind.TABLE:
        return TableContents.from_columns(spec, columns, rows, space, duplicates)
    return MatrixContents(spec, columns[0], rows)


def with_added_fields(contents: Contents, spec: Spec, space: Workspace) -> Contents:
    """Gives contents that nobody reads yet the specification, which may have changed meanwhile."""
    if isinstance(contents, TableContents) and contents.spec is not spec:
        contents.add_columns(spec, contents.new_columns(spec, space))
    return contents


def compacted(contents: RowContents, space: Workspace) -> RowContents:
    """Makes a copy that has no freed rows and no replaced strings."""
    builder, width = contents.copy_to(space), len(contents.columns)
    columns = builder.finish()
    copy = contents_from(contents.spec, columns[:width], builder.rows, space)
    copy.clock = contents.clock
    copy.resume(contents.saved_progress(), space, columns[width:])
    copy.continue_expiry(space)
    return copy


def index_arrays(contents: RowContents) -> list[Numbers]:
    """The arrays that static contents store after their columns, so as to need no indexing."""
    if isinstance(contents, TableContents):
        return [contents.index.slots, contents.is_live.array]
    return []


def seed_of(contents: RowContents) -> int:
    return int(contents.seed) if isinstance(contents, TableContents) else 0


def open_columns(fields: Sequence[Field], rows: int, next_array: NextArray) -> list[Column]:
    """Makes columns from stored arrays, in the order that they were written."""
    columns = []
    for field in fields:
        counts = [rows * field.width, None] if field.dtype.is_string else [rows]
        layouts = zip(buffer_layouts(field), counts, strict=True)
        columns.append(
            column_from(field, [next_array(*layout, count) for layout, count in layouts])
        )
    return columns


def open_static(spec: Spec, rows: int, seed: int, next_array: NextArray) -> RowContents:
    """Makes static contents from stored arrays, which include a table's index."""
    columns = open_columns(spec.stored_fields, rows, next_array)
    if spec.kind is Kind.EMBEDDING:
        return MatrixContents(spec, columns[0], rows)
    index = Index(next_array(np.int64, (2,), None).array)
    is_live = next_array(np.bool_, (), rows)
    return TableContents(spec, columns, index, seed, is_live, int(np.count_nonzero(is_live.array)))
