"""The columns of a saved file, and the note in its metadata that describes them.

Users keep these files, so the names in the note, and those of the parameters, never change.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, get_args

from tensortable._arguments import checked_flag, checked_integer
from tensortable._files import checksums
from tensortable._files.origin import Origin
from tensortable_core.dtypes import parse_dtype
from tensortable_core.errors import FailedPreconditionError, Reason, quoted
from tensortable_core.fields import Field
from tensortable_core.initializers import Initializer
from tensortable_core.optimizers import Optimizer
from tensortable_core.settings import Progress, Settings
from tensortable_core.spec import Kind, Spec

METADATA_KEY = "tensortable"
# Raised only when an older release would misread the file.
VERSION = 1


@dataclass(frozen=True)
class Layout:
    """A saved resource's specification and columns, as its file's metadata records them."""

    spec: Spec
    # Only a checkpoint has these.
    progress: Progress | None = None
    shards: int = 1

    @property
    def state_fields(self) -> tuple[Field, ...]:
        return self.spec.state_fields(self.progress.settings) if self.progress else ()

    @cached_property
    def columns(self) -> tuple[Field, ...]:
        """A table's key, the values, and any state. A record's fields keep their names."""
        taken = set(self.spec.field_names)

        def named(field: Field, name: str) -> Field:
            while name in taken:
                name = f"_{name}"
            return replace(field, name=name)

        keys = [named(self.spec.key_field, "key")] if self.spec.kind is Kind.TABLE else []
        values = [field if field.name else named(field, "value") for field in self.spec.fields]
        state = [named(field, f"state.{field.name}") for field in self.state_fields]
        return (*keys, *values, *state)

    def to_metadata(self) -> dict[str, str]:
        """A checkpoint's has a blank checksum, for the writer to fill in."""
        note = {
            "version": VERSION,
            "kind": str(self.spec.kind),
            "key_dtype": str(self.spec.key_dtype),
            "fields": list(map(_describe_field, self.spec.fields)),
        }
        if not self.progress:
            return {METADATA_KEY: json.dumps(note)}
        note["checkpoint"] = {
            "mutable": self.spec.mutable,
            "initializer": _describe_rule(self.spec.initializer),
            # `create_table` compares these, whatever `configure` has done since.
            "created_with": _describe_settings(self.spec.settings),
            "settings": _describe_settings(self.progress.settings),
            "steps": self.progress.steps,
            "horizon": self.progress.horizon,
            "shards": self.shards,
        }
        return {METADATA_KEY: json.dumps(note), checksums.METADATA_KEY: checksums.BLANK.decode()}

    @staticmethod
    def from_note(text: str | bytes, origin: Origin) -> Layout:
        try:
            note = json.loads(text)
            if note["version"] <= VERSION:
                kind, keys = Kind[note["kind"].upper()], parse_dtype(note["key_dtype"], "key_dtype")
                spec = Spec(kind, keys, tuple(map(_field, note["fields"])), mutable=False)
                return _restored(spec, note["checkpoint"]) if "checkpoint" in note else Layout(spec)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise origin.error(f"its TensorTable metadata is damaged: {quoted(error)}") from None
        raise FailedPreconditionError(
            f"{origin.label} was saved in format {note['version']}, and this release reads up to "
            f"{VERSION}; upgrade TensorTable",
            Reason.NEWER_FORMAT,
        )


def _describe_field(field: Field) -> dict[str, Any]:
    return {"name": field.name, "dtype": str(field.dtype), "shape": field.shape}


def _field(note: dict[str, Any]) -> Field:
    shape = tuple(map(int, note["shape"]))
    return Field(str(note["name"]), parse_dtype(note["dtype"], "dtype"), shape)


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
    return Layout(spec, Progress(settings, steps, horizon), shards)


def _describe_settings(settings: Settings) -> dict[str, Any]:
    return asdict(settings) | {"optimizer": _describe_rule(settings.optimizer)}


def _settings(described: dict[str, Any]) -> Settings:
    return Settings(**described | {"optimizer": _rule(described["optimizer"], Optimizer)})


def _describe_rule(rule: Initializer | Optimizer | None) -> dict[str, Any] | None:
    return None if rule is None else {"type": type(rule).__name__, **asdict(rule)}


def _rule(described: dict[str, Any] | None, family: Any) -> Any:
    if described is None:
        return None
    parameters = dict(described)
    classes = {each.__name__: each for each in get_args(family)}
    return classes[parameters.pop("type")](**parameters)
