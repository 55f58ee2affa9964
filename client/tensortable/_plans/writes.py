"""Writing rows. Each function checks all its input at once, and returns the plan for the rest."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from tensortable._arguments import SpreadRequest, checked_flag
from tensortable._arrays.inputs import to_integers, to_keys, to_natural
from tensortable._arrays.records import to_rows, to_values
from tensortable._files.text_file import TextFile
from tensortable._plans import uploads
from tensortable._plans.call import Plan, ask
from tensortable._plans.catalog import make
from tensortable._plans.replacing import present_spec, spec_to_upload
from tensortable._plans.target import Context, Reach, Target, add_pins
from tensortable_core.arrays import Array, dtype_of, flatten, row_spans
from tensortable_core.errors import (
    DeadlineExceededError,
    Reason,
    TensorTableError,
    UnavailableError,
    error_from_status,
)
from tensortable_core.kernels.matrix import checked_update, matrix_spec
from tensortable_core.limits import ATOMIC_BYTES
from tensortable_core.names import label
from tensortable_core.optimizers import Optimizer
from tensortable_core.proto.catalog_pb2 import DescribeRequest
from tensortable_core.proto.embeddings_pb2 import UpdateRequest
from tensortable_core.proto.resource_pb2 import Description, Destination, Ref
from tensortable_core.proto.tables_pb2 import InsertRequest, RemoveRequest
from tensortable_core.settings import Settings
from tensortable_core.spec import Kind, check_fill_keys
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import M, Packet
from tensortable_core.wire.methods import Method

_WRITE_PART_BYTES = ATOMIC_BYTES // 4


def insert(context: Context, reach: Reach, keys: Any, values: Any) -> Plan[object]:
    reach.spec.check_mutable()

    def request(ref: Ref, arrays: list[Array]) -> Packet[InsertRequest]:
        head = InsertRequest(table=ref, fields=reach.spec.field_names)
        return Packet(head, keys=arrays[0], values=arrays[1:])

    key_array = to_keys(keys, reach.spec.key_dtype, strict=context.strict)
    return in_atomic_parts(
        context, reach, methods.INSERT, request, _entries(context, reach, key_array, values)
    )


def remove(context: Context, reach: Reach, keys: Any) -> Plan[object]:
    reach.spec.check_mutable()
    key_array = to_keys(keys, reach.spec.key_dtype, strict=context.strict)
    reach.spec.check_keys(key_array)

    def request(ref: Ref, arrays: list[Array]) -> Packet[RemoveRequest]:
        return Packet(RemoveRequest(table=ref), keys=arrays[0])

    return in_atomic_parts(context, reach, methods.REMOVE, request, [flatten(key_array)])


def update(context: Context, reach: Reach, ids: Any, rows: Any) -> Plan[object]:
    reach.spec.check_mutable()
    id_array = to_integers(ids, "ids")
    row_array = to_rows(rows, reach.spec.fields[0], id_array.shape, "rows", strict=context.strict)
    change = checked_update(reach.spec, reach.size, id_array, row_array)

    def request(ref: Ref, arrays: list[Array]) -> Packet[UpdateRequest]:
        return Packet(UpdateRequest(embedding=ref), ids=arrays[0], rows=arrays[1])

    return in_atomic_parts(context, reach, methods.UPDATE, request, [change.keys, *change.values])


def _entries(context: Context, reach: Reach, keys: Array, values: Any) -> list[Array]:
    """The flat keys, and then each field's rows."""
    arrays = to_values(values, reach.spec, keys.shape, strict=context.strict)
    flat_keys, rows = reach.spec.checked_entries(keys, arrays)
    return [flat_keys, *rows]


def in_atomic_parts(
    context: Context,
    reach: Reach,
    method: Method[M, Any],
    request: Callable[[Ref, list[Array]], Packet[M]],
    arrays: list[Array],
) -> Plan[object]:
    size = sum((array.data if isinstance(array, Strings) else array).nbytes for array in arrays)
    if size <= ATOMIC_BYTES:
        return (yield from ask(method, request(reach.write_ref, arrays), is_bound=True))
    target = yield from _hold(context, reach)

    def write_part(span: slice, now: Reach) -> Plan[object]:
        return ask(method, request(now.ref, [array[span] for array in arrays]), stepwise=True)

    for span in row_spans(arrays, _WRITE_PART_BYTES):
        try:
            yield from target.attempt(context, partial(write_part, span))
        except TensorTableError as error:
            yield from target.close(context)
            # Only a refusal of the first part is sure to have left nothing behind.
            if not span.start and not isinstance(error, UnavailableError | DeadlineExceededError):
                raise
            message = f"{error}; the first {span.start:,} of {len(arrays[0]):,} keys were written"
            raise error_from_status(error.code, message, Reason.PARTIAL_WRITE) from None
    yield from target.close(context)
    return None


def _hold(context: Context, reach: Reach) -> Plan[Target]:
    """A target that reaches this resource, whatever happens to its name."""
    request = DescribeRequest(resource=reach.write_ref, without_counts=True)
    if (yield from ask(methods.DESCRIBE, request)).head.shards:
        # In a cluster a pin needs etcd, which writes of rows must do without.
        ref = Ref(container=reach.ref.container, uid=reach.uid)
        return Target(dataclasses.replace(reach, ref=ref))
    (description,), (owned,) = yield from add_pins(context, [reach.write_ref])
    return Target.of(context, description, owned)


def assign(context: Context, reach: Reach, keys: Any, values: Any) -> Plan[object]:
    reach.spec.check_mutable()
    key_array = to_keys(keys, reach.spec.key_dtype, strict=context.strict)
    return uploads.fill(reach, uploads.parts_of(_entries(context, reach, key_array, values)))


def initialize(context: Context, reach: Reach, keys: Any, values: Any) -> Plan[object]:
    reach.spec.check_static()
    key_array = to_keys(keys, reach.spec.key_dtype, strict=context.strict)
    check_fill_keys(key_array)
    return uploads.fill(reach, uploads.parts_of(_entries(context, reach, key_array, values)))


def initialize_from_file(reach: Reach, file: TextFile) -> Plan[object]:
    reach.spec.check_static()
    return uploads.fill(reach, uploads.parts_of(list(file.read(reach.spec))))


def create_embedding(
    context: Context,
    container: str,
    name: str | None,
    matrix: Any,
    *,
    mutable: bool | None,
    optimizer: Optimizer | None,
    replace: bool,
    spread: SpreadRequest,
) -> Plan[Target]:
    mutable = None if mutable is None else checked_flag(mutable, "mutable")
    replace = checked_flag(replace, "replace")
    replaced = (yield from present_spec(container, name)) if replace else None
    try:
        array = to_natural(matrix, "matrix")
        spec = matrix_spec(dtype_of(array), array.shape, mutable=False)
        spec = spec_to_upload(
            spec, replaced, mutable=mutable, optimizer=Settings(optimizer).optimizer
        )
    except TensorTableError as error:
        raise error.about(label(Kind.EMBEDDING, container, name)) from None

    def upload(destination: Destination) -> Plan[Packet[Description]]:
        return uploads.matrix(
            destination,
            uploads.parts_of([array]),
            mutable=spec.mutable,
            replace=replace,
            settings=spec.settings,
        )

    return (yield from make(context, container, name, upload, spread))
