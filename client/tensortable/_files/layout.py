"""The columns of a saved file, and the note in its metadata that describes them.

Users keep these files, so the names in the note, and those of the parameters, never change.
"""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_args

from tensortable._arguments import checked_flag, checked_integer
from tensortable._files import checksums
from tensortable._files.origin import Origin
from tensortable_core.arrays import Array
from tensortable_core.column_types import Plain, parse_type
from tensortable_core.dtypes import DType, parse_dtype
from tensortable_core.errors import FailedPreconditionError, Reason, quoted
from tensortable_core.fields import Field, unused_name
from tensortable_core.initializers import Initializer
from tensortable_core.optimizers import Optimizer, RowwiseAdagrad
from tensortable_core.packing import pack, unpack_keys
from tensortable_core.settings import Progress, Settings
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings

METADATA_KEY = "tensortable"
# A file has the lowest version that can describe it, so that older releases read what they can.
VERSION = 4
# The parts of a specification that the note has as text, if they are set.
_EXTRAS = ("key_type", "key_name", "value_name", "event_time")
# The counts of a checkpoint's progress that the note has only if they are not 0.
_LATER_COUNTS = ("rounded_adds", "age")
_CURSORS = ("cursor", "since")
_REMOVED, _ID = Field("removed", DType.BOOL), Field("id", DType.INT64)


@dataclass(frozen=True)
class Layout:
    """A saved resource's specification and columns, as its file's metadata records them."""

    spec: Spec
    # Only a checkpoint has these.
    progress: Progress | None = None
    shards: int = 1
    # The place in the feed that it was saved at, and the one that it was saved since.
    cursor: bytes | None = None
    since: bytes | None = None
    # Whether it has only the rows that changed between the two.
    is_increment: bool = False

    @property
    def state_fields(self) -> tuple[Field, ...]:
        """The state and, in an increment, which keys are removed or which ids the rows have."""
        state = self.spec.state_fields(self.progress.settings) if self.progress else ()
        mark = _REMOVED if self.spec.kind is Kind.TABLE else _ID
        return (*state, mark) if self.is_increment else state

    @cached_property
    def key_fields(self) -> tuple[Field, ...]:
        """A table's key, or each column of a composite one."""
        spec = self.spec
        if spec.key_type is None:
            return (Field(spec.key_name or "key", spec.key_dtype),) * (spec.kind is Kind.TABLE)
        return tuple(
            Field(name, part.dtype) if isinstance(part, Plain) else Field.packed(name, part)
            for name, part in zip(spec.key_names, spec.key_type.members, strict=True)
        )

    def split(self, arrays: list[Array]) -> list[Array]:
        """The arrays of a scan as one for each column."""
        if not (self.spec.key_type and isinstance(keys := arrays[0], Strings)):
            return arrays
        pairs = zip(self.key_fields, unpack_keys(self.spec.key_type, keys).children, strict=True)
        return [pack(part) if field.type else part.values for field, part in pairs] + arrays[1:]

    @cached_property
    def columns(self) -> tuple[Field, ...]:
        """A table's key, the values, and any state. A record's fields keep their names."""
        taken = set(self.spec.field_names)

        def named(field: Field, name: str) -> Field:
            taken.add(name := unused_name(name, taken))
            return replace(field, name=name)

        keys = [named(field, field.name) for field in self.key_fields]
        values = [field if field.name else named(field, "value") for field in self.spec.fields]
        state = [named(field, f"state.{field.name}") for field in self.state_fields]
        return (*keys, *values, *state)

    @property
    def _version(self) -> int:
        spec = self.spec
        if self.is_increment:
            return 4
        if self.progress and any(map(_needs_version_3, (spec.settings, self.progress.settings))):
            return 3
        is_named = spec.key_type or spec.key_name not in ("", "key")
        return 2 if spec.is_packed or spec.event_time or is_named else 1

    def to_metadata(self) -> dict[str, str]:
        """A checkpoint's has a blank checksum, for the writer to fill in."""
        spec = self.spec
        extras = {name: str(getattr(spec, name)) for name in _EXTRAS if getattr(spec, name)}
        note = {
            "version": self._version,
            "kind": str(self.spec.kind),
            "key_dtype": str(self.spec.key_dtype),
            "fields": list(map(_describe_field, self.spec.fields)),
            **extras,
        }
        if not self.progress:
            return {METADATA_KEY: json.dumps(note)}
        note["checkpoint"] = checkpoint = {
            "mutable": self.spec.mutable,
            "initializer": _describe_rule(self.spec.initializer),
            # `create_table` compares these, whatever `configure` has done since.
            "created_with": _describe_settings(self.spec.settings),
            "settings": _describe_settings(self.progress.settings),
            "steps": self.progress.steps,
            "horizon": self.progress.horizon,
            "shards": self.shards,
            **{name: count for name in _LATER_COUNTS if (count := getattr(self.progress, name))},
            **{name: cursor.hex() for name in _CURSORS if (cursor := getattr(self, name))},
        }
        if self.is_increment:
            checkpoint["increment"] = True
        if self.progress.waiting:
            checkpoint["waiting"] = base64.b64encode(self.progress.waiting).decode()
        return {METADATA_KEY: json.dumps(note), checksums.METADATA_KEY: checksums.BLANK.decode()}

    @staticmethod
    def from_note(text: str | bytes, origin: Origin) -> Layout:
        try:
            note = json.loads(text)
            if note["version"] <= VERSION:
                kind, keys = Kind[note["kind"].upper()], parse_dtype(note["key_dtype"], "key_dtype")
                extras: dict[str, Any] = {name: note[name] + "" for name in _EXTRAS if name in note}
                if "key_type" in extras:
                    extras["key_type"] = parse_type(extras["key_type"])
                spec = Spec(kind, keys, tuple(map(_field, note["fields"])), mutable=False, **extras)
                return _restored(spec, note["checkpoint"]) if "checkpoint" in note else Layout(spec)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise origin.error(f"its TensorTable metadata is damaged: {quoted(error)}") from None
        raise FailedPreconditionError(
            f"{origin.label} was saved in format {note['version']}, and this release reads up to "
            f"{VERSION}; upgrade TensorTable",
            Reason.NEWER_FORMAT,
        )


