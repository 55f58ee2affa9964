"""The handle of a table."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensortable._arguments import Keep, checked_flag, checked_integer
from tensortable._arrays.outputs import in_batches
from tensortable._arrays.schemas import record_fields
from tensortable._files.text_file import TextColumn, TextFile
from tensortable._handles.rows import RowHandle
from tensortable._mirrors.mirror import TableMirror
from tensortable._mirrors.sources import open_source
from tensortable._mirrors.subjects import Subject
from tensortable._operations import scans, writes
from tensortable._progress import ProgressOption
from tensortable._reading import TableReads
from tensortable._tracing import traced_methods
from tensortable._transport.scans import head_and_parts
from tensortable._values import Keys, Values
from tensortable_core.arrays import Array
from tensortable_core.initializers import Initializer
from tensortable_core.optimizers import Optimizer
from tensortable_core.settings import Evict
from tensortable_core.spec import Spec


@traced_methods
class Table(RowHandle, TableReads):
    """A hash table from scalar keys to values of one shape, or to records.

    Keys come in any shape, and a result has the shape `keys.shape + value_shape`.
    """

    # Named here so that it is traced as one call.
    head = TableReads.head

    def initialize(
        self, keys: Keys, values: Values | Keep = Keep.KEEP, *, timeout: float | None = None
    ) -> None:
        """Fills a static table, once, all or nothing. The same contents again succeed."""
        self._attempt(timeout, writes.initialize, keys, values)

    def initialize_from_file(
        self,
        path: str | os.PathLike[str],
        *,
        key_column: TextColumn = "whole_line",
        value_column: TextColumn = "line_number",
        delimiter: str = "\t",
        vocab_size: int | None = None,
        offset: int = 0,
        timeout: float | None = None,
    ) -> None:
        """`initialize` from a text file on this machine, as TensorFlow's TextFileInitializer does.

        A column is a number from 0, "whole_line" or "line_number". `vocab_size` is how many lines
        to read, and `offset` is added to line numbers.
        """
        file = TextFile(path, key_column, value_column, delimiter, vocab_size, offset)
        self._attempt(timeout, writes.initialize_from, file.read)

    def insert(
        self,
        keys: Keys,
        values: Values | Keep = Keep.KEEP,
        *,
        overwrite: bool = True,
        timeout: float | None = None,
    ) -> NDArray[np.bool_] | Any:
        """Stores the values, atomically up to 64 MiB. The last of a repeated key wins.

        With no `values`, `keys` is a table that has the key's columns and the fields. A field that
        is left out becomes null. With an event time, a row older than the stored one is ignored.

        With `overwrite=False`, only a key that has no row is stored, at its first occurrence. The
        result is then whether each key was stored, and is otherwise None.
        """
        if not checked_flag(overwrite, "overwrite"):
            return self._attempt(timeout, writes.insert_absent, keys, values)
        return self._attempt(timeout, writes.insert, keys, values)

    def update(
        self, keys: Keys, values: Values | Keep = Keep.KEEP, *, timeout: float | None = None
    ) -> None:
        """As `insert`, but the fields that are left out keep their values.

        A new key gets nulls in those, or raises NotFoundError if one of them cannot be null.
        """
        self._attempt(timeout, writes.insert, keys, values, keeps_others=True)

    def add_fields(self, fields: Mapping[str, Any] | Any, *, timeout: float | None = None) -> None:
        """Adds fields to a record, which are null in every row, while reads and writes go on.

        `fields` maps names to types, or is an Arrow schema. One that is there is passed over.
        """
        self._attempt(timeout, writes.add_fields, record_fields(fields, "fields", is_nullable=True))

    def remove(self, keys: Keys, *, timeout: float | None = None) -> None:
        """Removes the keys, atomically up to 64 MiB. A missing key is fine."""
        self._attempt(timeout, writes.remove, keys)

    def assign(
        self, keys: Keys, values: Values | Keep = Keep.KEEP, *, timeout: float | None = None
    ) -> None:
        """Replaces all the contents, all or nothing at any size."""
        self._attempt(timeout, writes.assign, keys, values)

    def add(self, keys: Keys, deltas: ArrayLike, *, timeout: float | None = None) -> None:
        """Adds to the rows, atomically up to 64 MiB. A missing key starts from its initial row.

        A result that overflows or is not finite raises InvalidArgumentError.
        """
        self._attempt(timeout, writes.add, keys, deltas)

    def apply_gradients(
        self,
        keys: Keys,
        gradients: ArrayLike,
        *,
        lr: float | None = None,
        timeout: float | None = None,
    ) -> None:
        """One atomic step of the optimizer, which moves only these rows. Repeats are summed first.

        `lr` replaces the optimizer's for this step. A result that is not finite is refused.
        """
        self._attempt(timeout, writes.apply_gradients, keys, gradients, lr)

    def configure(
        self,
        *,
        initializer: Initializer | Keep | None = Keep.KEEP,
        optimizer: Optimizer | Keep | None = Keep.KEEP,
        ttl: float | Keep | None = Keep.KEEP,
        max_rows: int | Keep | None = Keep.KEEP,
        evict: Evict | Keep | None = Keep.KEEP,
        admit_after: int | Keep | None = Keep.KEEP,
        replicas: int | Keep = Keep.KEEP,
        timeout: float | None = None,
    ) -> None:
        """Changes the settings given, and keeps the rows. None clears a setting.

        An optimizer of the same kind keeps the state and the step count; another starts afresh.
        A cluster adds or drops `replicas` in the background, of a static table too.
        """
        self._attempt(
            timeout,
            writes.configure,
            initializer,
            replicas,
            optimizer=optimizer,
            ttl=ttl,
            max_rows=max_rows,
            evict="oldest" if evict is None else evict,
            admit_after=admit_after,
        )

    def export(self, *, timeout: float | None = None) -> tuple[NDArray[Any], NDArray[Any]]:
        """All the keys and their values, in no set order."""
        keys, values = self._attempt(timeout, scans.export)
        return keys, values

    def export_arrow(self, *, timeout: float | None = None) -> Any:
        """A `pyarrow.Table` of the key's columns and the fields, in no set order."""
        return self._attempt(timeout, scans.export, as_arrow=True)[0]

    def scan(
        self, batch_rows: int = 65536, *, timeout: float | None = None
    ) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """`export` in batches, while writes go on. A key present throughout appears just once."""
        batch_rows = checked_integer(batch_rows, "batch_rows", least=1)
        spec, responses = self._attempt(timeout, scans.open_scan)

        # It takes the handle only to keep it, and so its client, alive.
        def batches(_: Table) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
            head, parts = head_and_parts(responses)
            yield from in_batches(spec, parts, head.size, batch_rows)

        return batches(self)

    def _open_parts(self, timeout: float | None) -> tuple[Spec, Iterator[list[Array]]]:
        spec, responses = self._attempt(timeout, scans.open_scan)
        return spec, head_and_parts(responses)[1]

    def mirror(
        self,
        cache_dir: str | os.PathLike[str] | None = None,
        *,
        live: bool = False,
        max_staleness: float | None = None,
        progress: ProgressOption = None,
        timeout: float | None = None,
    ) -> TableMirror:
        """A local, memory-mapped copy, downloaded once for the whole host.

        With `live`, which a mutable table needs, it follows every write and publish. While the
        server is away it keeps answering, for up to `max_staleness` seconds if that is given.
        `cache_dir` falls back to TENSORTABLE_CACHE_DIR, then to ~/.cache/tensortable.
        """
        subject = Subject.of(self._session, self._target, cache_dir)
        return TableMirror(open_source(subject, live, max_staleness, progress, timeout))
