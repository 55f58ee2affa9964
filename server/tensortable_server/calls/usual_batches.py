"""The short cut for a small batch of usual finds and lookups."""

from typing import Any

import numpy as np

from tensortable_core.arrays import Array, Numbers, check_shape
from tensortable_core.kernels.matrix import MatrixContents
from tensortable_core.kernels.rows import KEY_COST
from tensortable_core.kernels.table import TableContents, locate_in_each
from tensortable_core.kernels.usual import (
    is_usual_find,
    is_usual_lookup,
    usual_lookup,
    usual_values,
)
from tensortable_core.limits import ATOMIC_BYTES
from tensortable_core.proto.batches_pb2 import BatchRequest, BatchResponse
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.readings import find_reading, is_plain_find
from tensortable_server.calls.answers import fits_one_part
from tensortable_server.calls.batch_steps import COST_PER_TURN
from tensortable_server.catalog.catalog import Catalog
from tensortable_server.resources.resource import Resource


def batch_at_once(catalog: Catalog, request: Packet[BatchRequest]) -> Packet[BatchResponse] | None:
    """For a request from KnownSteps, whose steps each have one find or one lookup."""
    steps: list[tuple[Resource, Any, Packet[Any], Numbers]] = []
    tables, keys_of_tables = [], []
    nbytes = count = 0
    for step in request.children["steps"]:
        ((name, (call,)),) = step.children.items()
        head, is_find = call.head, name == "find"
        resource = catalog.resolve(head.table if is_find else head.embedding)
        contents, (keys,) = resource.contents, call.arrays["keys" if is_find else "ids"]
        if resource.unusable or resource.is_being_written or not isinstance(keys, np.ndarray):
            return None
        if keys.ndim != 1:
            check_shape(keys.shape + resource.spec.fields[0].shape, "the answer")
            keys = keys.reshape(-1)
        if is_find:
            if not (isinstance(contents, TableContents) and _is_usual(contents, call, keys)):
                return None
            tables.append(contents)
            keys_of_tables.append(keys)
        elif head.HasField("max_norm") or not (
            isinstance(contents, MatrixContents) and is_usual_lookup(contents, keys)
        ):
            return None
        steps.append((resource, contents, call, keys))
        count += len(keys)
        nbytes += len(keys) * resource.spec.row_bytes
    if nbytes + count * KEY_COST > COST_PER_TURN or not fits_one_part(catalog.budget, nbytes):
        return None

    located = iter(locate_in_each(tables, keys_of_tables))
    answers: list[Array] = []
    misses = []
    rows: Array | None
    for _, contents, call, keys in steps:
        if isinstance(contents, MatrixContents):
            rows, missing = usual_lookup(contents, keys), 0
            if rows is None:
                return None
        elif found := usual_values(contents, next(located), call.optional("defaults")):
            rows, missing = found
        else:
            # The table's initializer answers, or this raises.
            piece = find_reading(contents, call).piece(0, ATOMIC_BYTES)
            (rows,), missing = piece.arrays, piece.misses
        answers.append(rows)
        misses.append(missing)
    # Last, as a short cut that gives up must have changed nothing.
    for (resource, _, _, keys), missing in zip(steps, misses, strict=True):
        resource.hits += len(keys) - missing
        resource.misses += missing
    return Packet(BatchResponse(steps=range(len(steps))), tensors=answers)


def _is_usual(table: TableContents, call: Packet[Any], keys: Numbers) -> bool:
    is_plain = is_plain_find(call.head)
    return is_plain and len(keys) > 0 and is_usual_find(table, keys, call.optional("defaults"))