def _describe_field(field: Field) -> dict[str, Any]:
    note: dict[str, Any] = {"name": field.name}
    note |= (
        {"type": field.type_name}
        if field.type
        else {"dtype": str(field.dtype), "shape": field.shape}
    )
    return note | ({"arrow_schema": field.arrow.hex()} if field.arrow else {})


def _field(note: dict[str, Any]) -> Field:
    name, arrow = str(note["name"]), bytes.fromhex(note.get("arrow_schema", ""))
    if "type" in note:
        return Field.packed(name, parse_type(note["type"]), arrow)
    shape = tuple(map(int, note["shape"]))
    return Field(name, parse_dtype(note["dtype"], "dtype"), shape, None, arrow)


def _restored(spec: Spec, note: dict[str, Any]) -> Layout:
    """Adds what a checkpoint's note holds beyond the columns."""
    spec = replace(
        spec,
        mutable=checked_flag(note["mutable"], "mutable"),
        initializer=_rule(note["initializer"], Initializer),
        settings=_settings(note["created_with"]),
    )
    spec.check_settings(settings := _settings(note["settings"]))
    steps, horizon = (checked_integer(note[name], name, least=0) for name in ("steps", "horizon"))
    shards = checked_integer(note.get("shards", 1), "shards", least=1)
    later: Any = {name: checked_integer(note.get(name, 0), name, least=0) for name in _LATER_COUNTS}
    waiting = base64.b64decode(note.get("waiting", ""), validate=True)
    progress = Progress(settings, steps, horizon, waiting=waiting, **later)
    cursor, since = (bytes.fromhex(note.get(name, "")) or None for name in _CURSORS)
    is_increment = checked_flag(note.get("increment", False), "increment")
    return Layout(spec, progress, shards, cursor, since, is_increment)


def _needs_version_3(settings: Settings) -> bool:
    optimizer = settings.optimizer
    if isinstance(optimizer, RowwiseAdagrad) or settings.uses_later_parameters:
        return True
    return bool(optimizer and optimizer.uses_later_parameters)


def _describe_settings(settings: Settings) -> dict[str, Any]:
    return settings.stated() | {"optimizer": _describe_rule(settings.optimizer)}


def _settings(described: dict[str, Any]) -> Settings:
    return Settings(**described | {"optimizer": _rule(described["optimizer"], Optimizer)})


def _describe_rule(rule: Initializer | Optimizer | None) -> dict[str, Any] | None:
    return None if rule is None else {"type": type(rule).__name__, **rule.stated()}


def _rule(described: dict[str, Any] | None, family: Any) -> Any:
    if described is None:
        return None
    parameters = dict(described)
    classes = {each.__name__: each for each in get_args(family)}
    return classes[parameters.pop("type")](**parameters)
