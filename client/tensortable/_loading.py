"""Reads a file and uploads its rows, and says where in the file a refusal lies."""

from __future__ import annotations

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeGuard, TypeVar

from tensortable._arguments import checked_choice, checked_flag
from tensortable._errors import about
from tensortable._files import readers
from tensortable._files.increments import chained, refuse_increment
from tensortable._files.options import Options, checked_options
from tensortable._files.origin import Origin
from tensortable._files.recognition import recognise
from tensortable._files.rows import Reread, Rows
from tensortable._files.source import Source
from tensortable._operations.catalog import open_resource
from tensortable._operations.creation import checked_flags, find_or, inherited, make, occupant
from tensortable._operations.target import Resolved, Target
from tensortable._operations.writes import merge
from tensortable._progress import Progress as Counted
from tensortable._session import Context, Session
from tensortable._transport import uploads
from tensortable_core.arrays import Array, zeros
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.initializers import Initializer, check_is_initializer
from tensortable_core.kernels.rows import Duplicates
from tensortable_core.limits import MAX_KEY_BYTES, format_bytes
from tensortable_core.matching import differences
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto.resource_pb2 import Description, Destination
from tensortable_core.settings import Progress, Settings
from tensortable_core.shared_errors import check_restored_rows
from tensortable_core.shortages import translate_shortages
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings

T = TypeVar("T")


class Reading(ABC, Generic[T]):
    """Opens a source and checks its rows. A subclass says where they go."""

    origin: Origin
    rows: Rows
    # Where the rows of a DataFrame are counted. A file counts its own bytes.
    _counted: Counted | None = None

    def __init__(self, session: Session, options: Options, timeout: float | None) -> None:
        self._session, self.options, self._timeout = session, options, session.seconds(timeout)

    def run(self, source: object, kind: Kind, counted: Counted | None = None) -> T:
        """Loads a path, a URL, a DataFrame, or a list of a checkpoint and its increments."""
        counted = counted or Counted()
        with translate_shortages("load it on this machine"):
            if _is_chain(source):
                with ExitStack() as opened:
                    files = (opened.enter_context(Source.at(each)) for each in source)
                    origin, rows = chained(self.read_each(files, kind))
                    if isinstance(origin, Source):
                        origin.count_in(counted)
                    return self.upload(origin, rows)
            if not isinstance(source, str | os.PathLike):
                origin = Origin(f"the {type(source).__name__}")
                rows = readers.read_object(origin, source, self.options, kind)
                self._counted, counted.total = counted, _row_count(source)
                return self.upload(origin, rows)
            with Source.at(source) as file:
                file.count_in(counted)
                rows = readers.read_file(file, recognise(file, self.options), self.options, kind)
                return self.upload(file, rows)

    def read_each(self, files: Iterable[Source], kind: Kind) -> Iterator[tuple[Origin, Rows]]:
        for file in files:
            yield file, readers.read_file(file, recognise(file, self.options), self.options, kind)

    def upload(self, origin: Origin, rows: Rows) -> T:
        """Uploads what a reader gave, and again if it finds that it needs wider dtypes."""
        refuse_increment(origin, rows.layout)
        self.origin, self.rows = origin, rows
        while True:
            try:
                return self._upload_once(self._session.begin(self._timeout))
            except Reread as wider:
                self.rows = wider.read()

    @abstractmethod
    def _upload_once(self, context: Context) -> T:
        """Uploads the rows as they are read now."""

    def _check_suits(self, spec: Spec, whole: str) -> None:
        """Refuses rows that are not some fields of this table. `whole` names it."""
        found = self.rows.spec
        has_keys = (found.kind, found.key_dtype, found.key_type) == (
            spec.kind,
            spec.key_dtype,
            spec.key_type,
        )
        if not (has_keys and set(found.fields) <= set(spec.fields)):
            raise self.origin.error(f"it holds a {found}, and {whole} a {spec}")

    def _runs(
        self, context: Context, columns: slice, max_rows: int | None, *, may_be_empty: bool = False
    ) -> uploads.Parts:
        """These columns of the rows, for each attempt at an upload."""
        read = partial(self._parts, max_rows, may_be_empty)
        # The first part may have to unpack the whole file, so the timeout starts after it.
        rest = read()
        begun = [chain([next(rest)], rest)]
        context.deadline.renew()
        return lambda: (part[columns] for part in (begun.pop() if begun else read()))

    def _parts(self, max_rows: int | None, may_be_empty: bool) -> Iterator[list[Array]]:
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
                    if self._counted:
                        self._counted.done = count
        except InvalidArgumentError:
            self._check_unchanged()
            raise
        self._check_unchanged()
        if not count:
            if not (rows.may_be_empty or may_be_empty):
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


