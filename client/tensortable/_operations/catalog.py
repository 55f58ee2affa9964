"""Finding, naming and pinning resources."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial

from tensortable._operations.target import Target, add_pins, attempt_on_all
from tensortable._session import Context
from tensortable._values import info_from
from tensortable.display import ResourceList
from tensortable_core.errors import NotFoundError, TensorTableError
from tensortable_core.names import checked_container_to_reset, checked_name
from tensortable_core.parameters import bad_argument
from tensortable_core.proto import catalog_pb2 as pb
from tensortable_core.proto.resource_pb2 import Description, Ref
from tensortable_core.spec import Kind
from tensortable_core.wire import methods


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
    """Points the names at the sources, if each name in `expect` has that uid."""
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
    """Removes the target's name or, if it has none, ends its pin."""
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


def list_resources(context: Context, container: str, *, unnamed: bool) -> ResourceList:
    request = pb.ListResourcesRequest(container=container, with_unnamed=unnamed)
    listed = list(map(info_from, context.ask(methods.LIST_RESOURCES, request).head.resources))
    # Only a resource's first entry is sure to have its names and holders.
    first = {info.uid: info for info in reversed(listed)}
    resources = ResourceList(
        dataclasses.replace(info, names=first[info.uid].names, holders=first[info.uid].holders)
        for info in listed
    )
    resources.is_full = unnamed
    return resources


def list_containers(context: Context, *, unnamed: bool = False) -> list[str]:
    request = pb.ListContainersRequest(with_unnamed=unnamed)
    return list(context.ask(methods.LIST_CONTAINERS, request).head.containers)


def list_all(context: Context) -> ResourceList:
    resources = ResourceList()
    resources.is_full = True
    for container in list_containers(context, unnamed=True):
        context.deadline.renew()
        resources += list_resources(context, container, unnamed=True)
    return resources
