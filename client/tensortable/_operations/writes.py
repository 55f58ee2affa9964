"""Writing rows. Each function checks all its input before it sends any."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from tensortable._arguments import checked_flag
from tensortable._arrays.inputs import to_integers, to_keys, to_natural
from tensortable._arrays.records import to_rows, to_values
from tensortable._errors import NO_ANSWER, about
from tensortable._operations.catalog import make
from tensortable._operations.replacing import inherited, occupant
from tensortable._operations.target import Resolved, Target, add_pins
from tensortable._session import Context
from tensortable._transport import uploads
from tensortable_core.arrays import Array, dtype_of, flatten, row_spans
from tensortable_core.errors import Reason, TensorTableError, error_from_status
from tensortable_core.kernels.matrix import checked_update, matrix_spec
from tensortable_core.limits import ATOMIC_BYTES
from tensortable_core.names import label
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto.catalog_pb2 import DescribeRequest
from tensortable_core.proto.embeddings_pb2 import UpdateRequest
from tensortable_core.proto.resource_pb2 import Destination, Ref
from tensortable_core.proto.tables_pb2 import InsertRequest, RemoveRequest
from tensortable_core.settings import Settings
from tensortable_core.spec import Kind, Spec, check_fill_keys
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import M, Packet
from tensortable_core.wire.methods import Method

_WRITE_PART_BYTES = ATOMIC_BYTES // 4


def insert(context: Context, resolved: Resolved, keys: Any, values: Any) -> None:
    resolved.spec.check_mutable()
    keys = to_keys(keys, resolved.spec.key_dtype, strict=context.strict)
    keys, *rows = _entries(context, resolved, keys, values)
    head = InsertRequest(table=resolved.write_ref, fields=resolved.spec.field_names)
    in_atomic_parts(context, resolved, methods.INSERT, Packet(head, keys=keys, values=rows))


def remove(context: Context, resolved: Resolved, keys: Any) -> None:
    resolved.spec.check_mutable()
    keys = to_keys(keys, resolved.spec.key_dtype, strict=context.strict)
    resolved.spec.check_keys(keys)
    request = Packet(RemoveRequest(table=resolved.write_ref), keys=flatten(keys))
    in_atomic_parts(context, resolved, methods.REMOVE, request)


def update(context: Context, resolved: Resolved, ids: Any, rows: Any) -> None:
    resolved.spec.check_mutable()
    ids = to_integers(ids, "ids")
    rows = to_rows(rows, resolved.spec.fields[0], ids.shape, "rows", strict=context.strict)
    change = checked_update(resolved.spec, resolved.size, ids, rows)
    head = UpdateRequest(embedding=resolved.write_ref)
    request = Packet(head, ids=change.keys, rows=change.values[0])
    in_atomic_parts(context, resolved, methods.UPDATE, request)


def _entries(context: Context, resolved: Resolved, keys: Array, values: Any) -> list[Array]:
    """The flat keys, and then each field's rows."""
    arrays = to_values(values, resolved.spec, keys.shape, strict=context.strict)
    flat_keys, rows = resolved.spec.checked_entries(keys, arrays)
    return [flat_keys, *rows]


def in_atomic_parts(
    context: Context, resolved: Resolved, method: Method[M, Any], request: Packet[M]
) -> None:
    """Sends a write whole or, if it is too large to be atomic, in parts to one resource."""
    arrays = [array for each in request.arrays.values() for array in each]
    size = sum((array.data if isinstance(array, Strings) else array).nbytes for array in arrays)
    if size <= ATOMIC_BYTES:
        context.ask(method, request, is_bound=True)
        return
    target = _hold(context, resolved)

    def write_part(context: Context, now: Resolved, span: slice) -> None:
        part = request.with_new_head()
        method.ref_in(part.head).CopyFrom(now.ref)
        part.arrays = {name: [array[span] for array in each] for name, each in part.arrays.items()}
        context.ask(method, part, stepwise=True)

    for span in row_spans(arrays, _WRITE_PART_BYTES):
        try:
            target.attempt(context, write_part, span)
        except TensorTableError as error:
            target.close(context)
            # Only a refusal of the first part is sure to have left nothing behind.
            if not span.start and not isinstance(error, NO_ANSWER):
                raise
            message = f"{error}; the first {span.start:,} of {len(arrays[0]):,} keys were written"
            raise error_from_status(error.code, message, Reason.PARTIAL_WRITE) from None
    target.close(context)


def _hold(context: Context, resolved: Resolved) -> Target:
    """A target that reaches this resource, whatever happens to its name."""
    request = DescribeRequest(resource=resolved.write_ref, without_counts=True)
    if context.ask(methods.DESCRIBE, request).head.shards:
        # In a cluster a pin needs etcd, which writes of rows must do without.
        ref = Ref(container=resolved.ref.container, uid=resolved.uid)
        return Target(dataclasses.replace(resolved, ref=ref))
    (description,), (owned,) = add_pins(context, [resolved.write_ref])
    return Target.of(context, description, owned)


def assign(context: Context, resolved: Resolved, keys: Any, values: Any) -> None:
    resolved.spec.check_mutable()
    keys = to_keys(keys, resolved.spec.key_dtype, strict=context.strict)
    _fill(context, resolved, _entries(context, resolved, keys, values))


def initialize(context: Context, resolved: Resolved, keys: Any, values: Any) -> None:
    resolved.spec.check_static()
    keys = to_keys(keys, resolved.spec.key_dtype, strict=context.strict)
    check_fill_keys(keys)
    _fill(context, resolved, _entries(context, resolved, keys, values))


def initialize_from(
    context: Context, resolved: Resolved, read: Callable[[Spec], Iterable[Array]]
) -> None:
    """`read` gives the keys and the values, in the dtypes of the table's specification."""
    resolved.spec.check_static()
    _fill(context, resolved, list(read(resolved.spec)))


def _fill(context: Context, resolved: Resolved, entries: list[Array]) -> None:
    context.call(uploads.fill(resolved.write_ref, resolved.spec, uploads.parts_of(entries)))


def create_embedding(
    context: Context,
    destination: Destination,
    matrix: Any,
    *,
    mutable: bool | None,
    optimizer: Optimizer | None,
    replace: bool,
) -> Target:
    mutable = None if mutable is None else checked_flag(mutable, "mutable")
    replace = checked_flag(replace, "replace")
    replaced = occupant(context, destination) if replace else None
    with about(label(Kind.EMBEDDING, destination.container, destination.name or None)):
        array = to_natural(matrix, "matrix")
        spec = matrix_spec(dtype_of(array), array.shape, mutable=False)
        spec, progress = inherited(
            spec, None, replaced, mutable=mutable, optimizer=Settings(optimizer).optimizer
        )
    parts = uploads.parts_of([array])
    upload = uploads.create(destination, spec, parts, replace=replace, progress=progress)
    return make(context, destination, upload)[0]
