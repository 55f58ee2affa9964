"""Calls that stream rows up, and take effect only when all are there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeAlias, TypeVar

import numpy as np

from tensortable._plans.call import Call, OnlyResponse, Plan, perform
from tensortable._plans.target import Reach
from tensortable_core.arrays import Array, row_spans, run_bytes
from tensortable_core.kernels.rows import Duplicates
from tensortable_core.limits import MIB, PART_BYTES
from tensortable_core.proto.embeddings_pb2 import CreateEmbeddingRequest
from tensortable_core.proto.resource_pb2 import Description, Destination
from tensortable_core.proto.tables_pb2 import CreateTableRequest, FillRequest
from tensortable_core.settings import NO_SETTINGS, Progress, Settings
from tensortable_core.spec import Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import enum_number, spec_to_message
from tensortable_core.wire.training import progress_to_message, settings_to_message

T = TypeVar("T")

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


def _upload(call: Call[T]) -> Plan[T]:
    _keep_pages_warm()
    return perform(call)


def fill(reach: Reach, parts: Parts) -> Plan[object]:
    """Assigns a mutable table's contents, or initialises a static one."""

    def requests() -> Iterator[Packet[FillRequest]]:
        for keys, *values in parts():
            head = FillRequest(table=reach.write_ref, fields=reach.spec.field_names)
            yield Packet(head, keys=keys, values=values)
        yield Packet(FillRequest(commit=True))

    method = methods.ASSIGN if reach.spec.mutable else methods.INITIALIZE
    return _upload(Call(method, requests, OnlyResponse, stepwise=True, is_bound=True))


def table(
    destination: Destination,
    spec: Spec,
    parts: Parts,
    *,
    duplicates: Duplicates,
    replace: bool,
    progress: Progress | None = None,
) -> Plan[Packet[Description]]:
    def requests() -> Iterator[Packet[CreateTableRequest]]:
        head = CreateTableRequest(
            destination=destination,
            spec=spec_to_message(spec),
            replace=replace,
            duplicates=enum_number(duplicates),
            progress=progress_to_message(progress) if progress else None,
        )
        yield Packet(head)
        width = len(spec.fields)
        for keys, *arrays in parts():
            part = CreateTableRequest(fields=spec.field_names)
            yield Packet(part, keys=keys, values=arrays[:width], state=arrays[width:])
        yield Packet(CreateTableRequest(commit=True))

    return _upload(Call(methods.CREATE_TABLE, requests, OnlyResponse, stepwise=True))


def matrix(
    destination: Destination,
    parts: Parts,
    *,
    mutable: bool,
    replace: bool,
    settings: Settings = NO_SETTINGS,
    progress: Progress | None = None,
) -> Plan[Packet[Description]]:
    def requests() -> Iterator[Packet[CreateEmbeddingRequest]]:
        for rows, *state in parts():
            head = CreateEmbeddingRequest(
                destination=destination,
                mutable=mutable,
                replace=replace,
                settings=settings_to_message(settings),
                progress=progress_to_message(progress) if progress else None,
            )
            yield Packet(head, rows=rows, state=state)
        yield Packet(CreateEmbeddingRequest(commit=True))

    return _upload(Call(methods.CREATE_EMBEDDING, requests, OnlyResponse, stepwise=True))
