"""Writing rows, and changing settings. Each function checks all its input before it sends any."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tensortable._arguments import Keep, checked_integer
from tensortable._arrays.inputs import to_integers, to_natural
from tensortable._arrays.keys import to_table_keys
from tensortable._arrays.records import to_rows, to_values
from tensortable._arrays.sources import is_array, named_columns
from tensortable._errors import NO_ANSWER
from tensortable._operations.target import Resolved, Target, add_pins
from tensortable._session import Context
from tensortable._transport import uploads
from tensortable_core.arrays import Array, Mask, Shape, flatten, row_spans
from tensortable_core.errors import (
    InvalidArgumentError,
    Reason,
    TensorTableError,
    error_from_status,
)
from tensortable_core.fields import Field
from tensortable_core.initializers import Initializer
from tensortable_core.kernels.deltas import Deltas, check_finite, checked_deltas, delta_field
from tensortable_core.kernels.matrix import checked_update
from tensortable_core.limits import ATOMIC_BYTES
from tensortable_core.parameters import NOT_NEGATIVE, bad_argument, checked_number
from tensortable_core.proto.catalog_pb2 import DescribeRequest
from tensortable_core.proto.cluster_pb2 import SetReplicasRequest
from tensortable_core.proto.embeddings_pb2 import UpdateRequest
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.rows_pb2 import AddRequest, ApplyGradientsRequest, ConfigureRequest
from tensortable_core.proto.tables_pb2 import (
    AddFieldsRequest,
    InsertRequest,
    RemoveRequest,
    SetInitializerRequest,
)
from tensortable_core.settings import Settings
from tensortable_core.sharding import Sharding
from tensortable_core.shared_errors import not_a_cluster
from tensortable_core.spec import Kind, Spec, check_fill_keys
from tensortable_core.strings import Strings
from tensortable_core.wire import methods
from tensortable_core.wire.codec import M, Packet
from tensortable_core.wire.methods import Method
from tensortable_core.wire.settings import as_oneof, settings_to_message
from tensortable_core.wire.specs import field_to_message
from tensortable_core.wire.stored import stored_from_message

_WRITE_PART_BYTES = ATOMIC_BYTES // 4
# The reply to each part of a write, with the part's count of keys.
_Replies = list[tuple[Any, int]]


def insert(
    context: Context, resolved: Resolved, keys: Any, values: Any, *, keeps_others: bool = False
) -> None:
    """With `keeps_others`, the fields that are left out keep their values."""
    request, other_bytes, _ = _insert_request(context, resolved, keys, values, keeps_others)
    _in_atomic_parts(context, resolved, methods.INSERT, request, other_bytes)


def insert_absent(context: Context, resolved: Resolved, keys: Any, values: Any) -> Mask:
    """Whether each key was stored, in the keys' shape."""
    request, other_bytes, shape = _insert_request(context, resolved, keys, values, False)
    replies = _in_atomic_parts(context, resolved, methods.INSERT_ABSENT, request, other_bytes)
    return np.concatenate([stored_from_message(*each) for each in replies]).reshape(shape)


def _insert_request(
    context: Context, resolved: Resolved, keys: Any, values: Any, keeps_others: bool
) -> tuple[Packet[InsertRequest], int, Shape]:
    """The request, the size of the fields that the server adds to it, and the keys' shape."""
    spec = resolved.spec
    spec.check_mutable()
    shape, keys, rows = _fields(context, spec, keys, values, complete=not keeps_others)
    if not rows and keeps_others:
        raise InvalidArgumentError("an update needs one or more fields", Reason.BAD_ARGUMENT)
    rows = rows or {spec.fields[0].name: spec.fields[0].zeros(keys.shape)}
    head = InsertRequest(
        table=resolved.write_ref, fields=filter(None, rows), keep_other_fields=keeps_others
    )
    request = Packet(head, keys=keys, values=list(rows.values()))
    return request, _other_bytes(spec, rows) * len(keys), shape


def merge(
    context: Context, resolved: Resolved, names: list[str], parts: Iterable[list[Array]], count: int
) -> None:
    """Writes `count` checked rows, which come as runs of keys and of the named fields."""
    head = InsertRequest(fields=names, keep_other_fields=True)
    others = _other_bytes(resolved.spec, names or [""])
    runs = (_cut(Packet(head, keys=keys, values=rows), others * len(keys)) for keys, *rows in parts)
    _send_parts(context, resolved, methods.INSERT, chain.from_iterable(runs), count)


def _other_bytes(spec: Spec, given: Collection[str]) -> int:
    """The size of a row's fields that are not given."""
    return spec.row_bytes - sum(
        spec.fields[n].row_bytes for n in spec.field_numbers([*filter(None, given)])
    )


def add_fields(context: Context, resolved: Resolved, fields: Sequence[Field]) -> None:
    resolved.spec.with_fields(fields)
    request = AddFieldsRequest(table=resolved.write_ref, fields=map(field_to_message, fields))
    context.ask(methods.ADD_FIELDS, request, is_bound=True)


