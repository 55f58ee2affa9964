"""A table's load whose parts many processes write side by side."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from tensortable._arrays.sources import PANDAS_INDEX
from tensortable._errors import about
from tensortable._files.options import Options
from tensortable._handles.table import Table
from tensortable._loading import Creating, Reading
from tensortable._operations import loads
from tensortable._session import Context, Session
from tensortable._tracing import traced_methods
from tensortable._transport.pins import OwnedPin
from tensortable._values import LoadPart
from tensortable_core.arrays import Array
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.rows import Duplicates
from tensortable_core.names import label
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.resource_pb2 import Destination, Ref
from tensortable_core.settings import Progress
from tensortable_core.shared_errors import load_ended
from tensortable_core.spec import Kind, Spec

_TYPES_ADVICE = (
    "A load's types are chosen when it is opened: keep_schema=True allows nulls and lists of any "
    "length, and value_dtype= sets a column's type"
)


@dataclass(frozen=True)
class _Plan:
    """What was decided when a load was opened."""

    ref: Ref
    destination: Destination
    spec: Spec
    progress: Progress | None
    options: Options
    replace: bool
    duplicates: Duplicates

    @property
    def label(self) -> str:
        destination = self.destination
        return f"the load of {label(Kind.TABLE, destination.container, destination.name or None)}"


@traced_methods
class ParallelLoad:
    """Made by `Client.open_load`. It pickles without its secrets, and a copy can only write.

    The load lasts while the original does. Leaving a `with` block aborts it, unless committed.
    """

    def __init__(self, session: Session, plan: _Plan, owned: OwnedPin | None) -> None:
        self._session, self._plan, self._owned = session, plan, owned
        self._has_ended = False

    def __reduce__(self) -> tuple[Any, ...]:
        return ParallelLoad, (self._session, self._plan, None)

    def write(self, source: Any, *, timeout: float | None = None) -> LoadPart:
        """Uploads a path, a URL, a DataFrame or an Arrow table as one part, straight to the shards.

        Its rows count only if the result is given to `commit`, so a task may be run any number of
        times. `timeout` bounds each step.
        """
        with about(self._plan.label):
            return _Writing(self._session, self._plan, timeout).run(source, Kind.TABLE)

    def commit(self, parts: Iterable[LoadPart], *, timeout: float | None = None) -> Table:
        """Makes the table of these parts, in this order, and drops all others.

        The name appears, or switches, at once. The load ends, even if the server refuses its rows.
        """
        plan, listed = self._plan, _checked_parts(parts)
        context = self._session.begin(timeout)
        with about(plan.label):
            if self._has_ended:
                raise load_ended()
            if (owned := self._own_pin(context)) is None:
                raise InvalidArgumentError(
                    "this is a copy, which can only write parts; commit where the load was opened",
                    Reason.BAD_ARGUMENT,
                )
            try:
                _check_fits(plan, listed)
                target = loads.commit_load(
                    context,
                    owned,
                    listed,
                    plan.destination,
                    replace=plan.replace,
                    duplicates=plan.duplicates,
                    progress=plan.progress,
                )
            finally:
                self.abort()
        return Table(self._session, target)

    def abort(self) -> None:
        """Drops the parts. It does nothing on a copy, or once the load has ended."""
        context = self._session.begin(None)
        if owned := self._own_pin(context):
            self._owned, self._has_ended = None, True
            context.connection.pins.end(owned)

    @property
    def _subject(self) -> tuple[str, str | None]:
        return self._plan.destination.container, self._plan.destination.name or None

    def _own_pin(self, context: Context) -> OwnedPin | None:
        # A forked child has the parent's pin object, but another connection.
        owned = self._owned
        return owned if owned and owned.owner is context.connection.pins else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.abort()

    def __repr__(self) -> str:
        return f"<ParallelLoad: {self._plan.label}>"


class Opening(Creating[ParallelLoad]):
    """Opens a load with the specification that `load_table` would give its source."""

    def open(self, schema: Any) -> ParallelLoad:
        sample = schema.empty_table() if hasattr(type(schema), "empty_table") else schema
        names = getattr(sample, "column_names", getattr(sample, "columns", ()))
        self._names = [name for name in names if isinstance(name, str)]
        return self.run(sample, Kind.TABLE)

    def _upload_once(self, context: Context) -> ParallelLoad:
        (spec, progress), options = self._settled(context, None), self.options
        if options.stack and options.value_columns is None and spec.key_names:
            # A vector has no names, so a part with its columns in another order would be misread.
            others = {*map(str.casefold, spec.key_names), PANDAS_INDEX}
            stacked = tuple(name for name in self._names if name.casefold() not in others)
            options = replace(options, value_columns=stacked or None)
        ref, owned = loads.open_load(context, self._destination, spec, replace=self._replace)
        plan = _Plan(
            ref, self._destination, spec, progress, options, self._replace, self._duplicates
        )
        return ParallelLoad(self._session, plan, owned)


class _Writing(Reading[LoadPart]):
    """Reads a source as `load_table` does, and uploads it as a part."""

    def __init__(self, session: Session, plan: _Plan, timeout: float | None) -> None:
        super().__init__(session, replace(plan.options, into=plan.spec), timeout)
        self._plan = plan

    def _upload_once(self, context: Context) -> LoadPart:
        spec, found = self._plan.spec, self.rows.spec
        self._check_suits(spec, "the load is of")
        with about(self.origin.label):
            spec.check_field_names(found.field_names, "columns", complete=True)
        runs = self._runs(context, slice(len(found.stored_fields)), None, may_be_empty=True)
        return loads.write_part(context, self._plan.ref, found, runs)

    def _parts(self, max_rows: int | None, may_be_empty: bool) -> Iterator[list[Array]]:
        try:
            yield from super()._parts(max_rows, may_be_empty)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{error}. {_TYPES_ADVICE}", error.reason) from None


def _checked_parts(given: object) -> list[LoadPart]:
    parts: list[Any] = list(given) if isinstance(given, Iterable) else [None]
    if not all(isinstance(part, LoadPart) for part in parts):
        raise bad_argument("parts", "a flat list of what `write` returned", given)
    return list(dict.fromkeys(parts))


def _check_fits(plan: _Plan, parts: list[LoadPart]) -> None:
    most = (plan.progress or plan.spec).settings.max_rows
    if most is not None and sum(part.rows for part in parts) > most:
        raise InvalidArgumentError(
            f"it has more rows than the max_rows of the table that it replaces, {most:,}; raise "
            "that with configure, or delete the table first",
            Reason.BAD_VALUE,
        )
