"""What the router needs of a write that it splits: checked, flat keys and a row for each.

One server refuses a bad write whole. Left to the shards, it would be refused only by some.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from tensortable_core.arrays import Array, dtype_of, flatten
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.kernels.deltas import checked_deltas
from tensortable_core.kernels.matrix import checked_update
from tensortable_core.names import checked_container, checked_name
from tensortable_core.shared_errors import load_needs_a_pin
from tensortable_core.spec import Kind, Spec, check_fill_keys
from tensortable_core.wire import methods as m
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.methods import Method
from tensortable_core.wire.reads import by_field
from tensortable_core.wire.specs import spec_from_message

Arrays: TypeAlias = dict[str, list[Array]]


def _entries(spec: Spec, size: int, request: Packet[Any]) -> Arrays:
    head = request.head
    some = spec.is_record and getattr(head, "keep_other_fields", False)
    given = by_field(spec, head.fields, request.repeated("values"), "values", some=some)
    keys, rows = spec.checked_fields(request.required("keys"), given)
    return {"keys": [keys], "values": [rows[name] for name in given]}


def _keys(spec: Spec, size: int, request: Packet[Any]) -> Arrays:
    spec.check_keys(keys := request.required("keys"))
    return {"keys": [flatten(keys)]}


def _rows(spec: Spec, size: int, request: Packet[Any]) -> Arrays:
    change = checked_update(spec, size, request.required("ids"), request.required("rows"))
    return {"ids": [change.keys], "rows": [change.values[0]]}


def _deltas(what: str, spec: Spec, size: int, request: Packet[Any]) -> Arrays:
    deltas = checked_deltas(spec, size, request.required("keys"), request.required(what), what)
    return {"keys": [deltas.keys], what: [deltas.rows]}


# Each takes the resource's specification and size, and gives the request's arrays to split.
WRITE_CHECKS: dict[Method[Any, Any], Callable[[Spec, int, Packet[Any]], Arrays]] = {
    m.INSERT: _entries,
    m.INSERT_ABSENT: _entries,
    m.REMOVE: _keys,
    m.UPDATE: _rows,
    m.ADD: partial(_deltas, "deltas"),
    m.APPLY_GRADIENTS: partial(_deltas, "gradients"),
}


def checked_part(spec: Spec, part: Packet[Any], start: int) -> Arrays:
    """The arrays of a part of an upload, whose first row is the upload's row `start`."""
    name = "values" if spec.kind is Kind.TABLE else "rows"
    stored, given = spec.stored_fields[-1], part.repeated(name)
    is_quantized = spec.quantization and len(given) == 1 and dtype_of(given[0]) is stored.dtype
    if spec.kind is Kind.TABLE:
        check_fill_keys(keys := part.required("keys"))
        if is_quantized:
            spec.check_new_keys(keys)
            arrays = {"keys": [keys], name: [stored.checked_rows(given[0], keys.shape)]}
        else:
            arrays = _entries(spec, 0, part)
    else:
        rows, field = part.required(name), stored if is_quantized else spec.fields[0]
        try:
            arrays = {name: [field.checked_rows(rows, rows.shape[:1] or (1,), name)]}
        except InvalidArgumentError as error:
            raise error.about(f"after row {start:,} of the matrix") from None
    count = len(next(iter(arrays.values()))[0])
    for state in part.repeated("state"):
        if state.shape[:1] != (count,):
            raise InvalidArgumentError(
                f"the state must have {count:,} rows; got the shape {state.shape}", Reason.BAD_SHAPE
            )
        arrays.setdefault("state", []).append(state)
    return arrays


def check_creation(method: Method[Any, Any], head: Any) -> None:
    """Refuses a bad destination, or a kind of resource that the method does not make."""
    destination = head.destination
    if method is m.OPEN_LOAD and destination.name:
        raise load_needs_a_pin()
    checked_container(destination.container)
    if not destination.HasField("pin"):
        checked_name(destination.name)
    if method in (m.CREATE_TABLE, m.OPEN_LOAD):
        spec_from_message(head.spec).check_kind(Kind.TABLE)
    elif method is m.CREATE and spec_from_message(head.spec).kind is Kind.EMBEDDING:
        raise InvalidArgumentError("CreateEmbedding makes an embedding", Reason.WRONG_KIND)
