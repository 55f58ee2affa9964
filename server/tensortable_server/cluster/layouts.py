"""Turns the catalog's records into the Layout messages that clients get."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from itertools import islice

from tensortable_core.proto.cluster_pb2 import Layout, Layouts
from tensortable_core.proto.cluster_records_pb2 import LinkRecord, ResourceRecord
from tensortable_core.proto.resource_pb2 import Description, Holder, Ref
from tensortable_core.shared_errors import name_moved
from tensortable_core.wire.specs import spec_from_message
from tensortable_server.catalog.leases import MAX_DESCRIBED
from tensortable_server.cluster import keys
from tensortable_server.cluster.view import View


def resolved(view: View, ref: Ref, *, uncommitted: bool = False) -> Layout:
    """Returns the layout of the resource that a Ref means, after checking its conditions."""
    link = view.resolve(ref)
    record = view.resources[link.uid] if uncommitted else view.committed(link.uid)
    layout = layout_of(view, link, record, ref.name)
    if not ref.HasField("pin") and ref.spec_id not in (0, layout.description.spec_id):
        raise name_moved(ref.name)
    return layout


def layout_of(view: View, link: LinkRecord, record: ResourceRecord, name: str) -> Layout:
    """Describes one resource, with the nodes that hold each of its shards."""
    references = view.references.get(link.uid, ())
    names = (key.partition(":")[2] for key in references if key.startswith(keys.NAMES))
    leases = Counter(key.split("/")[1] for key in references if key.startswith(keys.PINS))
    holders = (
        Holder(client=lease.client, address=lease.address, pins=pins)
        for lease_id, pins in sorted(leases.items())
        if (lease := view.leases.get(lease_id))
    )
    description = Description(
        container=record.container,
        name=name,
        uid=link.uid,
        spec=record.spec,
        spec_id=spec_from_message(record.spec).id,
        size=record.size,
        shards=record.shard_count,
        replicas=record.replica_count,
        refcount=len(references),
        initialized=bool(record.shards),
        contents_id=0 if record.spec.mutable else int(record.data_id[:16] or "0", 16),
        names=sorted(islice(names, MAX_DESCRIBED)),
        holders=islice(holders, MAX_DESCRIBED),
    )
    return Layout(
        description=description,
        data_id=record.data_id,
        shards=record.shards,
        shard_count=record.shard_count,
        replica_count=record.replica_count,
        sharding=record.sharding,
        generation=record.generation,
        version=max(record.version, link.version),
        name_version=link.version,
        is_unconfirmed=view.is_unconfirmed(link.version),
    )


def answer(view: View, layouts: Iterable[Layout], version: int = 0) -> Layouts:
    """Makes a reply from layouts, with the cluster's nodes and the catalog's version."""
    return Layouts(layouts=layouts, nodes=view.members(), version=version or view.version)
