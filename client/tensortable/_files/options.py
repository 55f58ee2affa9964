"""The options of a load, and their checks."""

import codecs
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeAlias, get_args

from tensortable._arguments import checked_choice, checked_flag, checked_integer
from tensortable._arrays.schemas import field_of
from tensortable._files.layout import Layout
from tensortable._files.origin import Origin
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.fields import Field
from tensortable_core.parameters import bad_argument
from tensortable_core.spec import Kind, Spec

_Vocabulary: TypeAlias = Literal["vocab", "counts", "tiktoken", "json"]
_Vectors: TypeAlias = Literal["glove", "word2vec", "word2vec-binary", "npy", "npz", "safetensors"]
_Tabular: TypeAlias = Literal["parquet", "arrow", "csv", "tsv", "jsonl"]
Format: TypeAlias = Literal[_Vocabulary, _Vectors, _Tabular]
FORMATS: tuple[str, ...] = get_args(Format)
TABULAR_FORMATS: tuple[str, ...] = get_args(_Tabular)
_ALWAYS_APPLY = ("format", "mutable", "into", "replaced")


@dataclass(frozen=True)
class Options:
    """What the user said about a file, not yet checked against it. Columns count from 0."""

    # None if it is to be recognised.
    format: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    # A tuple is a composite key.
    key_column: str | int | tuple[str | int, ...] | None = None
    value_columns: tuple[str | int, ...] | None = None
    # Each is for all the columns, or for those that are named. A Field gives a whole type.
    key_dtype: DType | Field | Mapping[str, DType | Field] | None = None
    value_dtype: DType | Field | Mapping[str, DType | Field] | None = None
    event_time: str | int | None = None
    keep_schema: bool | None = None
    stack: bool | None = None
    # For all the columns, or a mapping for those that are named.
    fill_null: Any = None
    blank_lines: Literal["error", "keep", "skip"] = "error"
    encoding: str | None = None
    tensor: str | None = None
    mutable: bool = False
    # The table that the rows are for, if it exists. Its columns' names and types are then used.
    into: Spec | None = None
    # The table that they replace. Its composite key and event time are kept, if the columns allow.
    replaced: Spec | None = None

    def allow_only(self, origin: Origin, what: str, *names: str) -> None:
        """Refuses the other options, as one that is ignored would be a silent misread."""
        for field in fields(self):
            given = getattr(self, field.name)
            is_default = given is None or (isinstance(given, str) and given == field.default)
            if field.name not in (*names, *_ALWAYS_APPLY) and not is_default:
                raise origin.bad_option(field.name, f"does not apply, as it is read as {what}")

    def resumes(self, layout: Layout, kind: Kind) -> bool:
        """Whether a saved file is read as a checkpoint, with its state."""
        # Whoever picks or converts a checkpoint's columns wants its rows alone.
        is_whole = replace(self, format=None, mutable=False, replaced=None) == Options()
        return bool(layout.progress) and layout.spec.kind is kind and is_whole

    def dtype_like(self, option: str, default: DType, what: str) -> DType:
        """Returns a dtype option, which must be a string, integer or float as the default is."""
        dtype: DType = getattr(self, option) or default
        kind = "string" if default.is_string else "float" if default.is_float else "integer"
        if not getattr(dtype, f"is_{kind}", False):
            raise bad_argument(option, f"one {kind} dtype for {what}", str(dtype))
        return dtype

    def key_dtype_or(self, default: DType) -> DType:
        """Returns the keys' dtype, in a file whose key is one value."""
        if not isinstance(self.key_dtype, DType | None):
            raise bad_argument("key_dtype", "one dtype for this format", self.key_dtype)
        return self.key_dtype or default

    def table_spec(self, key_dtype: DType, *values: Field) -> Spec:
        return Spec(Kind.TABLE, key_dtype, values, self.mutable)


def checked_options(**given: Any) -> Options:
    """Checks each option in itself."""
    checks: dict[str, Callable[[Any, str], Any]] = {
        "format": lambda value, what: checked_choice(value, what, FORMATS),
        "header": checked_flag,
        "delimiter": _checked_delimiter,
        "key_column": _checked_key_columns,
        "value_columns": _checked_columns,
        "key_dtype": _checked_dtypes,
        "event_time": _checked_column,
        "keep_schema": checked_flag,
        "value_dtype": _checked_dtypes,
        "stack": checked_flag,
        "fill_null": lambda value, _: value,
        "blank_lines": lambda value, what: checked_choice(value, what, ("error", "keep", "skip")),
        "encoding": _checked_encoding,
        "tensor": _checked_text,
        "mutable": lambda value, what: value is not None and checked_flag(value, what),
    }
    changed = {name: value for name, value in given.items() if value is not getattr(Options, name)}
    return Options(**{name: checks[name](value, name) for name, value in changed.items()})


def _checked_text(given: object, what: str) -> str:
    if not isinstance(given, str):
        raise bad_argument(what, "a str", given)
    return given


def _checked_delimiter(given: object, what: str) -> str:
    if not isinstance(given, str) or not given or set(given) & set('"\r\n'):
        raise bad_argument(what, "one or more characters, with no quote or line end", given)
    return given


def _checked_column(given: object, what: str) -> str | int:
    if isinstance(given, str):
        return given
    return checked_integer(given, f"{what}, if not a name,", least=0)


def _checked_columns(given: object, what: str) -> tuple[str | int, ...]:
    if isinstance(given, set | frozenset | bytes):
        raise bad_argument(what, "names or numbers, in order", given)
    columns = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not columns:
        raise bad_argument(what, "one or more columns", given)
    return tuple(_checked_column(column, f"each of {what}") for column in columns)


def _checked_key_columns(given: object, what: str) -> str | int | tuple[str | int, ...]:
    if not isinstance(given, list | tuple):
        return _checked_column(given, what)
    columns = _checked_columns(given, what)
    return columns if len(columns) > 1 else columns[0]


def _checked_type(given: object, what: str) -> DType | Field:
    field = field_of("", given, what)
    return field if field.type or field.shape else field.dtype


def _checked_dtypes(given: object, what: str) -> DType | Field | dict[str, DType | Field]:
    if not isinstance(given, Mapping):
        return _checked_type(given, what)
    return {
        _checked_text(name, f"each key of {what}"): _checked_type(
            dtype, f"{what} of {quoted(name)}"
        )
        for name, dtype in given.items()
    }


def _checked_encoding(given: object, what: str) -> str:
    name = _checked_text(given, what)
    try:
        # This refuses codecs that are not for text, such as base64.
        "a".encode(name)
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise bad_argument(what, "a text encoding, such as 'cp1252'", given) from None