def _row_count(frame: object) -> int | None:
    """The rows of a DataFrame or an array, if it tells."""
    shape = getattr(frame, "shape", None)
    return shape[0] if isinstance(shape, tuple) and shape and isinstance(shape[0], int) else None


class Creating(Reading[T]):
    """Makes a resource. Its arguments are checked at once, before a download or a file's pass."""

    def __init__(
        self,
        session: Session,
        destination: Destination,
        *,
        replace: bool,
        duplicates: str = "error",
        exist_ok: bool = False,
        initializer: Initializer | None = None,
        optimizer: Optimizer | None = None,
        timeout: float | None = None,
        **file_options: Any,
    ) -> None:
        super().__init__(session, checked_options(**file_options), timeout)
        self._destination, self._mutable = destination, file_options.get("mutable")
        checked_choice(duplicates, "duplicates", ("error", "first", "last"))
        self._duplicates = Duplicates[duplicates.upper()]
        self._replace, self._exist_ok = checked_flags(replace=replace, exist_ok=exist_ok)
        check_is_initializer(initializer)
        self._initializer, self._optimizer = initializer, Settings(optimizer).optimizer
        if self._replace and (old := occupant(session.begin(self._timeout), destination)):
            self.options = dataclasses.replace(self.options, replaced=old.spec)

    def _settled(self, context: Context, resumed: Progress | None) -> tuple[Spec, Progress | None]:
        """The rows' specification and settings, with what is kept of a resource they replace."""
        replaced = occupant(context, self._destination) if self._replace else None
        spec, progress = inherited(
            self.rows.spec,
            resumed,
            replaced,
            mutable=self._mutable,
            optimizer=self._optimizer,
            initializer=self._initializer,
        )
        if spec.mutable and self.rows.for_writes:
            raise Reread(self.rows.for_writes)
        if spec.event_time and self._duplicates is Duplicates.FIRST:
            raise self.origin.bad_option("duplicates", "does not apply, as the newest row wins")
        return spec, progress


class Load(Creating[tuple[Target, Description]]):
    """Makes a resource with one upload."""

    def _upload_once(self, context: Context) -> tuple[Target, Description]:
        rows, destination = self.rows, self._destination
        if rows.progress:
            self._check_is_its_own(rows.progress)
        spec, progress = self._settled(context, rows.progress)
        destination.default_shards = rows.layout.shards if rows.layout else 1
        # A checkpoint that is loaded as a static resource leaves its state behind.
        columns = slice(None if progress else len(spec.stored_fields))
        most = None if rows.progress else (progress or spec).settings.max_rows
        call = uploads.create(
            destination,
            spec,
            self._runs(context, columns, most),
            replace=self._replace,
            duplicates=self._duplicates,
            progress=progress,
        )
        create = partial(make, context, destination, call)
        try:
            if not self._exist_ok:
                return create()
            return find_or(create, context, destination, spec, self._count_rows)
        except InvalidArgumentError as error:
            if error.reason != Reason.DUPLICATE_KEY or len(error._positions) != 2:
                raise
            raise self._repeated(*sorted(error._positions)) from None

    def _check_is_its_own(self, progress: Progress) -> None:
        """Refuses an optimizer or an initializer that differs from a checkpoint's."""
        spec = self.rows.spec
        for what, given, own in (
            ("optimizer", self._optimizer, (progress.settings.optimizer, spec.settings.optimizer)),
            ("initializer", self._initializer, (spec.initializer,)),
        ):
            if given and given not in own:
                raise InvalidArgumentError(
                    f"{self.origin.label} is a checkpoint, which resumes with its own {what}; "
                    f"leave out {what}=, and call configure afterwards to change it",
                    Reason.BAD_ARGUMENT,
                )

    def _count_rows(self) -> int:
        return sum(len(part[0]) for part in self.rows.parts())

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
                return self.rows.spec.show_key(keys, position)
            position -= len(keys)
        return "there"


