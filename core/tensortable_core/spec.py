"""A resource's specification, and the checks that arrays must pass to be used with it."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

from tensortable_core.arrays import (
    Array,
    Numbers,
    check_shape,
    flatten,
    show_element,
    show_position,
)
from tensortable_core.column_types import (
    ColumnType,
    Plain,
    Struct,
    Temporal,
    check_type_names,
    least_bytes,
    slot_count,
    type_name,
)
from tensortable_core.dtypes import KEY_DTYPES, DType
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason, quoted
from tensortable_core.fields import Field, check_dtype
from tensortable_core.initializers import (
    Initializer,
    Normal,
    Uniform,
    check_fits,
    check_is_initializer,
)
from tensortable_core.limits import (
    MAX_KEY_BYTES,
    MAX_KEY_COLUMNS,
    MAX_NAME_BYTES,
    MAX_RECORD_FIELDS,
    MAX_ROW_BYTES,
    format_bytes,
)
from tensortable_core.packing import check_text, unpack_keys
from tensortable_core.quantization import Quantization
from tensortable_core.settings import NO_SETTINGS, Settings
from tensortable_core.strings import Strings
from tensortable_core.typed_arrays import TypedArray


class Kind(Enum):
    """The kind of a resource. Its value is its number in resource.proto."""

    TABLE = 1
    EMBEDDING = 2
    MAP = 3

    def __str__(self) -> str:
        return self.name.lower()


# The kinds whose contents are columns of rows.
ROW_KINDS = (Kind.TABLE, Kind.EMBEDDING)


@dataclass(frozen=True)
class Origin:
    """When a copy was taken: its source's step count, and the time in nanoseconds since 1970."""

    steps: int
    time: int


