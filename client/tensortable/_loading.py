"""Reads a file and uploads its rows, and says where in the file a refusal lies."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import chain
from typing import Any

from tensortable._arguments import checked_choice, checked_flag
from tensortable._files import readers
from tensortable._files.options import checked_options
from tensortable._files.origin import Origin
from tensortable._files.recognition import recognise
from tensortable._files.rows import Reread, Rows
from tensortable._files.source import Source
from tensortable._operations.creation import inherited, make, occupant
from tensortable._operations.target import Target
from tensortable._session import Context, Session
from tensortable._transport import uploads
from tensortable_core.arrays import Array, show_element, zeros
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.rows import Duplicates
from tensortable_core.limits import MAX_KEY_BYTES, format_bytes
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto.resource_pb2 import Description, Destination
from tensortable_core.settings import Settings
from tensortable_core.shortages import translate_shortages
from tensortable_core.spec import Kind
from tensortable_core.strings import Strings


class Load:
    """One load. Its arguments are checked at once, before a download or a pass over a file."""

    origin: Origin
    rows: Rows

    def __init__(
        self,
        session: Session,
        destination: Destination,
        *,
        replace: bool,
        duplicates: str = "error",
        optimizer: Optimizer | None = None,
        timeout: float | None = None,
        **file_options: Any,
    ) -> None:
        self._session, self._destination = session, destination
        self.options, self._mutable = checked_options(**file_options), file_options.get("mutable")
        checked_choice(duplicates, "duplicates", ("error", "first", "last"))
        self._duplicates = Duplicates[duplicates.upper()]
        self._replace = checked_flag(replace, "replace")
        self._optimizer = Settings(optimizer).optimizer
        self._timeout = session.seconds(timeout)

    def run(self, source: object, kind: Kind) -> Target:
        """Loads a path, a URL or a DataFrame."""
        with translate_shortages("load it on this machine"):
            if not isinstance(source, str | os.PathLike):
                origin = Origin(f"the {type(source).__name__}")
                rows = readers.read_object(origin, source, self.options, kind)
                return self.upload(origin, rows)[0]
            with Source.at(source) as file:
                rows = readers.read_file(file, recognise(file, self.options), self.options, kind)
                return self.upload(file, rows)[0]

    def upload(self, origin: Origin, rows: Rows) -> tuple[Target, Description]:
        """Uploads what a reader gave, and again if it finds that it needs wider dtypes."""
        self.origin, self.rows = origin, rows
        while True:
            try:
                return self._upload_once(self._session.begin(self._timeout))
            except Reread as wider:
                self.rows = wider.read()

    def _upload_once(self, context: Context) -> tuple[Target, Description]:
        """Uploads the rows as they are read now."""
        rows, destination = self.rows, self._destination
        if rows.progress and self._optimizer:
            raise InvalidArgumentError(
                f"{self.origin.label} is a checkpoint, which resumes with its own optimizer; leave "
                "out optimizer=, and call configure afterwards to change it",
                Reason.BAD_ARGUMENT,
            )
        replaced = occupant(context, destination) if self._replace else None
        spec, progress = inherited(
            rows.spec, rows.progress, replaced, mutable=self._mutable, optimizer=self._optimizer
        )
        destination.default_shards = rows.shards
        # A checkpoint that is loaded as a static resource leaves its state behind.
        columns = slice(None if progress else len(spec.stored_fields))
        most = None if rows.progress else (progress or spec).settings.max_rows
        # The first part may have to unpack the whole file, so the timeout starts after it.
        rest = self._parts(most)
        begun = [chain([next(rest)], rest)]
        context.deadline.renew()

        def parts() -> Iterator[list[Array]]:
            return (part[columns] for part in (begun.pop() if begun else self._parts(most)))

        call = uploads.create(
            destination,
            spec,
            parts,
            replace=self._replace,
            duplicates=self._duplicates,
            progress=progress,
        )
        try:
            return make(context, destination, call)
        except InvalidArgumentError as error:
            if error.reason != Reason.DUPLICATE_KEY or len(error._positions) != 2:
                raise
            raise self._repeated(*sorted(error._positions)) from None

    def _parts(self, max_rows: int | None) -> Iterator[list[Array]]:
        """The rows in checked runs, and one empty run if there are none."""
        origin, rows, count = self.origin, self.rows, 0
        if isinstance(origin, Source):
            origin.progress.done = 0
        try:
            for part in rows.parts():
                if rows.spec.kind is Kind.TABLE:
                    self._check_keys(part[0], count)
                if max_rows is not None and count + len(part[0]) > max_rows:
                    raise origin.error(
                        f"it has more rows than the max_rows of the table that it replaces, "
                        f"{max_rows:,}; raise that with configure, or delete the table first"
                    )
                if len(part[0]):
                    count += len(part[0])
                    yield from uploads.parts_of(part)()
        except InvalidArgumentError:
            self._check_unchanged()
            raise
        self._check_unchanged()
        if not count:
            if not rows.may_be_empty:
                raise origin.error("it has no rows")
            state = rows.spec.state_fields(rows.progress.settings) if rows.progress else ()
            fields = (*rows.spec.stored_fields, *state)
            yield [zeros(field.dtype, (0, *field.shape)) for field in fields]

    def _check_unchanged(self) -> None:
        if isinstance(self.origin, Source):
            self.origin.check_unchanged()

    def _check_keys(self, keys: Array, first: int) -> None:
        if isinstance(keys, Strings) and keys.data.size > MAX_KEY_BYTES:
            row = int(keys.lengths.argmax())
            if keys.lengths[row] > MAX_KEY_BYTES:
                problem = f"the key is longer than {format_bytes(MAX_KEY_BYTES)}"
                raise self.origin.error(problem, self.rows.place(first + row))

    def _repeated(self, first: int, second: int) -> InvalidArgumentError:
        """The error for a key that the server found in both these rows."""
        origin, place = self.origin, self.rows.place
        return InvalidArgumentError(
            f"{origin.label}, {place(first)} and {place(second)}: the key {self._key(first)} is "
            f"repeated; give {origin.option('duplicates', 'first')} or "
            f"{origin.option('duplicates', 'last')} to keep one",
            Reason.DUPLICATE_KEY,
        )

    def _key(self, position: int) -> str:
        """The key of a row, which takes another pass over the file."""
        for keys, *_ in self.rows.parts():
            if position < len(keys):
                return show_element(keys, position)
            position -= len(keys)
        return "there"