class Merge(Reading[tuple[Target, Description]]):
    """Writes rows into a table that exists, once a first pass has found no fault in them."""

    def __init__(
        self, session: Session, destination: Destination, timeout: float | None, **file_options: Any
    ) -> None:
        options, context = checked_options(**file_options), session.begin(timeout)
        self._target = open_resource(context, destination.container, destination.name, Kind.TABLE)
        self._resolved = self._target.resolved
        with about(self._target.label):
            self._resolved.spec.check_mutable()
        super().__init__(session, dataclasses.replace(options, into=self._resolved.spec), timeout)

    def _upload_once(self, context: Context) -> tuple[Target, Description]:
        spec, found = self._resolved.spec, self.rows.spec
        self._check_suits(spec, "the table is")
        if self.options.event_time is not None and found.event_time != spec.event_time:
            raise self.origin.bad_option("event_time", "does not name the table's event time")
        count = 0
        for keys, *values in self._parts(None, may_be_empty=True):
            count += len(found.checked_entries(keys, values)[0])
        context.deadline.renew()
        if count:
            merge(context, self._resolved, found.field_names, self._parts(None, True), count)
        return self._target, self._target.describe(context, with_counts=True)


class Restore(Reading[None]):
    """Puts a checkpoint into a resource that exists."""

    def __init__(self, session: Session, target: Target, timeout: float | None) -> None:
        super().__init__(session, Options(), timeout)
        self._target = target

    def _upload_once(self, context: Context) -> None:
        self._target.describe(context)
        self._target.attempt(context, self._restore)

    def _restore(self, context: Context, resolved: Resolved) -> None:
        spec, progress, origin = resolved.spec, self.rows.progress, self.origin
        spec.check_mutable()
        if progress is None:
            raise origin.error(
                "it is not a mutable resource's checkpoint; save one with state=True"
            )
        # The settings come back with the rows, and the initializer is a part of the specification.
        saved = dataclasses.replace(self.rows.spec, settings=spec.settings)
        for what, (its, ours) in differences(saved, spec.settings, spec).items():
            if what:
                raise origin.error(f"it has {what}={its}, not {ours}; configure that first")
            raise origin.error(f"it holds a {its}, and not a {ours}")
        runs = self._runs(context, slice(None), None)

        def counted() -> Iterator[list[Array]]:
            # A shard could otherwise take its share of too few or too many rows.
            count = 0
            for part in runs():
                count += len(part[0])
                yield part
            if spec.kind is Kind.EMBEDDING:
                with about(self._target.label):
                    check_restored_rows(resolved.size, count)

        context.call(uploads.restore(resolved.write_ref, spec, counted, progress))


def _is_chain(source: object) -> TypeGuard[Sequence[str | os.PathLike[str]]]:
    if not (isinstance(source, list | tuple) and source):
        return False
    return all(isinstance(each, str | os.PathLike) for each in source)


def table_load(
    session: Session,
    destination: Destination,
    *,
    merge: bool,
    replace: bool,
    duplicates: str,
    exist_ok: bool = False,
    initializer: Initializer | None = None,
    optimizer: Optimizer | None = None,
    timeout: float | None = None,
    **file_options: Any,
) -> Load | Merge:
    """The load that makes a resource or, with `merge`, that writes into a table."""
    if not checked_flag(merge, "merge"):
        return Load(
            session,
            destination,
            replace=replace,
            duplicates=duplicates,
            exist_ok=exist_ok,
            initializer=initializer,
            optimizer=optimizer,
            timeout=timeout,
            **file_options,
        )
    is_given = {
        "a name of None": not destination.name,
        "replace or exist_ok": replace or exist_ok,
        "an initializer or an optimizer": initializer or optimizer,
        "shards or replicas": destination.shards or destination.replicas,
        "a static table": file_options.get("mutable") is False,
        "keep_schema": file_options.get("keep_schema"),
        "duplicates other than 'last'": duplicates not in ("error", "last"),
    }
    if what := next((name for name, given in is_given.items() if given), None):
        raise InvalidArgumentError(
            f"a merge writes into a mutable table as it is, so it cannot go with {what}",
            Reason.BAD_ARGUMENT,
        )
    return Merge(session, destination, timeout, **file_options)
