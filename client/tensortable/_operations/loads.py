"""The three calls of a load in parts."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from copy import deepcopy

from tensortable._operations.creation import make
from tensortable._operations.target import Target
from tensortable._session import Context
from tensortable._transport import uploads
from tensortable._transport.calls import unary
from tensortable._transport.pins import OwnedPin
from tensortable._transport.tunnel import BYTES_PER_FINAL_STEP
from tensortable._values import LoadPart
from tensortable_core.arrays import Array
from tensortable_core.errors import InvalidArgumentError, NotFoundError, Reason
from tensortable_core.kernels.rows import Duplicates
from tensortable_core.proto.loads_pb2 import CommitLoadRequest, OpenLoadRequest
from tensortable_core.proto.resource_pb2 import Destination, Pin, Ref
from tensortable_core.settings import Progress
from tensortable_core.shared_errors import load_ended
from tensortable_core.spec import Spec
from tensortable_core.wire import methods
from tensortable_core.wire.settings import progress_to_message
from tensortable_core.wire.specs import enum_number, spec_to_message


def open_load(
    context: Context, destination: Destination, spec: Spec, *, replace: bool
) -> tuple[Ref, OwnedPin]:
    """Gives the Ref by which any writer reaches the load, and the pin that holds it."""
    request = OpenLoadRequest(
        destination=destination, spec=spec_to_message(spec), name=destination.name, replace=replace
    )

    def under_pin(pins: list[Pin]) -> str:
        request.destination.pin.CopyFrom(pins[0])
        return context.ask(methods.OPEN_LOAD, request).head.uid

    uid, (owned,) = context.connection.pins.with_new(1, under_pin, context.deadline)
    return Ref(container=destination.container, uid=uid), owned


def write_part(context: Context, load: Ref, spec: Spec, runs: uploads.Parts) -> LoadPart:
    """Uploads the rows as a new part."""
    part_id, rows, nbytes = secrets.randbits(63), 0, 0

    def counted() -> Iterator[list[Array]]:
        nonlocal rows, nbytes
        rows = nbytes = 0
        for run in runs():
            rows, nbytes = rows + len(run[0]), nbytes + sum(array.nbytes for array in run)
            yield run

    with _while_open():
        context.call(uploads.fill(load, spec, counted, part_id))
    return LoadPart(part_id, rows, nbytes)


def commit_load(
    context: Context,
    owned: OwnedPin,
    parts: Sequence[LoadPart],
    destination: Destination,
    *,
    replace: bool,
    duplicates: Duplicates,
    progress: Progress | None,
) -> Target:
    """Makes the table of these parts."""
    request = CommitLoadRequest(
        load=Ref(container=destination.container, pin=owned.pin),
        destination=deepcopy(destination),
        replace=replace,
        duplicates=enum_number(duplicates),
        progress=progress_to_message(progress) if progress else None,
        parts=[part.id for part in parts],
    )
    context.deadline.renew(1 + sum(part.nbytes for part in parts) // BYTES_PER_FINAL_STEP)
    try:
        with _while_open():
            return make(context, request.destination, unary(methods.COMMIT_LOAD, request))[0]
    except InvalidArgumentError as error:
        if error.reason != Reason.DUPLICATE_KEY:
            raise
        advice = "give duplicates='first' or duplicates='last' to keep one"
        raise InvalidArgumentError(f"{error}; {advice}", error.reason) from None


@contextlib.contextmanager
def _while_open() -> Iterator[None]:
    """Says that the load has ended, where the server can only say that it has no such resource."""
    try:
        yield
    except NotFoundError:
        raise load_ended() from None