def remove(context: Context, resolved: Resolved, keys: Any) -> None:
    resolved.spec.check_mutable()
    keys = to_table_keys(keys, resolved.spec, strict=context.strict, by_name=True)
    resolved.spec.check_keys(keys)
    request = Packet(RemoveRequest(table=resolved.write_ref), keys=flatten(keys))
    _in_atomic_parts(context, resolved, methods.REMOVE, request)


def update(context: Context, resolved: Resolved, ids: Any, rows: Any) -> None:
    resolved.spec.check_mutable()
    ids = to_integers(ids, "ids")
    rows = to_rows(rows, resolved.spec.fields[0], ids.shape, "rows", strict=context.strict)
    change = checked_update(resolved.spec, resolved.size, ids, rows)
    head = UpdateRequest(embedding=resolved.write_ref)
    request = Packet(head, ids=change.keys, rows=change.values[0])
    _in_atomic_parts(context, resolved, methods.UPDATE, request)


def assign(context: Context, resolved: Resolved, keys: Any, values: Any) -> None:
    resolved.spec.check_mutable()
    _fill(context, resolved, _entries(context, resolved.spec, keys, values))


def initialize(context: Context, resolved: Resolved, keys: Any, values: Any) -> None:
    resolved.spec.check_static()
    _fill(context, resolved, _entries(context, resolved.spec, keys, values))


def initialize_from(
    context: Context, resolved: Resolved, read: Callable[[Spec], Iterable[Array]]
) -> None:
    """`read` gives the keys and the values, in the dtypes of the table's specification."""
    resolved.spec.check_static()
    _fill(context, resolved, list(read(resolved.spec)))


def _fill(context: Context, resolved: Resolved, entries: list[Array]) -> None:
    context.call(uploads.fill(resolved.write_ref, resolved.spec, uploads.parts_of(entries)))


def _deltas(resolved: Resolved, keys: Any, given: Any, what: str, *, strict: bool) -> Deltas:
    """Converts and checks the keys, and the rows to add to them."""
    spec = resolved.spec
    field = delta_field(spec, what)
    if spec.kind is Kind.TABLE:
        key_array = to_table_keys(keys, spec, strict=strict)
    else:
        key_array = to_integers(keys, "ids")
    # Rounding a small gradient to 16 bits would lose it, so only what has them already stays so.
    if field.dtype is not spec.working_dtype:
        given = to_natural(given, what) if is_array(given) else given
        if not (isinstance(given, np.ndarray) and given.dtype == field.dtype.numpy):
            field = Field("", spec.working_dtype, field.shape)
    rows = to_rows(given, field, key_array.shape, what, strict=strict)
    return checked_deltas(spec, resolved.size, key_array, rows, what)


def add(context: Context, resolved: Resolved, keys: Any, given: Any) -> None:
    deltas = _deltas(resolved, keys, given, "deltas", strict=context.strict)
    if deltas.keys.nbytes + deltas.rows.nbytes > ATOMIC_BYTES:
        check_finite(deltas, "deltas")
    request = Packet(AddRequest(resource=resolved.write_ref), keys=deltas.keys, deltas=deltas.rows)
    _in_atomic_parts(context, resolved, methods.ADD, request)


def gradients_request(
    context: Context, resolved: Resolved, keys: Any, gradients: Any, lr: float | None
) -> Packet[ApplyGradientsRequest]:
    lr = None if lr is None else checked_number(lr, "lr", NOT_NEGATIVE)
    deltas = _deltas(resolved, keys, gradients, "gradients", strict=context.strict)
    head = ApplyGradientsRequest(resource=resolved.write_ref, lr=lr)
    return Packet(head, keys=deltas.keys, gradients=deltas.rows)


def apply_gradients(
    context: Context, resolved: Resolved, keys: Any, gradients: Any, lr: float | None
) -> None:
    """Sends one message at any size, as parts would each count as a step."""
    request = gradients_request(context, resolved, keys, gradients, lr)
    context.ask(methods.APPLY_GRADIENTS, request, is_bound=True)


def configure(
    context: Context,
    resolved: Resolved,
    /,
    initializer: Initializer | Keep | None = Keep.KEEP,
    replicas: int | Keep = Keep.KEEP,
    **given: Any,
) -> None:
    """The initializer and the replicas are in the catalog, so each changes in a call of its own."""
    if isinstance(replicas, Keep):
        _configure_rows(context, resolved, initializer, given)
        return
    count = Sharding(replicas=checked_integer(replicas, "replicas")).replicas
    if count > 1 and not resolved.shards:
        raise not_a_cluster("more than one replica")
    if not all(isinstance(each, Keep) for each in (initializer, *given.values())):
        _configure_rows(context, resolved, initializer, given)
    if resolved.shards:
        request = SetReplicasRequest(resource=resolved.write_ref, replica_count=count)
        context.ask(methods.SET_REPLICAS, request, is_bound=True)


