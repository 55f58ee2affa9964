"""A resource's specification, and the checks that arrays must pass to be used with it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

from tensortable_core.arrays import Array, check_shape, flatten, show_position
from tensortable_core.dtypes import KEY_DTYPES, DType
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason, quoted
from tensortable_core.fields import WRITTEN, Field, check_dtype
from tensortable_core.initializers import Initializer, Normal, Uniform, check_fits
from tensortable_core.limits import (
    MAX_KEY_BYTES,
    MAX_NAME_BYTES,
    MAX_RECORD_FIELDS,
    MAX_ROW_BYTES,
    format_bytes,
)
from tensortable_core.optimizers import initial_state
from tensortable_core.parameters import bad_argument
from tensortable_core.settings import NO_SETTINGS, Settings
from tensortable_core.strings import Strings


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
class Spec:
    """What a resource holds. An embedding's keys are its int64 row numbers."""

    kind: Kind
    key_dtype: DType = DType.INT64
    fields: tuple[Field, ...] = ()
    mutable: bool = True
    initializer: Initializer | None = None
    # These are the settings at creation. The resource's contents hold the current ones.
    settings: Settings = NO_SETTINGS

    def __post_init__(self) -> None:
        if self.key_dtype not in KEY_DTYPES:
            choices = ", ".join(map(str, KEY_DTYPES))
            raise InvalidArgumentError(
                f"key_dtype must be one of {choices}; got {self.key_dtype}", Reason.BAD_DTYPE
            )
        for field in self.fields:
            check_shape((1, *field.shape), field.noun("row shape"))
        if problem := self._problem():
            raise InvalidArgumentError(problem, Reason.BAD_ARGUMENT)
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
        if self.row_bytes > MAX_ROW_BYTES:
            limit, size = format_bytes(MAX_ROW_BYTES), format_bytes(self.row_bytes)
            return f"a row must be at most {limit}; this one would be {size}"
        return None

    @cached_property
    def id(self) -> int:
        """A hash of the specification, which is never 0."""
        fields = [(field.name, field.dtype.number, field.shape) for field in self.fields]
        text = ascii((self.kind.value, self.key_dtype.number, fields, self.mutable))
        text += "".join(self._phrases())
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") | 1

    @cached_property
    def is_record(self) -> bool:
        return bool(self.fields and self.fields[0].name)

    @cached_property
    def has_text(self) -> bool:
        return any(field.dtype.is_string for field in self.fields)

    @cached_property
    def is_plain_numbers(self) -> bool:
        return not (self.is_record or self.has_text)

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
        return (self.key_field, *self.fields) if self.kind is Kind.TABLE else self.fields

    @cached_property
    def row_bytes(self) -> int:
        return sum(field.row_bytes for field in self.fields)

    def __str__(self) -> str:
        if self.kind is Kind.MAP:
            return "map"
        row = ", ".join(map(str, self.fields))
        row = f"{{{row}}}" if self.is_record else row
        keys = f"{self.key_dtype} to " if self.kind is Kind.TABLE else ""
        rest = f" with {', '.join(self._phrases())}" if self._phrases() else ""
        return f"{'mutable' if self.mutable else 'static'} {self.kind} of {keys}{row}{rest}"

    def _phrases(self) -> list[str]:
        initializer = [f"initializer={self.initializer}"] if self.initializer else []
        return initializer + self.settings.phrases()

    def as_static(self) -> Spec:
        """The specification of a static copy. It keeps the initializer, so its answers match."""
        return replace(self, mutable=False, settings=NO_SETTINGS)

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
        slots = [
            Field(name, self.working_dtype, self.fields[0].shape)
            for name in initial_state(settings.optimizer)
        ]
        return (*slots, WRITTEN) if settings.is_timed else tuple(slots)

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

    def _check_initializer(self) -> None:
        initializer = self.initializer
        if not isinstance(initializer, Initializer | None):
            raise bad_argument("initializer", "a Zeros, Normal or Uniform", initializer)
        if initializer and self.kind is not Kind.TABLE:
            raise InvalidArgumentError("only a table has an initializer", Reason.BAD_ARGUMENT)
        if isinstance(initializer, Normal | Uniform):
            self._check_floats(type(initializer).__name__)
            check_fits(initializer, self.fields[0].dtype)

    def check_settings(self, settings: Settings) -> None:
        if settings.is_timed and self.kind is not Kind.TABLE:
            raise InvalidArgumentError("only a table has a ttl or max_rows", Reason.BAD_ARGUMENT)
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
        self.check_keys(keys)
        self.key_field.check_storable(keys, "keys")
        pairs = zip(self.fields, values, strict=True)
        return flatten(keys), [field.checked_rows(array, keys.shape) for field, array in pairs]

    def check_field_names(self, names: Sequence[object], what: str, *, complete: bool) -> None:
        """Raises for an unknown or repeated field name and, if `complete`, for a missing one."""
        given, known = set(names), set(self.field_names)
        if unknown := [name for name in names if name not in known]:
            problem = f"there is no field {quoted(unknown[0])}"
        elif len(given) < len(names):
            problem = "a field is given twice"
        elif complete and (absent := [name for name in self.field_names if name not in given]):
            problem = f"the field {quoted(absent[0])} is missing"
        else:
            return
        expected = f"the fields are {quoted(self.field_names)}" if known else "values are plain"
        raise InvalidArgumentError(f"in the {what}, {problem}; {expected}", Reason.BAD_ARGUMENT)


MAP_SPEC = Spec(Kind.MAP)


def check_fill_keys(keys: Array) -> None:
    """Raises unless the keys that fill a whole table are 1-D."""
    if keys.ndim != 1:
        raise InvalidArgumentError(
            f"keys must be 1-D; got the shape {keys.shape}", Reason.BAD_SHAPE
        )
