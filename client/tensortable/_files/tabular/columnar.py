"""Reads columns that have Arrow types: Parquet, Arrow, and tables or DataFrames in memory."""

import contextlib
import json
import re
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tensortable._arrays import arrow_arrays
from tensortable._arrays.arrow_arrays import ArrowArray, ArrowType, flat_arrow, is_list, unwrapped
from tensortable._arrays.arrow_inputs import as_arrow
from tensortable._arrays.arrow_objects import exact_array
from tensortable._arrays.arrow_types import arrow_type_of, is_uuid, type_from_arrow, type_to_arrow
from tensortable._arrays.sources import PANDAS_INDEX
from tensortable._files.layout import METADATA_KEY, Layout
from tensortable._files.origin import Origin
from tensortable._files.tabular.frame import KEY_NAME, Choice, Content, Frame, are_numbered
from tensortable._files.tabular.parts import Part, table_part
from tensortable_core.column_types import List, Plain, Struct, element_of, tensor_of, with_element
from tensortable_core.dtypes import DType, dtype_from_numpy
from tensortable_core.errors import InvalidArgumentError, quoted
from tensortable_core.fields import Field

# pandas stores an unnamed level of its index under this name.
_UNNAMED = re.compile(r"__index_level_[0-9]+__")
_ANY_LENGTH = -1


class TypedFrame(Frame):
    """A frame whose columns have Arrow types."""

    @abstractmethod
    def type_of(self, choice: Choice) -> ArrowType: ...

    @abstractmethod
    def nulls_of(self, choice: Choice) -> tuple[bool, bool]:
        """Whether the column is known to have a null, and whether its schema allows any."""

    def find_contents(self, choices: list[Choice]) -> list[Content]:
        contents = list(map(self._content, choices))
        # Lists of no fixed size take that of the first.
        unsized = [
            n
            for n, content in enumerate(contents)
            if _ANY_LENGTH in content.shape and not choices[n].target
        ]
        for arrays in self.batches([choices[n] for n in unsized]) if unsized else ():
            for n, array in zip(unsized, arrays, strict=True):
                contents[n] = _with_lengths(contents[n], array)
            if not any(_ANY_LENGTH in contents[n].shape for n in unsized):
                break
        for n in unsized:
            if _ANY_LENGTH in (content := contents[n]).shape:
                contents[n] = replace(content, shape=(), type=content.wider)
        return contents

    def _content(self, choice: Choice) -> Content:
        kind, saved = self.type_of(choice), self.layout and self.layout.columns[choice.index]
        if saved and _is_as_saved(kind, saved) and not (saved.type and choice.dtype):
            known = Content(saved.dtype, saved.shape, type=saved.type)
            return replace(known, arrow_type=arrow_type_of(saved), is_nullable=False)
        try:
            own = type_from_arrow(kind)
        except InvalidArgumentError as error:
            raise self.error(f"in {choice}, {error}; {choice.omission(self.origin)}") from None
        content, (has_nulls, is_nullable) = self._as_tensors(choice, kind), self.nulls_of(choice)
        if content is None:
            content = Content(DType.BYTES, type=own)
        elif isinstance(element_of(own), Struct):
            # These are Spark's vectors, of which a sparse one is kept as the struct that it is.
            content = replace(content, wider=List(Plain(choice.dtype)) if choice.dtype else own)
        elif choice.dtype or isinstance(element_of(own), Plain):
            wider = with_element(own, Plain(choice.dtype or content.dtype))
            content = replace(content, wider=wider if _ANY_LENGTH in content.shape else None)
        else:
            content = replace(content, wider=own)
        is_converted = choice.dtype or not (
            content.type or content.wider or content.shape == tensor_of(own)[1]
        )
        return replace(
            content,
            has_nulls=has_nulls,
            is_nullable=is_nullable,
            arrow_type=None if is_converted else kind,
        )

    def _as_tensors(self, choice: Choice, kind: ArrowType) -> Content | None:
        """The column as tensors of a dtype, if it can be that."""
        shape: list[int] = []
        while True:
            if isinstance(kind, pa.FixedShapeTensorType):
                if arrow_arrays.is_permuted(kind):
                    return None
                shape, kind = [*shape, *kind.shape], kind.value_type
            elif is_list(kind):
                shape, kind = [*shape, getattr(kind, "list_size", _ANY_LENGTH)], kind.value_type
            elif pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
                kind = kind.value_type
            elif arrow_arrays.is_spark_vector(kind):
                kind = kind.field("values").type
            elif is_uuid(kind):
                return Content(DType.STR, tuple(shape), is_uuid=True)
            elif isinstance(kind, pa.BaseExtensionType):
                kind = kind.storage_type
            else:
                dtype = self._dtype(choice, kind)
                return None if dtype is None else Content(dtype, tuple(shape))

    def _dtype(self, choice: Choice, kind: ArrowType) -> DType | None:
        types, asked = pa.types, choice.dtype
        if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
            return dtype_from_numpy(np.dtype(kind.to_pandas_dtype())) or DType.FLOAT64
        if arrow_arrays.is_text(kind):
            return DType.STR
        if arrow_arrays.is_binary(kind):
            return DType.BYTES
        if types.is_null(kind):
            return choice.null_dtype
        if types.is_decimal(kind) and (asked or kind.scale == 0):
            is_rounded = asked and asked.is_float and kind.scale
            return DType.FLOAT64 if is_rounded else asked or DType.INT64
        if asked is None:
            return None
        if arrow_arrays.is_time(kind) and (asked.is_integer or asked.is_string):
            return asked
        option = self.origin.option("key_dtype" if choice.is_key else "value_dtype")
        raise self.error(
            f"{choice} is {quoted(str(kind))}, which cannot become {asked}; give {option} for each "
            "column that is to change"
        )