def _configure_rows(
    context: Context,
    resolved: Resolved,
    initializer: Initializer | Keep | None,
    given: dict[str, Any],
) -> None:
    resolved.spec.check_mutable()
    if not isinstance(initializer, Keep):
        resolved.spec.with_initializer(initializer)
    changes = {name: value for name, value in given.items() if not isinstance(value, Keep)}
    settings = Settings(**changes)
    resolved.spec.check_settings(settings)
    request = ConfigureRequest(
        resource=resolved.write_ref, settings=settings_to_message(settings), names=list(changes)
    )
    context.ask(methods.CONFIGURE, request, is_bound=True)
    if not isinstance(initializer, Keep):
        change = SetInitializerRequest(table=resolved.write_ref, initializer=as_oneof(initializer))
        context.ask(methods.SET_INITIALIZER, change, is_bound=True)


def _fields(
    context: Context, spec: Spec, keys: Any, values: Any, *, complete: bool = True
) -> tuple[Shape, Array, dict[str, Array]]:
    """The keys' shape, the flat keys, and each given field's rows, which `keys` may have too."""
    if isinstance(values, Keep):
        values = keys
        if not spec.key_names or named_columns(keys) is None:
            expected = "given, unless the table's key columns have names and `keys` is a table"
            raise bad_argument("values", expected, None)
    by_name = bool(spec.key_name) and named_columns(values) is not None
    array = to_table_keys(keys, spec, strict=context.strict, by_name=by_name)
    if not spec.mutable:
        check_fill_keys(array)
    given = to_values(values, spec, array.shape, strict=context.strict, complete=complete)
    return array.shape, *spec.checked_fields(array, given)


def _entries(context: Context, spec: Spec, keys: Any, values: Any) -> list[Array]:
    """The flat keys, and then each field's rows."""
    _, flat_keys, rows = _fields(context, spec, keys, values)
    return [flat_keys, *spec.with_nulls(rows, flat_keys)]


def _in_atomic_parts(
    context: Context,
    resolved: Resolved,
    method: Method[M, Any],
    request: Packet[M],
    other_bytes: int = 0,
) -> _Replies:
    """Sends a write whole or, if it is too large to be atomic, in parts to one resource.

    `other_bytes` is the size of the fields that the server adds to its rows.
    """
    arrays = [array for each in request.arrays.values() for array in each]
    size = sum((array.data if isinstance(array, Strings) else array).nbytes for array in arrays)
    if size + other_bytes <= ATOMIC_BYTES:
        return [(context.ask(method, request, is_bound=True).head, len(arrays[0]))]
    return _send_parts(context, resolved, method, _cut(request, other_bytes), len(arrays[0]))


def _cut(request: Packet[M], other_bytes: int) -> Iterator[Packet[M]]:
    arrays = [array for each in request.arrays.values() for array in each]
    size = request.array_bytes
    for span in row_spans(arrays, _WRITE_PART_BYTES * size // (size + other_bytes)):
        part = request.with_new_head()
        part.arrays = {name: [array[span] for array in each] for name, each in part.arrays.items()}
        yield part


def _send_parts(
    context: Context,
    resolved: Resolved,
    method: Method[M, Any],
    parts: Iterable[Packet[M]],
    count: int,
) -> _Replies:
    """Sends the parts of a write of `count` keys, one after another, to one resource."""
    target, written = _hold(context, resolved), 0
    replies: _Replies = []

    def write_part(context: Context, now: Resolved, part: Packet[M]) -> Any:
        method.ref_in(part.head).CopyFrom(now.ref)
        return context.ask(method, part, stepwise=True).head

    try:
        for part in parts:
            keys = next(iter(part.arrays.values()))[0]
            replies.append((target.attempt(context, write_part, part), len(keys)))
            written += len(keys)
    except TensorTableError as error:
        # Only a refusal of the first part is sure to have left nothing behind.
        if not written and not isinstance(error, NO_ANSWER):
            raise
        message = f"{error}; the first {written:,} of {count:,} keys were written"
        raise error_from_status(error.code, message, Reason.PARTIAL_WRITE) from None
    finally:
        target.close(context)
    return replies


def _hold(context: Context, resolved: Resolved) -> Target:
    """A target that reaches this resource, whatever happens to its name."""
    request = DescribeRequest(resource=resolved.write_ref, without_counts=True)
    if context.ask(methods.DESCRIBE, request).head.shards:
        # In a cluster a pin needs etcd, which writes of rows must do without.
        ref = Ref(container=resolved.ref.container, uid=resolved.uid)
        return Target(dataclasses.replace(resolved, ref=ref))
    (description,), (owned,) = add_pins(context, [resolved.write_ref])
    return Target.of(context, description, owned)
