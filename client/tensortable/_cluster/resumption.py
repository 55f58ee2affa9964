"""Has a shard's scan go on at another replica, without the rows that it has already given.

Replicas hold a table's rows in different orders, so only their keys can say which those are.
"""

from __future__ import annotations

import contextlib
import math
import tempfile
from collections.abc import Iterator
from itertools import chain
from typing import IO, TypeAlias

import numpy as np

from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.resolver import ShardMap
from tensortable._errors import NO_ANSWER
from tensortable._transport.calls import Call, streamed
from tensortable._transport.deadlines import Deadline, obey_cancellation
from tensortable._transport.scans import check_checksum, scanned_arrays
from tensortable_core.arrays import Indices
from tensortable_core.errors import NotFoundError, Reason, UnavailableError
from tensortable_core.kernels.builders import ColumnsBuilder, Workspace
from tensortable_core.kernels.index import Index
from tensortable_core.kernels.keys import KeyBatch
from tensortable_core.kernels.words import take_rows
from tensortable_core.limits import MIB
from tensortable_core.proto.rows_pb2 import ScanRequest, ScanResponse
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet, decode, encode
from tensortable_core.wire.reads import scan_checksum

Responses: TypeAlias = Iterator[Packet[ScanResponse]]

# The keys beyond this many bytes are kept in a temporary file.
_BYTES_IN_MEMORY = 16 * MIB
# How many streams in a row may fail without a new row.
_MOST_FAILURES = 5


def resuming(
    attempt: Attempt, head: ScanRequest, deadline: Deadline, shard: int, responses: Responses
) -> Responses:
    """The responses of one shard, and after a node's failure, another replica's."""
    cluster, (found,), failures = attempt.cluster, attempt.found, 0
    with contextlib.closing(_Given(found, cluster)) as given:
        while True:
            try:
                for response in responses:
                    yield response
                    given.add(response)
                    failures = 0
                return
            except NO_ANSWER as error:
                obey_cancellation(deadline)
                if deadline.has_passed or (failures := failures + 1) == _MOST_FAILURES:
                    raise
                try:
                    again = _reopened(cluster, found, shard, head, deadline, given.position)
                    responses = given.rest_of(again)
                except _CannotResumeError as cause:
                    message = f"{error}; the scan cannot go on at another replica, as {cause}"
                    raise UnavailableError(message, error.reason) from None


class _CannotResumeError(Exception):
    """Its text says why."""


def _reopened(
    cluster: Cluster, old: ShardMap, shard: int, head: ScanRequest, deadline: Deadline, since: float
) -> Responses:
    """A new scan of the contents that the shard had at `since`, whatever became of its name."""

    def job(attempt: Attempt) -> Responses:
        (found,) = attempt.found
        if (found.generation, found.spec.fields) != (old.generation, old.spec.fields):
            raise _CannotResumeError("the resource has new shards or fields")
        found.label = old.label
        call: Call[Responses] = streamed(methods.SCAN, head, None)
        node_call = cluster.shard_call(found, shard, attempt.choose(found, shard), call, None)
        responses = attempt.watched(node_call, *attempt.run([node_call]))
        if (first := next(responses)).head.unreplaced_since > since:
            raise _CannotResumeError("the resource's rows have been replaced")
        return chain([first], responses)

    cluster.resolver.forget([old.by_uid])
    try:
        return cluster.read([old.by_uid], deadline, job)
    except NotFoundError as error:
        if error.reason != Reason.RESOURCE_NOT_FOUND:
            raise
        raise _CannotResumeError("the resource has been freed") from None


class _Given:
    """The rows that have been given: a table's by their keys, and an embedding's by their count."""

    def __init__(self, found: ShardMap, cluster: Cluster) -> None:
        self._spec, self._meter = found.spec, cluster.fan_out.meter
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._lengths: list[int] = []
        self._count = 0
        # The shard's position in its feed when the first of them was read.
        self.position = math.inf
        self._failure: OSError | None = None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()

    def add(self, response: Packet[ScanResponse]) -> None:
        self.position = min(self.position, response.head.position)
        self._count += len(scanned_arrays(response)[0])
        if self._spec.kind is Kind.TABLE and not self._failure:
            message = b"".join(encode(Packet(ScanResponse(), keys=response.required("keys"))))
            try:
                self._lengths.append(self._file.write(message))
                self._file.flush()
            except OSError as error:
                # The scan needs the keys only if its node fails too.
                self._failure = error.with_traceback(None)
                self.close()

    def rest_of(self, responses: Responses) -> Responses:
        """The rows of a new scan that have not been given so far."""
        if self._failure:
            raise _CannotResumeError(f"its keys did not fit a temporary file: {self._failure}")
        if self._spec.kind is Kind.TABLE:
            return self._with_other_keys(responses)
        return _after(self._count, responses)

    def _with_other_keys(self, responses: Responses) -> Responses:
        if self._meter:
            self._meter(sum(self._lengths) + Index.bytes_for(self._count))
        builder = ColumnsBuilder(self._spec.stored_fields[:1], Workspace())
        index, seed, start = Index.with_room_for(self._count), np.uint64(0), 0
        self._file.seek(0)
        for length in self._lengths:
            keys = decode(ScanResponse, self._file.read(length)).required("keys")
            builder.append([keys])
            index.add(KeyBatch(keys, seed).tags, np.arange(start, start := start + len(keys)))
        (column,) = builder.finish()
        for response in responses:
            rows = KeyBatch(response.required("keys"), seed).rows_in(index, column)
            yield from _only(np.flatnonzero(rows < 0), response)


def _after(count: int, responses: Responses) -> Responses:
    for response in responses:
        rows = len(response.required("values"))
        yield from _only(np.arange(count, rows), response)
        count = max(count - rows, 0)


def _only(rows: Indices, response: Packet[ScanResponse]) -> Responses:
    """The response with only these rows, if there are any."""
    if not len(rows):
        return
    if len(rows) < len(scanned_arrays(response)[0]):
        if has_checksum := response.head.checksum:
            check_checksum(response)
        for arrays in response.arrays.values():
            arrays[:] = [take_rows(array, rows) for array in arrays]
        if has_checksum:
            arrays = response.repeated("keys") + response.repeated("values")
            response.head.checksum = scan_checksum(arrays)
    yield response
