"""The columns of a saved file, and the note in its metadata that says what they are."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tensortable._files import checkpoints, checksums
from tensortable._files.origin import Origin
from tensortable_core.dtypes import parse_dtype
from tensortable_core.errors import FailedPreconditionError, Reason, quoted
from tensortable_core.fields import Field
from tensortable_core.settings import Progress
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
            "fields": _describe(self.spec.fields),
        }
        if not self.progress:
            return {METADATA_KEY: json.dumps(note)}
        note["checkpoint"] = checkpoints.describe(self.spec, self.progress, self.shards)
        return {METADATA_KEY: json.dumps(note), checksums.METADATA_KEY: checksums.BLANK.decode()}

    @staticmethod
    def from_note(text: str | bytes, origin: Origin) -> Layout:
        try:
            note = json.loads(text)
            if note["version"] <= VERSION:
                kind, keys = Kind[note["kind"].upper()], parse_dtype(note["key_dtype"], "key_dtype")
                spec = Spec(kind, keys, _fields(note["fields"]), mutable=False)
                if "checkpoint" in note:
                    return Layout(*checkpoints.restore(spec, note["checkpoint"]))
                return Layout(spec)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise origin.error(f"its TensorTable metadata is damaged: {quoted(error)}") from None
        raise FailedPreconditionError(
            f"{origin.label} was saved in format {note['version']}, and this release reads up to "
            f"{VERSION}; upgrade TensorTable",
            Reason.NEWER_FORMAT,
        )


def _describe(fields: Sequence[Field]) -> list[dict[str, Any]]:
    return [{"name": each.name, "dtype": str(each.dtype), "shape": each.shape} for each in fields]


def _fields(described: list[dict[str, Any]]) -> tuple[Field, ...]:
    return tuple(
        Field(str(each["name"]), parse_dtype(each["dtype"], "dtype"), (*map(int, each["shape"]),))
        for each in described
    )