def _is_as_saved(kind: ArrowType, column: Field) -> bool:
    """Whether a column still has the type that `save` gave it."""
    if not column.type:
        return bool(kind == arrow_arrays.arrow_type(column.dtype, column.shape))
    # Parquet stores seconds as milliseconds.
    saved = type_to_arrow(column.type, has_fixed_lists=False)
    return len({str(type_from_arrow(each)).replace("[s", "[ms") for each in (kind, saved)}) == 1


def _with_lengths(content: Content, array: ArrowArray) -> Content:
    """Fills in the lengths of a shape that this batch shows."""
    shape, lists = list(content.shape), unwrapped(array)
    for depth in range(len(shape)):
        if not is_list(lists.type) or lists.null_count == len(lists):
            break
        if shape[depth] == _ANY_LENGTH:
            shape[depth] = len(lists.drop_null()[0])
        lists = unwrapped(lists.flatten())
    return replace(content, shape=tuple(shape))


class ColumnarFrame(TypedFrame):
    """The columns of Parquet or Arrow parts. One that a part lacks is null there."""

    def __init__(self, origin: Origin, parts: dict[str, Part]) -> None:
        self._parts = parts
        self._indexes = {path: _pandas_index(part) for path, part in parts.items()}
        first, index = next(iter(parts.values())), next(iter(self._indexes.values()))
        levels, labels = [name for name, kept in index.items() if kept is not None], []
        kept = index.get(PANDAS_INDEX)
        if levels == [PANDAS_INDEX] and (isinstance(kept, range) or pa.types.is_integer(kept)):
            levels, labels = [], levels
        known = {*levels, *labels}
        names = [name for name in first.schema.names if name not in known]
        self.is_named = not are_numbered(names)
        known.update(names)
        later = (name for part in parts.values() for name in part.schema.names)
        names += dict.fromkeys(n for n in later if n not in known and not _UNNAMED.fullmatch(n))
        super().__init__(origin, [*levels, *names, *labels], parts)
        _note_index(self, len(levels), len(names) if labels else None)
        self.is_empty = not any(part.rows for part in parts.values())
        every = (level for each in self._indexes.values() for level in each.items())
        if lost := [quoted(n) for n, kept in every if kept is None and not _UNNAMED.fullmatch(n)]:
            self.key_doubt = f"its pandas index {lost[0]} was lost when it was filtered or split"
        if note := (first.schema.metadata or {}).get(METADATA_KEY.encode()):
            layout = Layout.from_note(note, origin)
            # Arrow keeps the note when someone adds or drops a column.
            if [column.name for column in layout.columns] == self.names:
                self.layout, self.states_its_dtypes = layout, True
        if self.layout and self.layout.progress and len(parts) > 1:
            raise origin.error("it holds checkpoints, which are not parts of one table; name one")

    def type_of(self, choice: Choice) -> ArrowType:
        name, kind = self.names[choice.index], pa.null()
        for path, part in self._parts.items():
            if isinstance(self._indexes[path].get(name), range):
                own = pa.int64()
            elif len(indices := part.schema.get_all_field_indices(name)) > 1:
                raise part.origin.error(f"{len(indices)} columns have the name {quoted(name)}")
            else:
                own = part.schema.field(indices[0]).type if indices else pa.null()
            if (common := _common_type(kind, own)) is None:
                raise part.origin.error(
                    f"{choice} is {quoted(str(own))}, but {quoted(str(kind))} in earlier parts"
                )
            kind = common
        return kind

    def nulls_of(self, choice: Choice) -> tuple[bool, bool]:
        name, parts = self.names[choice.index], self._parts.values()
        fields = (
            part.schema.field(i) for part in parts for i in part.schema.get_all_field_indices(name)
        )
        return any(name in part.with_nulls for part in parts), any(each.nullable for each in fields)

    def read_part(self, path: str, choices: list[Choice]) -> Iterator[list[ArrowArray]]:
        names, part = [self.names[choice.index] for choice in choices], self._parts[path]
        present, row = set(part.schema.names), 0
        for batch in part.batches(list(dict.fromkeys(name for name in names if name in present))):
            arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
            for name, numbers in self._indexes[path].items():
                if isinstance(numbers, range):
                    run = numbers[row : row + len(batch)]
                    arrays[name] = flat_arrow(np.arange(run.start, run.stop, run.step))
            yield [arrays[name] if name in arrays else pa.nulls(len(batch)) for name in names]
            row += len(batch)


