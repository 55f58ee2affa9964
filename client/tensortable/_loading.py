"""The client's calls that read files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import DTypeLike

from tensortable._arguments import SpreadRequest, checked_choice, checked_flag, checked_sharding
from tensortable._files import readers
from tensortable._files.options import Format, Options, checked_options
from tensortable._files.origin import Origin
from tensortable._files.recognition import recognise
from tensortable._files.rows import Rows
from tensortable._files.source import Source
from tensortable._handles.embedding import Embedding
from tensortable._handles.table import Table
from tensortable._loads import Load
from tensortable._operations.target import Target
from tensortable._session import Session
from tensortable._values import ResourceInfo
from tensortable_core.kernels.rows import Duplicates
from tensortable_core.names import checked_name
from tensortable_core.optimizers import Optimizer
from tensortable_core.settings import Settings
from tensortable_core.shortages import translate_shortages
from tensortable_core.spec import Kind

Location: TypeAlias = str | os.PathLike[str]


class Loading:
    """The methods of a client that load files."""

    _session: Session
    _container: str

    def load_table(
        self,
        name: str | None,
        source: Location | Any,
        *,
        format: Format | None = None,
        key_column: str | int | None = None,
        value_columns: str | int | Sequence[str | int] | None = None,
        key_dtype: DTypeLike | None = None,
        value_dtype: DTypeLike | Mapping[str, DTypeLike] | None = None,
        stack: bool | None = None,
        fill_null: Any = None,
        duplicates: Literal["error", "first", "last"] = "error",
        blank_lines: Literal["error", "keep", "skip"] = "error",
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        mutable: bool | None = None,
        replace: bool = False,
        shards: int | None = None,
        replicas: int | None = None,
        timeout: float | None = None,
    ) -> Table:
        """Streams up a vocabulary, word vectors or a feature table: a path, a URL or a DataFrame.

        The format is recognised unless given. The name appears, or switches, only when all the
        rows are there. A taken name raises AlreadyExistsError, unless `replace` or it has the
        same static contents. With `replace`, what is not given stays as the name had it: `mutable`,
        `shards`, `replicas` and the settings. `timeout` bounds each step.
        """
        options = checked_options(
            format=format,
            key_column=key_column,
            value_columns=value_columns,
            key_dtype=key_dtype,
            value_dtype=value_dtype,
            stack=stack,
            fill_null=fill_null,
            blank_lines=blank_lines,
            header=header,
            delimiter=delimiter,
            encoding=encoding,
            mutable=mutable,
        )
        checked_choice(duplicates, "duplicates", ("error", "first", "last"))
        self._check_destination(name, replace, timeout)
        sharding = checked_sharding(shards, replicas)
        with _opened(source, options, Kind.TABLE) as (origin, rows):
            target, _ = self._load(
                name, origin, rows, duplicates, replace, timeout, sharding, mutable
            )
        return Table(self._session, target)

    def load_embedding(
        self,
        name: str | None,
        source: Location | Any,
        *,
        format: Format | None = None,
        tensor: str | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        mutable: bool | None = None,
        optimizer: Optimizer | None = None,
        replace: bool = False,
        shards: int | None = None,
        replicas: int | None = None,
        timeout: float | None = None,
    ) -> Embedding:
        """Streams up a matrix from a path, a URL or a DataFrame. Names behave as in `load_table`.

        `tensor` chooses one of the arrays in an .npz or safetensors file, or a column.
        """
        options = checked_options(
            format=format,
            tensor=tensor,
            header=header,
            delimiter=delimiter,
            encoding=encoding,
            mutable=mutable,
        )
        self._check_destination(name, replace, timeout)
        sharding = checked_sharding(shards, replicas)
        optimizer = Settings(optimizer).optimizer
        with _opened(source, options, Kind.EMBEDDING) as (origin, rows):
            target, _ = self._load(
                name, origin, rows, "error", replace, timeout, sharding, mutable, optimizer
            )
        return Embedding(self._session, target)

    def _check_destination(self, name: str | None, replace: bool, timeout: float | None) -> None:
        """Before a download, or a pass over a large file."""
        if name is not None:
            checked_name(name)
        checked_flag(replace, "replace")
        self._session.seconds(timeout)

    def _load(
        self,
        name: str | None,
        origin: Origin,
        rows: Rows,
        duplicates: str,
        replace: bool,
        timeout: float | None,
        sharding: SpreadRequest,
        mutable: bool | None,
        optimizer: Optimizer | None = None,
    ) -> tuple[Target, ResourceInfo]:
        load = Load(
            origin,
            rows,
            Duplicates[duplicates.upper()],
            bool(replace),
            sharding,
            mutable,
            optimizer,
        )
        return load.run(self._session.begin(timeout), self._container, name)


@contextlib.contextmanager
def _opened(source: object, options: Options, kind: Kind) -> Iterator[tuple[Origin, Rows]]:
    """Opens a file or a DataFrame for the length of a load."""
    with translate_shortages("load it on this machine"):
        if isinstance(source, str | os.PathLike):
            with Source.at(source) as file:
                yield file, readers.read_file(file, recognise(file, options), options, kind)
        else:
            origin = Origin(f"the {type(source).__name__}")
            yield origin, readers.read_object(origin, source, options, kind)