@dataclass(frozen=True)
class Spec:
    """What a resource holds. An embedding's keys are its int64 row numbers."""

    kind: Kind
    key_dtype: DType = DType.INT64
    fields: tuple[Field, ...] = ()
    mutable: bool = True
    initializer: Initializer | None = None
    # These are the settings at creation. The resource's contents hold the current ones.
    settings: Settings = NO_SETTINGS
    # The parts of a composite key, which is stored as the bytes that they pack into.
    key_type: Struct | None = None
    # The name of the column that a single key was loaded from, if there was one.
    key_name: str = dataclasses.field(default="", compare=False)
    # The field that says which of two rows with one key is the newer, if any does.
    event_time: str = ""
    # As `key_name`, for plain values.
    value_name: str = dataclasses.field(default="", compare=False)
    # How the rows are stored, if not as the float32 that `fields` has and that readers get.
    quantization: Quantization | None = None
    origin: Origin | None = dataclasses.field(default=None, compare=False)
    # Empty, or once the initializer has been changed, the one that it was created with.
    first_initializer: tuple[Initializer | None, ...] = dataclasses.field(default=(), compare=False)

    def __post_init__(self) -> None:
        if self.key_dtype not in KEY_DTYPES:
            choices = ", ".join(map(str, KEY_DTYPES))
            raise InvalidArgumentError(
                f"key_dtype must be one of {choices}; got {self.key_dtype}", Reason.BAD_DTYPE
            )
        check_type_names(type_name(field.type) for field in self.fields if field.type)
        for field in self.fields:
            check_shape((1, *field.shape), field.noun("row shape"))
        if problem := self._problem() or self._key_problem() or self._event_time_problem():
            raise InvalidArgumentError(problem, Reason.BAD_ARGUMENT)
        self._check_quantization()
        self._check_initializer()
        self.check_settings(self.settings)

    def _problem(self) -> str | None:
        """Says what is wrong with the fields, if anything."""
        names = [field.name for field in self.fields]
        if self.kind is Kind.MAP:
            return "a map is mutable and has no fields" if names or not self.mutable else None
        if not 1 <= len(names) <= MAX_RECORD_FIELDS:
            return f"a row must have 1 to {MAX_RECORD_FIELDS:,} fields; got {len(names):,}"
        if names != [""] and ("" in names or len(set(names)) < len(names)):
            return f"a record's fields must have distinct, non-empty names; got {quoted(names)}"
        if any(len(name.encode()) > MAX_NAME_BYTES for name in names):
            return f"a field's name must be at most {MAX_NAME_BYTES:,} bytes"
        if self.is_packed and self.kind is not Kind.TABLE:
            return "only a table has fields with nulls or logical types"
        # A type's fixed lists take room in every value, even if that is packed as a string.
        inside = (each.type for each in self.fields if each.type and each.dtype.is_string)
        least = self.row_bytes + sum(max(least_bytes(each), slot_count(each)) for each in inside)
        if least > MAX_ROW_BYTES:
            limit, size = format_bytes(MAX_ROW_BYTES), format_bytes(least)
            return f"a row must be at most {limit}; this one would be {size}"
        return None

    def _key_problem(self) -> str | None:
        """Says what is wrong with the key's columns, if anything."""
        if self.key_names and self.kind is not Kind.TABLE:
            return "only a table has key columns"
        if any(len(name.encode()) > MAX_NAME_BYTES for name in (*self.key_names, self.value_name)):
            return f"a column's name must be at most {MAX_NAME_BYTES:,} bytes"
        if not self.key_type:
            return None
        if self.key_dtype is not DType.BYTES or self.key_name:
            return "a composite key has the key_dtype bytes, and no name but those of its columns"
        if not 1 <= len(self.key_names) <= MAX_KEY_COLUMNS:
            return f"a key has 1 to {MAX_KEY_COLUMNS} columns; got {len(self.key_names):,}"
        for name, part in zip(self.key_names, self.key_type.members, strict=True):
            if not is_key_part(part):
                kinds = "integers, bools, strings or times"
                return f"the key column {quoted(name)} must hold {kinds}; got {quoted(str(part))}"
            if name in self.field_names:
                return f"{quoted(name)} cannot be both a key column and a field"
        return None

    def _event_time_problem(self) -> str | None:
        if not self.event_time:
            return None
        if self.event_time not in self.field_names:
            return f"event_time must name a field of a record; got {quoted(self.event_time)}"
        field = self.fields[self.field_names.index(self.event_time)]
        type_ = field.value_type
        is_number = isinstance(type_, Plain) and (type_.dtype.is_integer or type_.dtype.is_float)
        if not (is_number or isinstance(type_, Temporal)):
            return f"event_time must name a field of timestamps, dates or numbers; got {field}"
        return None

    @cached_property
    def id(self) -> int:
        """A hash of the specification, which is never 0."""
        fields = [(field.name, field.dtype.number, field.shape) for field in self.fields]
        text = ascii((self.kind.value, self.key_dtype.number, fields, self.mutable))
        text += "".join(self._phrases())
        if (
            self.key_names
            or self.value_name
            or any(field.type or field.arrow for field in self.fields)
        ):
            types = [(str(field.type), field.arrow) for field in self.fields]
            text += ascii((types, str(self.key_type), self.key_name, self.value_name))
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") | 1

    @cached_property
    def is_record(self) -> bool:
        return bool(self.fields and self.fields[0].name)

    @cached_property
    def has_text(self) -> bool:
        return any(field.dtype.is_string for field in self.fields)

    @cached_property
    def is_plain_numbers(self) -> bool:
        return not (self.is_record or self.has_text or self.is_packed)

    @cached_property
    def is_packed(self) -> bool:
        """Whether any field has nulls or a logical type."""
        return any(field.type for field in self.fields)

    @cached_property
    def key_names(self) -> tuple[str, ...]:
        """The names of the key's columns, if it has any."""
        return self.key_type.names if self.key_type else (self.key_name,) * bool(self.key_name)

    def field_numbers(self, names: Sequence[str]) -> list[int]:
        """The places of these fields. With no names, those of all."""
        if not names:
            return list(range(len(self.fields)))
        self.check_field_names(names, "fields", complete=False)
        numbers = {name: number for number, name in enumerate(self.field_names)}
        return [numbers[name] for name in names]

    @cached_property
    def field_names(self) -> list[str]:
        """The names of a record's fields. The list is empty for plain values."""
        return [field.name for field in self.fields if field.name]

    @cached_property
    def key_field(self) -> Field:
        return Field("", self.key_dtype)

    @cached_property
    def stored_fields(self) -> tuple[Field, ...]:
        """The stored columns: a table's keys, and then the values."""
        fields = (
            (self.quantization.stored_field(*self.fields),) if self.quantization else self.fields
        )
        return (self.key_field, *fields) if self.kind is Kind.TABLE else fields

    def dequantized(self, stored: Array) -> Numbers:
        """The float32 rows that quantised ones stand for."""
        assert self.quantization
        assert not isinstance(stored, Strings)
        return self.quantization.dequantize(stored, self.fields[0])

    @cached_property
    def row_bytes(self) -> int:
        return sum(field.row_bytes for field in self.fields)

    def __str__(self) -> str:
        if self.kind is Kind.MAP:
            return "map"
        row = ", ".join(map(str, self.fields))
        row = f"{{{row}}}" if self.is_record else row
        keys = f"{self.key_type or self.key_dtype} to " if self.kind is Kind.TABLE else ""
        rest = f" with {', '.join(self._phrases())}" if self._phrases() else ""
        return f"{'mutable' if self.mutable else 'static'} {self.kind} of {keys}{row}{rest}"

    def _phrases(self) -> list[str]:
        initializer = [f"initializer={self.initializer}"] if self.initializer else []
        event_time = [f"event_time={self.event_time!r}"] if self.event_time else []
        quantization = [f"quantize='{self.quantization}'"] if self.quantization else []
        return initializer + event_time + quantization + self.settings.phrases()

    def as_static(self) -> Spec:
        """The specification of a static copy. It keeps the initializer, so its answers match."""
        return replace(self, mutable=False, settings=NO_SETTINGS)

    def of_copy(self, *, mutable: bool, quantization: Quantization | None) -> Spec:
        """The specification of a copy. A static one stays quantised, unless it is told how."""
        if not quantization:
            return replace(self, mutable=True, quantization=None) if mutable else self.as_static()
        self._check_floats("quantize")
        fields = (Field("", DType.FLOAT32, self.fields[0].shape),)
        return replace(self.as_static(), fields=fields, mutable=mutable, quantization=quantization)

    @cached_property
    def is_plain_floats(self) -> bool:
        return bool(self.fields) and not self.is_record and self.fields[0].dtype.is_float

    @cached_property
    def working_dtype(self) -> DType:
        """The dtype of arithmetic on the rows, and of an optimizer's state."""
        dtype = self.fields[0].dtype
        return DType.FLOAT32 if dtype in (DType.FLOAT16, DType.BFLOAT16) else dtype

    def state_fields(self, settings: Settings) -> tuple[Field, ...]:
        """The columns that these settings need beside the rows."""
        return settings.state_fields(self.working_dtype, self.fields[0].shape)

    def checked_state(self, settings: Settings, state: Sequence[Array], rows: int) -> list[Array]:
        """Checks uploaded optimizer state and write times against the settings."""
        fields = self.state_fields(settings)
        if len(state) != len(fields):
            names = [field.name for field in fields]
            raise InvalidArgumentError(
                f"the state must be the arrays {names}; got {len(state)}", Reason.BAD_MESSAGE
            )
        pairs = zip(fields, state, strict=True)
        return [field.checked_rows(array, (rows,), "state") for field, array in pairs]

    def _check_quantization(self) -> None:
        if not self.quantization:
            return
        if self.mutable:
            raise InvalidArgumentError(
                "a quantised copy is static; give quantize or mutable=True, not both",
                Reason.BAD_ARGUMENT,
            )
        self._check_floats("quantize")
        check_dtype(self.fields[0].zeros((0,)), DType.FLOAT32, "a quantised field")
        if not self.fields[0].width:
            raise InvalidArgumentError(
                f"quantize needs rows that have elements; got {self.fields[0]}", Reason.BAD_SHAPE
            )

    def _check_initializer(self) -> None:
        check_is_initializer(initializer := self.initializer)
        if initializer and self.kind is not Kind.TABLE:
            raise InvalidArgumentError("only a table has an initializer", Reason.BAD_ARGUMENT)
        if isinstance(initializer, Normal | Uniform):
            self._check_floats(type(initializer).__name__)
            check_fits(initializer, self.fields[0].dtype)

    def check_settings(self, settings: Settings) -> None:
        if self.kind is not Kind.TABLE:
            settings.check_needs_no_table()
        if settings != NO_SETTINGS and not self.mutable:
            raise InvalidArgumentError(
                f"{settings.phrases()[0]} needs mutable=True", Reason.BAD_ARGUMENT
            )
        if settings.optimizer:
            self._check_floats("an optimizer")

    def _check_floats(self, purpose: str) -> None:
        if not self.is_plain_floats:
            found = ", ".join(map(str, self.fields)) or "a map"
            raise InvalidArgumentError(
                f"{purpose} needs plain rows of floats; got {found}", Reason.BAD_DTYPE
            )

    def check_kind(self, *kinds: Kind) -> None:
        if self.kind not in kinds:
            expected = " or ".join(map(str, kinds))
            raise InvalidArgumentError(
                f"expected the kind {expected}; found a {self}", Reason.WRONG_KIND
            )

    def check_mutable(self) -> None:
        if not self.mutable:
            raise FailedPreconditionError(
                "it is static, and only one made with mutable=True can be written", Reason.STATIC
            )

    def check_static(self) -> None:
        if self.mutable:
            raise FailedPreconditionError(
                "initialize is for static tables, and this one is mutable; use assign or insert",
                Reason.ALREADY_INITIALIZED,
            )

    def check_keys(self, keys: Array) -> None:
        check_dtype(keys, self.key_dtype, "keys")
        if isinstance(keys, Strings) and keys.data.size > MAX_KEY_BYTES:
            position = int(keys.lengths.argmax())
            if (length := int(keys.lengths[position])) > MAX_KEY_BYTES:
                raise InvalidArgumentError(
                    f"the key at {show_position(keys.shape, position)} has {length:,} bytes, "
                    f"and the limit is {format_bytes(MAX_KEY_BYTES)}",
                    Reason.OVER_LIMIT,
                )

    def checked_entries(self, keys: Array, values: Sequence[Array]) -> tuple[Array, list[Array]]:
        """Checks keys and values for storing in a table, and flattens them to rows."""
        names = (field.name for field in self.fields)
        flat_keys, rows = self.checked_fields(keys, dict(zip(names, values, strict=True)))
        return flat_keys, list(rows.values())

    def checked_fields(
        self, keys: Array, given: Mapping[str, Array]
    ) -> tuple[Array, dict[str, Array]]:
        """As checked_entries(), for some of the fields by name."""
        self.check_new_keys(keys)
        rows = {
            field.name: field.checked_rows(given[field.name], keys.shape)
            for field in self.fields
            if field.name in given
        }
        if self.event_time and self.event_time in rows:
            self.event_times(rows[self.event_time])
        return flatten(keys), rows

    def with_nulls(self, given: Mapping[str, Array], keys: Array) -> list[Array]:
        """An array for each field. Those that are not given, which must be packed, are null."""
        return [
            given[each.name] if each.name in given else each.zeros(keys.shape)
            for each in self.fields
        ]

    @cached_property
    def event_field_number(self) -> int:
        return self.field_names.index(self.event_time)

    def event_times(self, rows: Array) -> Numbers:
        """Rows of the event time's field, as numbers to compare. It raises for a null or NaN."""
        times = self.fields[self.event_field_number].unpacked(rows)
        values: Numbers = times.values
        is_known = values == values if times.valid is None else times.valid
        if not is_known.all():
            raise InvalidArgumentError(
                f"the event time {quoted(self.event_time)} is null or NaN at position "
                f"{is_known.argmin()}, and every row needs one",
                Reason.BAD_VALUE,
            )
        return values

    def with_fields(self, fields: Sequence[Field]) -> Spec:
        """The specification with these fields at its end, but for those that it has already."""
        self.check_kind(Kind.TABLE)
        self.check_mutable()
        if not self.is_record:
            raise InvalidArgumentError(
                f"only a record can gain fields, and this is a {self}", Reason.BAD_ARGUMENT
            )
        known = {field.name: field for field in self.fields}
        for field in fields:
            if not field.type:
                raise InvalidArgumentError(
                    f"a new field must hold nulls; got {field}", Reason.BAD_DTYPE
                )
            if field.name in self.key_names and field.name not in known:
                raise InvalidArgumentError(
                    f"{quoted(field.name)} cannot be both a key column and a field",
                    Reason.BAD_ARGUMENT,
                )
            if (found := known.setdefault(field.name, field)).value_type != field.type:
                raise InvalidArgumentError(
                    f"it has the field {found} already, so it cannot add {field}", Reason.BAD_DTYPE
                )
        return replace(self, fields=(*known.values(),)) if len(known) > len(self.fields) else self

    def with_initializer(self, initializer: Initializer | None) -> Spec:
        """The specification of a mutable table once its initializer has been set."""
        self.check_kind(Kind.TABLE)
        self.check_mutable()
        if initializer == self.initializer:
            return self
        first = self.first_initializer or (self.initializer,)
        return replace(self, initializer=initializer, first_initializer=first)

    def before_adding_fields(self, count: int) -> Spec:
        """It with only its first `count` fields, if the others may have been added later."""
        kept, later = self.fields[:count], self.fields[count:]
        may_be_added = all(each.type and each.name != self.event_time for each in later)
        return replace(self, fields=kept) if kept and later and may_be_added else self

    def check_new_keys(self, keys: Array) -> None:
        """Checks keys that are to be stored, and not only looked for."""
        self.check_keys(keys)
        self.key_field.check_storable(keys, "keys")
        if self.key_type and isinstance(keys, Strings):
            try:
                check_text(unpack_keys(self.key_type, keys))
            except InvalidArgumentError as error:
                raise error.about("keys") from None

    def show_key(self, keys: Array, position: int) -> str:
        """Formats one of some flat keys for a message."""
        if self.key_type and isinstance(keys, Strings):
            with contextlib.suppress(InvalidArgumentError):
                parts = unpack_keys(self.key_type, keys[position : position + 1]).children
                return f"({', '.join(map(_show_part, parts))})"
        return show_element(keys, position)

    def may_be_null(self, field: Field) -> bool:
        return field.type is not None and not (field.name and field.name == self.event_time)

    def check_field_names(self, names: Sequence[object], what: str, *, complete: bool) -> None:
        """Raises for an unknown or repeated field name and, if `complete`, for a missing one.

        A field that holds nulls may always be left out.
        """
        given, known = set(names), set(self.field_names)
        needed = (field.name for field in self.fields if field.name and not self.may_be_null(field))
        if unknown := [name for name in names if name not in known]:
            problem = f"there is no field {quoted(unknown[0])}"
        elif len(given) < len(names):
            problem = "a field is given twice"
        elif complete and (absent := [name for name in needed if name not in given]):
            problem = f"the field {quoted(absent[0])} is missing"
        else:
            return
        expected = f"the fields are {quoted(self.field_names)}" if known else "values are plain"
        raise InvalidArgumentError(f"in the {what}, {problem}; {expected}", Reason.BAD_ARGUMENT)


MAP_SPEC = Spec(Kind.MAP)


def is_key_part(type_: ColumnType) -> bool:
    return isinstance(type_, Temporal) or (isinstance(type_, Plain) and not type_.dtype.is_float)


def _show_part(part: TypedArray) -> str:
    if isinstance(part.type, Temporal):
        return str(part.values.astype(part.type.numpy)[0])
    return show_element(part.values, 0)


def check_fill_keys(keys: Array) -> None:
    """Raises unless the keys that fill a whole table are 1-D."""
    if keys.ndim != 1:
        raise InvalidArgumentError(
            f"keys must be 1-D; got the shape {keys.shape}", Reason.BAD_SHAPE
        )
