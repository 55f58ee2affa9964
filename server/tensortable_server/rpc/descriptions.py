"""Resources as the Description message."""

from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.wire.specs import spec_to_message
from tensortable_server.resources.resource import Resource


async def describe(resource: Resource, name: str) -> Description:
    def now() -> Description:
        contents = resource.contents
        return Description(
            container=resource.container,
            name=name,
            uid=resource.uid,
            spec=spec_to_message(resource.spec),
            spec_id=resource.spec.id,
            size=contents.size if contents else 0,
            nbytes=contents.nbytes if contents else 0,
            refcount=resource.references,
            initialized=contents is not None,
            hits=resource.hits,
            misses=resource.misses,
        )

    with resource.held():
        return await resource.read(0, now)
