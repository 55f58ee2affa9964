"""Uploads what a reader made of a file, and says where in the file a refusal lies."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from tensortable._arguments import SpreadRequest
from tensortable._files.origin import Origin
from tensortable._files.rows import Rows
from tensortable._files.source import Source
from tensortable._operations.catalog import make
from tensortable._operations.replacing import present_spec, spec_to_upload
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
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings
from tensortable_core.wire.codec import Packet


@dataclass
class Load:
    origin: Origin
    rows: Rows
    duplicates: Duplicates
    replace: bool
    spread: SpreadRequest
    mutable: bool | None
    optimizer: Optimizer | None

    def run(
        self, context: Context, container: str, name: str | None
    ) -> tuple[Target, ResourceInfo]:
        """With what was loaded, whatever has taken the name since."""
        rows, descriptions = self.rows, []
        if rows.progress and self.optimizer:
            raise InvalidArgumentError(
                f"{self.origin.label} is a checkpoint, which resumes with its own optimizer; leave "
                "out optimizer=, and call configure afterwards to change it",
                Reason.BAD_ARGUMENT,
            )
        spec = spec_to_upload(
            rows.spec,
            (present_spec(context, container, name)) if self.replace else None,
            mutable=self.mutable,
            optimizer=self.optimizer,
            is_resumed=rows.progress is not None,
        )

        def upload(destination: Destination) -> Packet[Description]:
            try:
                response = self._upload(context, destination, spec)
            except InvalidArgumentError as error:
                if error.reason != Reason.DUPLICATE_KEY or len(error._positions) != 2:
                    raise
                raise self._repeated(*sorted(error._positions)) from None
            descriptions.append(response.head)
            return response

        spread = dataclasses.replace(self.spread, default_shards=rows.shards)
        target = make(context, container, name, upload, spread)
        return target, info_from(descriptions[-1])

    def _upload(
        self, context: Context, destination: Destination, spec: Spec
    ) -> Packet[Description]:
        progress = self.rows.progress if spec.mutable else None
        # A checkpoint that is loaded as a static resource leaves its state behind.
        columns = slice(None if progress else len(spec.stored_fields))
        # The first part may have to unpack the whole file, so it is read before any timeout runs.
        rest = self._parts()
        begun = [chain([next(rest)], rest)]

        def parts() -> Iterator[list[Array]]:
            return (part[columns] for part in (begun.pop() if begun else self._parts()))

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

    def _parts(self) -> Iterator[list[Array]]:
        origin, rows, count = self.origin, self.rows, 0
        if isinstance(origin, Source):
            origin.progress.done = 0
        try:
            for part in rows.parts():
                if rows.spec.kind is Kind.TABLE:
                    self._check_keys(part[0], count)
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
