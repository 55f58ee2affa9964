"""Adding, stepping, configuring and copying. Each checks its input before it sends any."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensortable._arguments import Keep, checked_destination, checked_flag
from tensortable._arrays.inputs import to_integers, to_keys, to_natural
from tensortable._arrays.records import to_rows
from tensortable._arrays.sources import is_array
from tensortable._operations.catalog import make_with
from tensortable._operations.target import Resolved, Target
from tensortable._operations.writes import in_atomic_parts
from tensortable._session import Context
from tensortable_core.fields import Field
from tensortable_core.kernels.deltas import Deltas, check_finite, checked_deltas, delta_field
from tensortable_core.limits import ATOMIC_BYTES
from tensortable_core.parameters import NOT_NEGATIVE, checked_number
from tensortable_core.proto import rows_pb2 as pb
from tensortable_core.settings import Settings
from tensortable_core.spec import Kind
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import settings_to_message


def _deltas(resolved: Resolved, keys: Any, given: Any, what: str, *, strict: bool) -> Deltas:
    """Converts and checks the keys, and the rows to add to them."""
    spec = resolved.spec
    field = delta_field(spec, what)
    if spec.kind is Kind.TABLE:
        key_array = to_keys(keys, spec.key_dtype, strict=strict)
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
    request = Packet(
        pb.AddRequest(resource=resolved.write_ref), keys=deltas.keys, deltas=deltas.rows
    )
    in_atomic_parts(context, resolved, methods.ADD, request)


def gradients_request(
    context: Context, resolved: Resolved, keys: Any, gradients: Any, lr: float | None
) -> Packet[pb.ApplyGradientsRequest]:
    lr = None if lr is None else checked_number(lr, "lr", NOT_NEGATIVE)
    deltas = _deltas(resolved, keys, gradients, "gradients", strict=context.strict)
    head = pb.ApplyGradientsRequest(resource=resolved.write_ref, lr=lr)
    return Packet(head, keys=deltas.keys, gradients=deltas.rows)


def apply_gradients(
    context: Context, resolved: Resolved, keys: Any, gradients: Any, lr: float | None
) -> None:
    """Sends one message at any size, as parts would each count as a step."""
    request = gradients_request(context, resolved, keys, gradients, lr)
    context.ask(methods.APPLY_GRADIENTS, request, is_bound=True)


def configure(context: Context, resolved: Resolved, /, **given: Any) -> None:
    resolved.spec.check_mutable()
    changes = {name: value for name, value in given.items() if not isinstance(value, Keep)}
    settings = Settings(**changes)
    resolved.spec.check_settings(settings)
    request = pb.ConfigureRequest(
        resource=resolved.write_ref, settings=settings_to_message(settings), names=list(changes)
    )
    context.ask(methods.CONFIGURE, request, is_bound=True)


def copy(
    context: Context,
    resolved: Resolved,
    name: str | None,
    *,
    mutable: bool,
    replace: bool,
    shards: int | None,
    replicas: int | None,
) -> Target:
    request = pb.CopyRequest(
        resource=resolved.read_ref,
        destination=checked_destination(resolved.ref.container, name, shards, replicas),
        mutable=checked_flag(mutable, "mutable"),
        replace=checked_flag(replace, "replace"),
    )
    return make_with(context, methods.COPY, request)
