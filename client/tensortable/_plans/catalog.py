"""Making, finding, naming and pinning resources."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tensortable._arguments import SpreadRequest
from tensortable._plans.call import Plan, ask
from tensortable._plans.target import Context, Target, add_pins, attempt_on_all
from tensortable._values import ResourceInfo, info_from
from tensortable_core.errors import NotFoundError, TensorTableError
from tensortable_core.names import checked_container_to_reset, checked_name
from tensortable_core.parameters import bad_argument
from tensortable_core.proto import catalog_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Destination, Ref
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import spec_to_message


def make(
    context: Context,
    container: str,
    name: str | None,
    call: Callable[[Destination], Plan[Packet[Description]]],
    spread: SpreadRequest | None = None,
) -> Plan[Target]:
    """Runs a call that makes a resource: under the name or, with None, under a new pin."""
    destination = partial(Destination, **(dataclasses.asdict(spread) if spread else {}))
    if name is not None:
        response = yield from call(destination(container=container, name=checked_name(name)))
        return Target.of(context, response.head)
    response, (owned,) = yield from context.pins.with_new(
        1, lambda pins: call(destination(container=container, pin=pins[0]))
    )
    return Target.of(context, response.head, owned)


def create(
    context: Context,
    container: str,
    name: str | None,
    spec: Spec,
    spread: SpreadRequest | None = None,
) -> Plan[Target]:
    def call(destination: Destination) -> Plan[Packet[Description]]:
        request = pb.CreateRequest(destination=destination, spec=spec_to_message(spec))
        return ask(methods.CREATE, request)

    return make(context, container, name, call, spread)


def describe(container: str, name: str) -> Plan[Description]:
    request = pb.DescribeRequest(
        resource=Ref(container=container, name=checked_name(name)), without_counts=True
    )
    return (yield from ask(methods.DESCRIBE, request)).head


def open_resource(context: Context, container: str, name: str, kind: Kind) -> Plan[Target]:
    target = Target.of(context, (yield from describe(container, name)))
    target.reach.check_kind(kind)
    return target


def pin(context: Context, targets: Sequence[Target]) -> Plan[list[Target]]:
    descriptions, owned = yield from attempt_on_all(
        context, targets, lambda refs: add_pins(context, refs)
    )
    pinned = [Target.of(context, *pair) for pair in zip(descriptions, owned, strict=True)]
    for target, result in zip(targets, pinned, strict=True):
        try:
            result.reach.check_kind(target.kind)
        except TensorTableError:
            for each in pinned:
                yield from each.close(context)
            raise
    return pinned


def publish(
    context: Context,
    container: str,
    sources: Mapping[str, Target],
    expect: Mapping[str, str | None],
    *,
    replace: bool,
) -> Plan[object]:
    names = [checked_name(name) for name in sources]
    for uid in expect.values():
        if uid is not None and not (isinstance(uid, str) and uid and uid.isascii()):
            raise bad_argument("each value of expect", "a uid or None", uid)
    uids = {checked_name(name): uid or "" for name, uid in expect.items()}

    def call(refs: list[Ref]) -> Plan[object]:
        links = dict(zip(names, refs, strict=True))
        request = pb.PublishRequest(container=container, names=links, expect=uids, replace=replace)
        return ask(methods.PUBLISH, request)

    return attempt_on_all(context, list(sources.values()), call)


def delete(context: Context, target: Target, *, missing_ok: bool) -> Plan[None]:
    if target.name is None:
        return (yield from target.close(context))
    # A pinned handle means one resource, so it never deletes that one's successor.
    uid = target.reach.uid if target.is_pinned else ""
    try:
        target.check_open()
        request = pb.DeleteRequest(container=target.container, name=target.name, uid=uid)
        yield from ask(methods.DELETE, request)
    except NotFoundError:
        if not missing_ok or target.is_closed:
            raise


def reset(container: str) -> Plan[object]:
    return ask(methods.RESET, pb.ResetRequest(container=checked_container_to_reset(container)))


def list_resources(container: str) -> Plan[list[ResourceInfo]]:
    response = yield from ask(methods.LIST_RESOURCES, pb.ListResourcesRequest(container=container))
    listed = [info_from(description) for description in response.head.resources]
    # Only a resource's first entry is sure to have its names and holders.
    first = {info.uid: info for info in reversed(listed)}
    return [
        dataclasses.replace(info, names=first[info.uid].names, holders=first[info.uid].holders)
        for info in listed
    ]


def list_containers() -> Plan[list[str]]:
    response = yield from ask(methods.LIST_CONTAINERS, pb.ListContainersRequest())
    return list(response.head.containers)
