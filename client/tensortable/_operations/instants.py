"""Reading several resources, or all the shards of one, as of one step."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, TypeVar

from tensortable._operations.reads import STALE_TARGET
from tensortable._operations.target import Resolved, Target
from tensortable._session import Context
from tensortable._transport.calls import Call
from tensortable_core.errors import Reason, TensorTableError
from tensortable_core.proto.instants_pb2 import InstantRequest
from tensortable_core.proto.resource_pb2 import Origin, Ref
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet

T = TypeVar("T")


class Source(NamedTuple):
    """A resource, and what makes a scan or a copy of it start from an instant."""

    resolved: Resolved
    ref: Ref
    # Empty if a call's own instant will do.
    instant: bytes = b""
    origin: Origin | None = None


def at_one_instant(
    context: Context,
    targets: Sequence[Target],
    use: Callable[[list[Source]], T],
    *,
    with_state: bool,
) -> T:
    """Calls `use`, which scans or copies each source once, and again if the instant is lost."""
    while True:
        for target in targets:
            target.check_open()
        try:
            with ExitStack() as stream:
                resolved = [target.resolved for target in targets]
                return use(_open(context, resolved, stream, with_state))
        except TensorTableError as error:
            if error.reason not in (Reason.INSTANT_ENDED, *STALE_TARGET):
                raise
        for target in targets:
            target.describe(context)


def _open(
    context: Context, resolved: list[Resolved], stream: ExitStack, with_state: bool
) -> list[Source]:
    """Opens an instant on the mutable resources, if one is needed, until `stream` is closed."""
    if len(resolved) == 1 and not (resolved[0].spec.mutable and resolved[0].shards):
        return [Source(resolved[0], resolved[0].read_ref)]
    # These Refs lead to the resources that were last seen, so no publish can come between two.
    request = InstantRequest(id=secrets.token_bytes(16), with_state=with_state)
    request.resources.extend(each.write_ref for each in resolved if each.spec.mutable)
    origins = []
    if request.resources:
        responses: Any = context.call(Call(methods.OPEN_INSTANT, [Packet(request)].copy, None))
        origins += next(stream.enter_context(closing(responses))).head.origins
    sources = []
    for each in resolved:
        ref = Ref(spec_id=each.read_ref.spec_id)
        ref.MergeFrom(each.write_ref)
        instant = (request.id, origins.pop(0)) if each.spec.mutable else ()
        sources.append(Source(each, ref, *instant))
    return sources
