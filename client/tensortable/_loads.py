"""Uploads what a reader made of a file, and says where in the file a refusal lies."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from tensortable._arguments import SpreadRequest
from tensortable._files.origin import Origin
from tensortable._files.rows import Reread, Rows
from tensortable._files.source import Source
from tensortable._operations.catalog import make
from tensortable._operations.replacing import inherited, occupant
from tensortable._operations.target import Target
from tensortable._session import Context
from tensortable._transport import uploads
from tensortable._values import ResourceInfo, info_from
from tensortable_core.arrays import Array, show_element, zeros
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.rows import Duplicates
from tensortable_core.limits import MAX_KEY_BYTES, format_bytes
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto.resource_pb2 import Description, Destination
from tensortable_core.settings import Progress
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings
from tensortable_core.wire.codec import Packet


@dataclass
class Load:
    """One upload of a file's rows, with the caller's choices."""

    origin: Origin
    rows: Rows
    duplicates: Duplicates
    replace: bool
    sharding: SpreadRequest
    mutable: bool | None
    optimizer: Optimizer | None

    def run(
        self, context: Context, container: str, name: str | None
    ) -> tuple[Target, ResourceInfo]:
        """Gives the info of what was loaded, whatever has taken the name since."""
        while True:
            try:
                return self._run_once(context, container, name)
            except Reread as wider:
                self.rows = wider.read()
                context.deadline.renew()

    def _run_once(
        self, context: Context, container: str, name: str | None
    ) -> tuple[Target, ResourceInfo]:
        """Uploads the rows as they are read now. A reader may raise Reread for wider dtypes."""
        rows, descriptions = self.rows, []
        if rows.progress and self.optimizer:
            raise InvalidArgumentError(
                f"{self.origin.label} is a checkpoint, which resumes with its own optimizer; leave "
                "out optimizer=, and call configure afterwards to change it",
                Reason.BAD_ARGUMENT,
            )
        replaced = occupant(context, container, name) if self.replace else None
        spec, progress = inherited(
            rows.spec, rows.progress, replaced, mutable=self.mutable, optimizer=self.optimizer
        )

        def upload(destination: Destination) -> Packet[Description]:
            try:
                response = self._upload(context, destination, spec, progress)
            except InvalidArgumentError as error:
                if error.reason != Reason.DUPLICATE_KEY or len(error._positions) != 2:
                    raise
                raise self._repeated(*sorted(error._positions)) from None
            descriptions.append(response.head)
            return response

        sharding = dataclasses.replace(self.sharding, default_shards=rows.shards)
        target = make(context, container, name, upload, sharding)
        return target, info_from(descriptions[-1])

    def _upload(
        self, context: Context, destination: Destination, spec: Spec, progress: Progress | None
    ) -> Packet[Description]:
        """Streams the rows to the destination."""
        # A checkpoint that is loaded as a static resource leaves its state behind.
        columns = slice(None if progress else len(spec.stored_fields))
        most = None if self.rows.progress else (progress or spec).settings.max_rows
        # The first part may have to unpack the whole file, so it is read before any timeout runs.
        rest = self._parts(most)
        begun = [chain([next(rest)], rest)]

        def parts() -> Iterator[list[Array]]:
            return (part[columns] for part in (begun.pop() if begun else self._parts(most)))

        return context.call(
            uploads.create(
                destination,
                spec,
                parts,
                replace=self.replace,
                duplicates=self.duplicates,
                progress=progress,
            )
        )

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
        origin, place = self.origin, self.rows.place
        return InvalidArgumentError(
            f"{origin.label}, {place(first)} and {place(second)}: the key {self._key(first)} is "
            f"repeated; give {origin.option('duplicates', 'first')} or "
            f"{origin.option('duplicates', 'last')} to keep one",
            Reason.DUPLICATE_KEY,
        )

    def _key(self, position: int) -> str:
        for keys, *_ in self.rows.parts():
            if position < len(keys):
                return show_element(keys, position)
            position -= len(keys)
        return "there"
