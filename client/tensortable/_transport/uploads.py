"""Calls that stream rows up, and take effect only when all are there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from tensortable._transport.calls import Call, only_response
from tensortable_core.arrays import Array, row_spans, run_bytes
from tensortable_core.kernels.rows import Duplicates
from tensortable_core.limits import MIB, PART_BYTES
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_core.proto.resource_pb2 import Description, Destination, Ref
from tensortable_core.proto.rows_pb2 import RestoreRequest
from tensortable_core.proto.tables_pb2 import CreateTableRequest, FillRequest
from tensortable_core.settings import Progress
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.settings import progress_to_message, settings_to_message
from tensortable_core.wire.specs import enum_number, spec_to_message

# Gives one or more runs of rows, each a table's keys and then the fields. A retry calls it again.
# In an upload with `progress`, the state that its settings need comes after the fields.
Parts: TypeAlias = Callable[[], Iterator[list[Array]]]


def parts_of(arrays: list[Array]) -> Parts:
    nbytes = run_bytes(3 * PART_BYTES, len(arrays))
    return lambda: ([array[span] for array in arrays] for span in row_spans(arrays, nbytes))


@cache
def _keep_pages_warm() -> None:
    """Halves an upload's CPU time with glibc, which keeps twice the largest block it has freed.

    Otherwise it returns each part's copies to the system, and faults them in again for the next.
    """
    np.empty(16 * MIB, np.uint8)


def fill(table: Ref, spec: Spec, parts: Parts, part_id: int | None = None) -> Call[Any]:
    """Assigns a mutable table's contents, initialises a static one, or writes a part of a load."""

    def requests() -> Iterator[Packet[FillRequest]]:
        for keys, *values in parts():
            head = FillRequest(table=table, fields=spec.field_names, part=part_id)
            yield Packet(head, keys=keys, values=values)
        yield Packet(FillRequest(commit=True))

    method = methods.ASSIGN if spec.mutable else methods.INITIALIZE
    if part_id is not None:
        method = methods.WRITE_PART
    _keep_pages_warm()
    return Call(method, requests, only_response, stepwise=True, is_bound=True)


def restore(resource: Ref, spec: Spec, parts: Parts, progress: Progress) -> Call[Any]:
    """Replaces a mutable resource's rows, state and progress."""

    def requests() -> Iterator[Packet[RestoreRequest]]:
        yield Packet(RestoreRequest(resource=resource, progress=progress_to_message(progress)))
        width = len(spec.stored_fields)
        for arrays in parts():
            rows = {"keys": arrays[:1], "values": arrays[1:width]}
            rows = rows if spec.kind is Kind.TABLE else {"rows": arrays[:1]}
            yield Packet(RestoreRequest(fields=spec.field_names), **rows, state=arrays[width:])
        yield Packet(RestoreRequest(commit=True))

    _keep_pages_warm()
    return Call(methods.RESTORE, requests, only_response, stepwise=True, is_bound=True)


def create(
    destination: Destination,
    spec: Spec,
    parts: Parts,
    *,
    replace: bool = False,
    duplicates: Duplicates = Duplicates.ERROR,
    progress: Progress | None = None,
) -> Call[Packet[Description]]:
    """Makes a table or an embedding of these rows. Each attempt reads `destination` afresh."""
    resumed = progress_to_message(progress) if progress else None

    def table_requests() -> Iterator[Packet[CreateTableRequest]]:
        head = CreateTableRequest(
            destination=destination,
            spec=spec_to_message(spec),
            replace=replace,
            duplicates=enum_number(duplicates),
            progress=resumed,
        )
        yield Packet(head)
        width = len(spec.fields)
        for keys, *arrays in parts():
            part = CreateTableRequest(fields=spec.field_names)
            yield Packet(part, keys=keys, values=arrays[:width], state=arrays[width:])
        yield Packet(CreateTableRequest(commit=True))

    def matrix_requests() -> Iterator[Packet[CreateEmbeddingRequest]]:
        for rows, *state in parts():
            head = CreateEmbeddingRequest(
                destination=destination,
                mutable=spec.mutable,
                replace=replace,
                settings=settings_to_message(spec.settings),
                progress=resumed,
                spec=spec_to_message(spec) if spec.quantization or spec.origin else None,
            )
            yield Packet(head, rows=rows, state=state)
        yield Packet(CreateEmbeddingRequest(commit=True))

    _keep_pages_warm()
    if spec.kind is Kind.TABLE:
        return Call(methods.CREATE_TABLE, table_requests, only_response, stepwise=True)
    return Call(methods.CREATE_EMBEDDING, matrix_requests, only_response, stepwise=True)
