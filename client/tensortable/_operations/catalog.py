"""Making, finding, naming and pinning resources."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tensortable._operations.target import Target, add_pins, attempt_on_all
from tensortable._session import Context
from tensortable._transport.calls import Call, unary
from tensortable._values import ResourceInfo, info_from
from tensortable_core.errors import NotFoundError, TensorTableError
from tensortable_core.names import checked_container_to_reset, checked_name
from tensortable_core.parameters import bad_argument
from tensortable_core.proto import catalog_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Destination, Pin, Ref
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import spec_to_message


def make(
    context: Context, destination: Destination, call: Call[Packet[Description]]
) -> tuple[Target, Description]:
    """Runs a call that makes a resource. A destination with no name gets a new pin first.

    `destination` must be the very message that the call will send.
    """
    if destination.name:
        description = context.call(call).head
        return Target.of(context, description), description

    def under_pin(pins: list[Pin]) -> Description:
        destination.pin.CopyFrom(pins[0])
        return context.call(call).head

    description, (owned,) = context.connection.pins.with_new(1, under_pin, context.deadline)
    return Target.of(context, description, owned), description


def make_with(context: Context, method: methods.Method[Any, Description], request: Any) -> Target:
    """The same for a call of one request, which has the destination."""
    return make(context, request.destination, unary(method, request))[0]


def create(context: Context, destination: Destination, spec: Spec) -> Target:
    """Finds the resource that has the name, or makes an empty one."""
    request = pb.CreateRequest(destination=destination, spec=spec_to_message(spec))
    return make_with(context, methods.CREATE, request)


def describe(context: Context, container: str, name: str) -> Description:
    request = pb.DescribeRequest(
        resource=Ref(container=container, name=checked_name(name)), without_counts=True
    )
    return context.ask(methods.DESCRIBE, request).head


def open_resource(context: Context, container: str, name: str, kind: Kind) -> Target:
    target = Target.of(context, describe(context, container, name))
    target.resolved.check_kind(kind)
    return target


def pin(context: Context, targets: Sequence[Target]) -> list[Target]:
    """New pins on all the targets, whose names are resolved at one instant."""
    descriptions, owned = attempt_on_all(context, targets, partial(add_pins, context))
    pinned = [Target.of(context, *pair) for pair in zip(descriptions, owned, strict=True)]
    for target, result in zip(targets, pinned, strict=True):
        try:
            result.resolved.check_kind(target.kind)
        except TensorTableError:
            for each in pinned:
                each.close(context)
            raise
    return pinned


def publish(
    context: Context,
    container: str,
    sources: Mapping[str, Target],
    expect: Mapping[str, str | None],
    *,
    replace: bool,
) -> None:
    names = [checked_name(name) for name in sources]
    for uid in expect.values():
        if uid is not None and not (isinstance(uid, str) and uid and uid.isascii()):
            raise bad_argument("each value of expect", "a uid or None", uid)
    uids = {checked_name(name): uid or "" for name, uid in expect.items()}

    def call(refs: list[Ref]) -> None:
        links = dict(zip(names, refs, strict=True))
        request = pb.PublishRequest(container=container, names=links, expect=uids, replace=replace)
        context.ask(methods.PUBLISH, request)

    attempt_on_all(context, list(sources.values()), call)


def delete(context: Context, target: Target, *, missing_ok: bool) -> None:
    if target.name is None:
        return target.close(context)
    # A pinned handle means one resource, so it never deletes that one's successor.
    uid = target.resolved.uid if target.is_pinned else ""
    try:
        target.check_open()
        request = pb.DeleteRequest(container=target.container, name=target.name, uid=uid)
        context.ask(methods.DELETE, request)
    except NotFoundError:
        if not missing_ok or target.is_closed:
            raise


def reset(context: Context, container: str) -> None:
    container = checked_container_to_reset(container)
    context.ask(methods.RESET, pb.ResetRequest(container=container))


def list_resources(context: Context, container: str) -> list[ResourceInfo]:
    response = context.ask(methods.LIST_RESOURCES, pb.ListResourcesRequest(container=container))
    listed = [info_from(description) for description in response.head.resources]
    # Only a resource's first entry is sure to have its names and holders.
    first = {info.uid: info for info in reversed(listed)}
    return [
        dataclasses.replace(info, names=first[info.uid].names, holders=first[info.uid].holders)
        for info in listed
    ]


def list_containers(context: Context) -> list[str]:
    response = context.ask(methods.LIST_CONTAINERS, pb.ListContainersRequest())
    return list(response.head.containers)
