"""Resources as the Description message."""

from tensortable_core.errors import DataLossError
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.wire.specs import spec_to_message
from tensortable_server.resources.resource import Resource


async def describe(resource: Resource, name: str) -> Description:
    def now() -> Description:
        contents, obstacle = resource.contents, resource.obstacle
        if not isinstance(obstacle, DataLossError):
            resource.check_usable()
        return Description(
            container=resource.container,
            name=name,
            uid=resource.uid,
            spec=spec_to_message(resource.spec),
            spec_id=resource.spec.id,
            size=contents.size if contents else 0,
            nbytes=contents.nbytes if contents else 0,
            refcount=resource.references,
            initialized=bool(contents or obstacle),
            hits=resource.hits,
            misses=resource.misses,
            damage=str(obstacle or ""),
        )

    with resource.held():
        return await resource.read(0, now)
