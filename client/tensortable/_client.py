"""The client: the way to a server's resources."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, TypeVarTuple, cast

from numpy.typing import ArrayLike, DTypeLike

from tensortable._arguments import (
    Keep,
    checked_amount,
    checked_choice,
    checked_destination,
    checked_flag,
)
from tensortable._arrays.schemas import table_spec
from tensortable._batch import Batch
from tensortable._files import map_files
from tensortable._files.options import Format
from tensortable._files.source import Source
from tensortable._handles.embedding import Embedding
from tensortable._handles.handle import Handle, target_of
from tensortable._handles.table import Table
from tensortable._handles.tensor_map import TensorMap
from tensortable._loading import Load, table_load
from tensortable._mirrors.mirror import EmbeddingMirror, TableMirror
from tensortable._mirrors.sources import open_source
from tensortable._mirrors.subjects import Subject
from tensortable._operations import catalog, copies, creation, maps
from tensortable._operations.target import Target
from tensortable._parallel_load import Opening, ParallelLoad
from tensortable._progress import ProgressOption, showing
from tensortable._releases import Following, Release
from tensortable._session import Session, Settings
from tensortable._tracing import traced_methods
from tensortable._transport.endpoint import Endpoint
from tensortable._transport.tls import Tls
from tensortable._values import QuantizationName, ResourceInfo, TransportInfo
from tensortable_core import settings as training
from tensortable_core.errors import NotFoundError
from tensortable_core.initializers import Initializer
from tensortable_core.names import DEFAULT_CONTAINER, checked_container
from tensortable_core.optimizers import Optimizer
from tensortable_core.parameters import bad_argument
from tensortable_core.shortages import translate_shortages
from tensortable_core.spec import MAP_SPEC, Kind

Handles = TypeVarTuple("Handles")


def connect(
    address: str | None = None,
    *,
    container: str | None = None,
    timeout: float | None = 30.0,
    wait_for_ready: bool = True,
    casting: Literal["same_kind", "no"] = "same_kind",
    token: str | None = None,
    tls: Tls | None = None,
    insecure: bool | None = None,
    transport: Literal["auto", "grpc", "direct"] | None = None,
) -> Client:
    """A client of the server at `address`: "host:port" or "unix:path". It connects on first use.

    For a cluster, give any node, or several separated by commas.
    `address` and `container` fall back to TENSORTABLE_ADDRESS and TENSORTABLE_CONTAINER, then to
    127.0.0.1:7433 and "default". `timeout` is each call's default limit in seconds (None for no
    limit). A server that is down is waited for that long, or with `wait_for_ready=False`, not at
    all. `casting="no"` refuses arrays that do not have the resource's dtype already. `token`
    falls back to TENSORTABLE_TOKEN. Off loopback it needs `tls`, unless `insecure` or
    TENSORTABLE_INSECURE allows it in the clear.

    `transport` falls back to TENSORTABLE_TRANSPORT, then to "auto", which sends calls on a direct
    connection where the server offers one that can be reached, and otherwise on gRPC.
    """
    if insecure is not None:
        insecure = checked_flag(insecure, "insecure")
    if container is None:
        container = os.environ.get("TENSORTABLE_CONTAINER", DEFAULT_CONTAINER)
    settings = Settings(
        endpoint=Endpoint.of(address, token, tls, insecure, transport),
        timeout=math.inf if timeout is None else checked_amount(timeout, "timeout"),
        wait_for_ready=checked_flag(wait_for_ready, "wait_for_ready"),
        strict=checked_choice(casting, "casting", ("same_kind", "no")) == "no",
    )
    return Client(Session(settings), container, is_view=False)


@traced_methods
class Client:
    """Made by `connect`. It is thread-safe, survives fork, and pickles without its secrets.

    A name of None makes a private resource, which lasts as long as its handle's pin.
    """

    def __init__(self, session: Session, container: str, *, is_view: bool) -> None:
        self._session = session
        self._container = checked_container(container)
        self._container_as_given = container
        self._is_view = is_view

    def create_table(
        self,
        name: str | None = None,
        *,
        key_dtype: DTypeLike | Mapping[str, Any] | Sequence[Any] | None = None,
        value_dtype: DTypeLike | Mapping[str, Any] | None = None,
        value_shape: int | Sequence[int] = (),
        schema: Any = None,
        key_column: str | Sequence[str] | None = None,
        event_time: str | None = None,
        mutable: bool = True,
        initializer: Initializer | None = None,
        optimizer: Optimizer | None = None,
        ttl: float | None = None,
        max_rows: int | None = None,
        evict: training.Evict = "oldest",
        admit_after: int | None = None,
        shards: int = 1,
        replicas: int | None = None,
        timeout: float | None = None,
    ) -> Table:
        """Finds or creates a table, atomically, so that every rank of a job may call it.

        For records, `value_dtype` maps each field's name to a dtype or to (dtype, shape). `ttl` is
        the seconds that a row lives after its last write, and `max_rows` evicts the rows that
        `evict` picks: the "oldest" or the "least_frequent". With `admit_after=3`, a key gets a row
        at the third step that names it. A table that exists keeps its settings: give those that it
        was created with, or those that it has now.

        An Arrow `schema` can stand for the dtypes, with `key_column` naming its key's columns.
        `event_time` names the field that says which of two rows with one key is the newer.
        """
        spec = table_spec(
            key_dtype=key_dtype,
            value_dtype=value_dtype,
            value_shape=value_shape,
            schema=schema,
            key_column=key_column,
            event_time=event_time,
            mutable=mutable,
        )
        settings = training.Settings(optimizer, ttl, max_rows, evict=evict, admit_after=admit_after)
        spec = dataclasses.replace(spec, initializer=initializer, settings=settings)
        destination = checked_destination(self._container, name, shards, replicas)
        return Table(
            self._session, creation.create(self._session.begin(timeout), destination, spec)
        )

    def create_embedding(
        self,
        name: str | None,
        matrix: ArrayLike,
        *,
        mutable: bool | None = None,
        optimizer: Optimizer | None = None,
        replace: bool = False,
        exist_ok: bool = False,
        shards: int | None = None,
        replicas: int | None = None,
        timeout: float | None = None,
    ) -> Embedding:
        """Uploads a matrix. The name appears, or switches, only when all of it is there.

        A taken name raises AlreadyExistsError, unless `replace` or it has the same static rows.
        It is static unless `mutable`. With `replace`, what is not given stays as the name had it.
        With `exist_ok`, a mutable one of the same shape and optimizer is kept with its own rows.
        """
        target = creation.create_embedding(
            self._session.begin(timeout),
            checked_destination(self._container, name, shards, replicas),
            matrix,
            mutable=mutable,
            optimizer=optimizer,
            replace=replace,
            exist_ok=exist_ok,
        )
        return Embedding(self._session, target)

    def load_table(
        self,
        name: str | None,
        source: str | os.PathLike[str] | Any,
        *,
        format: Format | None = None,
        key_column: str | int | Sequence[str | int] | None = None,
        value_columns: str | int | Sequence[str | int] | None = None,
        key_dtype: DTypeLike | Mapping[str, DTypeLike] | None = None,
        value_dtype: DTypeLike | Mapping[str, DTypeLike] | None = None,
        stack: bool | None = None,
        fill_null: Any = None,
        event_time: str | int | None = None,
        keep_schema: bool | None = None,
        duplicates: Literal["error", "first", "last"] = "error",
        blank_lines: Literal["error", "keep", "skip"] = "error",
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        mutable: bool | None = None,
        initializer: Initializer | None = None,
        optimizer: Optimizer | None = None,
        replace: bool = False,
        exist_ok: bool = False,
        merge: bool = False,
        shards: int | None = None,
        replicas: int | None = None,
        progress: ProgressOption = None,
        timeout: float | None = None,
    ) -> Table:
        """Streams up a vocabulary, word vectors or a feature table: a path, a URL or a DataFrame.

        The format is recognised unless given. The name appears, or switches, only when all the
        rows are there. A taken name raises AlreadyExistsError, unless `replace` or it has the
        same static contents. With `replace`, what is not given stays as the name had it: `mutable`,
        `shards`, `replicas` and the settings. `timeout` bounds each step.

        With `exist_ok`, a mutable table of the same types and settings is kept with its own rows.
        With `merge`, the rows are written into the mutable table that has the name, as by `update`.

        Long work draws a bar in a terminal or a notebook. `progress` turns that on or off.
        """
        load = table_load(
            self._session,
            checked_destination(self._container, name, shards, replicas),
            merge=merge,
            exist_ok=exist_ok,
            initializer=initializer,
            optimizer=optimizer,
            replace=replace,
            timeout=timeout,
            duplicates=duplicates,
            format=format,
            key_column=key_column,
            value_columns=value_columns,
            key_dtype=key_dtype,
            value_dtype=value_dtype,
            stack=stack,
            fill_null=fill_null,
            event_time=event_time,
            keep_schema=keep_schema,
            blank_lines=blank_lines,
            header=header,
            delimiter=delimiter,
            encoding=encoding,
            mutable=mutable,
        )
        with showing(progress, "Loading", name) as counted:
            return Table(self._session, load.run(source, Kind.TABLE, counted)[0])

    def open_load(
        self,
        name: str | None,
        schema: Any,
        *,
        key_column: str | int | Sequence[str | int] | None = None,
        value_columns: str | int | Sequence[str | int] | None = None,
        key_dtype: DTypeLike | Mapping[str, DTypeLike] | None = None,
        value_dtype: DTypeLike | Mapping[str, DTypeLike] | None = None,
        stack: bool | None = None,
        fill_null: Any = None,
        event_time: str | int | None = None,
        keep_schema: bool | None = None,
        duplicates: Literal["error", "first", "last"] = "error",
        mutable: bool | None = None,
        replace: bool = False,
        shards: int | None = None,
        replicas: int | None = None,
        timeout: float | None = None,
    ) -> ParallelLoad:
        """Begins a `load_table` whose parts many processes write, and this one commits.

        `schema` is a `pyarrow.Schema`, or a sample of the rows in any form that `load_table` takes.
        It settles the table's types. A taken name raises AlreadyExistsError, unless `replace`.
        """
        opening = Opening(
            self._session,
            checked_destination(self._container, name, shards, replicas),
            replace=replace,
            timeout=timeout,
            duplicates=duplicates,
            key_column=key_column,
            value_columns=value_columns,
            key_dtype=key_dtype,
            value_dtype=value_dtype,
            stack=stack,
            fill_null=fill_null,
            event_time=event_time,
            keep_schema=keep_schema,
            mutable=mutable,
        )
        return opening.open(schema)

    def load_embedding(
        self,
        name: str | None,
        source: str | os.PathLike[str] | Any,
        *,
        format: Format | None = None,
        tensor: str | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        mutable: bool | None = None,
        optimizer: Optimizer | None = None,
        replace: bool = False,
        exist_ok: bool = False,
        shards: int | None = None,
        replicas: int | None = None,
        progress: ProgressOption = None,
        timeout: float | None = None,
    ) -> Embedding:
        """Streams up a matrix from a path, a URL or a DataFrame. Names behave as in `load_table`.

        `tensor` chooses one of the arrays in an .npz or safetensors file, or a column.
        """
        load = Load(
            self._session,
            checked_destination(self._container, name, shards, replicas),
            replace=replace,
            exist_ok=exist_ok,
            timeout=timeout,
            optimizer=optimizer,
            format=format,
            tensor=tensor,
            header=header,
            delimiter=delimiter,
            encoding=encoding,
            mutable=mutable,
        )
        with showing(progress, "Loading", name) as counted:
            return Embedding(self._session, load.run(source, Kind.EMBEDDING, counted)[0])

    def load_map(
        self,
        name: str | None,
        source: str | os.PathLike[str],
        *,
        replace: bool = False,
        progress: ProgressOption = None,
        timeout: float | None = None,
    ) -> TensorMap:
        """Streams up a file from `TensorMap.save`. The name appears only when all of it is there.

        A taken name raises AlreadyExistsError, unless `replace`. `timeout` bounds each step.
        """
        destination = checked_destination(self._container, name)
        replace, seconds = checked_flag(replace, "replace"), self._session.seconds(timeout)
        if not isinstance(source, str | os.PathLike):
            raise bad_argument("source", "a path or a URL", source)
        with (
            showing(progress, "Loading", name) as counted,
            translate_shortages("load it on this machine"),
            Source.at(source) as file,
        ):
            file.count_in(counted)
            target = map_files.load(
                self._session.begin(seconds), destination, file, replace=replace
            )
        return TensorMap(self._session, target)

    def create_map(
        self, name: str | None = None, *, replicas: int | None = None, timeout: float | None = None
    ) -> TensorMap:
        """Finds or creates a TensorMap."""
        destination = checked_destination(self._container, name, replicas=replicas)
        target = creation.create(self._session.begin(timeout), destination, MAP_SPEC)
        return TensorMap(self._session, target)

    def decode_map(self, data: bytes, *, timeout: float | None = None) -> TensorMap:
        """A private map from the bytes of `TensorMap.encode`."""
        target = maps.decode(self._session.begin(timeout), self._container, data)
        return TensorMap(self._session, target)

    def open_table(self, name: str, *, timeout: float | None = None) -> Table:
        return Table(self._session, self._open(name, Kind.TABLE, timeout))

    def open_embedding(self, name: str, *, timeout: float | None = None) -> Embedding:
        return Embedding(self._session, self._open(name, Kind.EMBEDDING, timeout))

    def open_map(self, name: str, *, timeout: float | None = None) -> TensorMap:
        return TensorMap(self._session, self._open(name, Kind.MAP, timeout))

    def mirror_table(
        self,
        name: str,
        cache_dir: str | os.PathLike[str] | None = None,
        *,
        live: bool = False,
        max_staleness: float | None = None,
        progress: ProgressOption = None,
        timeout: float | None = None,
    ) -> TableMirror:
        """As `Table.mirror`. If the server is away, a live one opens its last good copy."""
        subject = Subject.named(self._session, Kind.TABLE, self._container, name, cache_dir)
        return TableMirror(open_source(subject, live, max_staleness, progress, timeout))

    def mirror_embedding(
        self,
        name: str,
        cache_dir: str | os.PathLike[str] | None = None,
        *,
        live: bool = False,
        max_staleness: float | None = None,
        progress: ProgressOption = None,
        timeout: float | None = None,
    ) -> EmbeddingMirror:
        """As `Embedding.mirror`. If the server is away, a live one opens its last good copy."""
        subject = Subject.named(self._session, Kind.EMBEDDING, self._container, name, cache_dir)
        return EmbeddingMirror(open_source(subject, live, max_staleness, progress, timeout))

    def follow(
        self,
        *names: str,
        mirror: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
        max_staleness: float | None = None,
        timeout: float | None = None,
    ) -> Release:
        """Keeps up with names that are published together. `current()` never mixes versions.

        It gives pinned handles or, with `mirror`, mirrors. While the server is away it gives the
        last ones, for up to `max_staleness` seconds if that is given.
        """
        session, container = self._session, self._container
        following = Following.of(session, container, names, mirror, cache_dir, max_staleness)
        return Release(following, timeout)

    def pin(self, *handles: *Handles, timeout: float | None = None) -> tuple[*Handles]:
        """Pinned handles for all these, resolved at one instant."""
        given = cast("tuple[Handle, ...]", handles)
        targets = [target_of(handle, self._session, "each argument") for handle in given]
        pinned = catalog.pin(self._session.begin(timeout), targets)
        return self._alike(given, pinned)

    def copy(
        self,
        *handles: *Handles,
        container: str | None = None,
        mutable: bool = False,
        initializer: Initializer | Keep | None = Keep.KEEP,
        quantize: QuantizationName | None = None,
        shards: int | None = None,
        replicas: int | None = None,
        timeout: float | None = None,
    ) -> tuple[*Handles]:
        """Private copies of all these tables and embeddings, as of one step, ready to `publish`.

        They go into this client's container unless `container` is given. The other arguments are
        those of a handle's `copy`, and `timeout` covers all the copies.
        """
        given = cast("tuple[Handle, ...]", handles)
        made = copies.copy(
            self._session.begin(timeout),
            [target_of(handle, self._session, "each argument") for handle in given],
            container=self._container if container is None else container,
            mutable=mutable,
            initializer=initializer,
            quantize=quantize,
            shards=shards,
            replicas=replicas,
            to_be_published=not mutable,
        )
        return self._alike(given, made)

    def publish(
        self,
        names: Mapping[str, Handle],
        *,
        expect: Mapping[str, str | None] | None = None,
        replace: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Points all these names at these resources, in one atomic step that copies nothing.

        It raises FailedPreconditionError unless each name in `expect` still has that uid, or
        for None, is absent. Taking a mutable resource's last name for a static resource, or for one
        of another kind, raises AlreadyExistsError unless `replace`.
        """
        replace = checked_flag(replace, "replace")
        expect = {} if expect is None else expect
        for what, given in (("names", names), ("expect", expect)):
            if not isinstance(given, Mapping):
                raise bad_argument(what, "a mapping by name", given)
        sources = {
            name: target_of(handle, self._session, "what is published")
            for name, handle in names.items()
        }
        catalog.publish(
            self._session.begin(timeout), self._container, sources, expect, replace=replace
        )

    def batch(self) -> Batch:
        """Builds many calls into one round trip: `batch().find(...).lookup(...).run()`."""
        return Batch(self._session)

    def container(self, name: str) -> Client:
        """A view of another container, over the same connection. Closing it does nothing."""
        return Client(self._session, name, is_view=True)

    def list_resources(
        self, *, unnamed: bool = False, timeout: float | None = None
    ) -> list[ResourceInfo]:
        """The `info()` of each name in this container, sorted by name. It prints as a table.

        With `unnamed`, the resources that only pins keep come after those.
        """
        unnamed = checked_flag(unnamed, "unnamed")
        return catalog.list_resources(
            self._session.begin(timeout), self._container, unnamed=unnamed
        )

    def list_all(self, *, timeout: float | None = None) -> list[ResourceInfo]:
        """The resources, named or not, of every container that the token may read.

        Each container is listed at its own instant, and `timeout` bounds each.
        """
        return catalog.list_all(self._session.begin(timeout))

    def list_containers(self, *, timeout: float | None = None) -> list[str]:
        """The containers that have a name in them, sorted."""
        return catalog.list_containers(self._session.begin(timeout))

    def transports(self, *, timeout: float | None = None) -> list[TransportInfo]:
        """Connects to the server, or to each node that is up, and says how, and why so."""
        context = self._session.begin(timeout)
        return context.connection.transports(context.deadline)

    def reset(self, *, timeout: float | None = None) -> None:
        """Deletes every name in this container. Pinned resources live on.

        It is refused if the container was given as "", which is what an unset variable gives.
        """
        catalog.reset(self._session.begin(timeout), self._container_as_given)

    def close(self) -> None:
        """Ends this client's pins, and disconnects."""
        if not self._is_view:
            self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self._session.settings.address}, container {self._container!r}>"

    @property
    def _subject(self) -> tuple[str, str | None]:
        return self._container, None

    def _alike(self, handles: Sequence[Handle], targets: list[Target]) -> tuple[Any, ...]:
        """For each of the handles, one of its class with the new target."""
        pairs = zip(handles, targets, strict=True)
        return tuple(type(old)(self._session, new) for old, new in pairs)

    def _open(self, name: str, kind: Kind, timeout: float | None) -> Target:
        try:
            return catalog.open_resource(self._session.begin(timeout), self._container, name, kind)
        except NotFoundError as error:
            # The mistake is in the caller's line, which the transport's frames would bury.
            raise error.with_traceback(None) from None