def _common_type(one: ArrowType, other: ArrowType) -> ArrowType | None:
    """Finds a type for two parts' column. Times must agree, as each part keeps its own unit."""
    if one == other or pa.types.is_null(other):
        return one
    if pa.types.is_null(one):
        return other
    if not re.search("time|date|duration", f"{one}{other}"):
        plain = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (one, other))
        with contextlib.suppress(pa.ArrowException):
            schemas = [pa.schema([("", kind)]) for kind in plain]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return None


def _pandas_index(part: Part) -> dict[str, range | ArrowType | None]:
    """Finds the levels of a pandas index, each with its column's type, or None if it was lost.

    pandas stores evenly spaced integers as no column at all, so those are a range.
    """
    index, names = dict[str, Any](), part.schema.names
    try:
        for level in json.loads((part.schema.metadata or {})[b"pandas"])["index_columns"]:
            if isinstance(level, str):
                index[level] = part.schema.field(level).type if names.count(level) == 1 else None
                continue
            name = PANDAS_INDEX if level["name"] is None else str(level["name"])
            numbers = range(level["start"], level["stop"], level["step"])
            is_default = level["name"] is None and numbers == range(len(numbers))
            if name not in names and not is_default:
                # The note outlives a filter or a slice, after which it is wrong.
                index[name] = numbers if len(numbers) == part.rows else None
    except (ValueError, LookupError, TypeError, OverflowError):
        return {}
    return index


def _note_index(frame: TypedFrame, levels: int, row_labels: int | None) -> None:
    """Records a pandas index. Unnamed integers may be ids, or the positions that rows once had."""
    frame.index_levels, frame.row_labels = levels, row_labels
    if row_labels is not None and not KEY_NAME.fullmatch(frame.names[0]):
        name = quoted(frame.names[row_labels])
        frame.key_doubt = f"its unnamed pandas index, {name}, may hold ids or row numbers"


class PandasFrame(TypedFrame):
    """A DataFrame. Only the chosen columns are converted, so the others may hold anything."""

    def __init__(self, origin: Origin, frame: Any) -> None:
        index, columns = frame.index, [column for _, column in frame.items()]
        levels = [index.get_level_values(level) for level in range(index.nlevels)]
        labels = []
        if index.nlevels == 1 and index.name is None and index.dtype.kind in "iu":
            is_count = np.array_equal(index, np.arange(len(index)))
            levels, labels = [], [] if is_count else [index.rename(PANDAS_INDEX)]
        self._columns = [*levels, *columns, *labels]
        names = ["index" if each.name is None else str(each.name) for each in self._columns]
        for number, level in enumerate(levels if len(levels) > 1 else ()):
            names[number] = f"level_{number}" if level.name is None else names[number]
        super().__init__(origin, names)
        self.is_empty = not len(frame)
        _note_index(self, len(levels), len(columns) if labels else None)
        # The first of several columns may be a named key before a matrix's numbered ones.
        labels_of_values = frame.columns[1:].tolist() or frame.columns.tolist()
        self.is_named = any(not isinstance(label, int) for label in labels_of_values)
        self._arrays: dict[int, ArrowArray] = {}

    def type_of(self, choice: Choice) -> ArrowType:
        return self._array(choice).type

    def nulls_of(self, choice: Choice) -> tuple[bool, bool]:
        return self._array(choice).null_count > 0, True

    def read_part(self, path: str, choices: list[Choice]) -> Iterator[list[ArrowArray]]:
        names = list(map(str, range(len(choices))))
        part = table_part(self.origin, pa.table(list(map(self._array, choices)), names))
        return (batch.columns for batch in part.batches(names))

    def _array(self, choice: Choice) -> ArrowArray:
        if choice.index not in self._arrays:
            column = self._columns[choice.index]
            try:
                try:
                    array = (
                        as_arrow(column, target.type)
                        if (target := choice.target) and target.type
                        else exact_array(column, from_pandas=True)
                    )
                except OverflowError:
                    array = pa.array(column, pa.uint64(), from_pandas=True)
            except (ValueError, OverflowError, TypeError, NotImplementedError) as error:
                cause = quoted(str(error), 200)
                raise self.error(f"{choice} does not hold values of one type: {cause}") from None
            self._arrays[choice.index] = array
        return self._arrays[choice.index]
