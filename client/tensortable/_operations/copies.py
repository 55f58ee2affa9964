"""Copying tables and embeddings on the server."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from tensortable._arguments import Keep, checked_choice, checked_destination, checked_flag
from tensortable._errors import about
from tensortable._operations.creation import make_with
from tensortable._operations.instants import Source, at_one_instant
from tensortable._operations.target import Target
from tensortable._session import Context
from tensortable_core.initializers import Initializer, check_is_initializer
from tensortable_core.names import checked_container
from tensortable_core.proto.rows_pb2 import CopyRequest
from tensortable_core.quantization import Quantization
from tensortable_core.spec import ROW_KINDS, Kind
from tensortable_core.wire import methods
from tensortable_core.wire.settings import as_oneof
from tensortable_core.wire.specs import enum_number


def copy(
    context: Context,
    targets: Sequence[Target],
    name: str | None = None,
    *,
    container: str | None,
    mutable: bool,
    initializer: Initializer | Keep | None,
    shards: int | None,
    replicas: int | None,
    quantize: str | None = None,
    replace: bool = False,
    to_be_published: bool = False,
) -> list[Target]:
    """Copies the resources as of one step. Only a single copy can have a name."""

    def request_for(target: Target) -> CopyRequest:
        with about(target.label):
            target.resolved.spec.check_kind(*ROW_KINDS)
            home = target.container if container is None else checked_container(container)
            request = CopyRequest(
                destination=checked_destination(home, name, shards, replicas),
                mutable=checked_flag(mutable, "mutable"),
                replace=checked_flag(replace, "replace"),
            )
            request.destination.to_be_published = to_be_published
            if quantize is not None:
                chosen = checked_choice(quantize, "quantize", list(map(str, Quantization)))
                request.quantization = enum_number(Quantization[chosen.upper()])
            # An embedding has no initializer to drop.
            if not isinstance(initializer, Keep) and (initializer or target.kind is Kind.TABLE):
                check_is_initializer(initializer)
                given = CopyRequest(changes_initializer=True, initializer=as_oneof(initializer))
                request.MergeFrom(given)
            return request

    def copy_each(sources: list[Source]) -> list[Target]:
        copies = []
        with ExitStack() as on_failure:
            for source, options in zip(sources, requests, strict=True):
                request = CopyRequest(
                    resource=source.ref, instant=source.instant, origin=source.origin
                )
                request.MergeFrom(options)
                copies.append(make_with(context, methods.COPY, request))
                on_failure.callback(copies[-1].close, context)
            on_failure.pop_all()
        return copies

    requests = list(map(request_for, targets))
    return at_one_instant(context, targets, copy_each, with_state=bool(mutable))
