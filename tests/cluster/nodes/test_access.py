"""The lone server's walk of every RPC, against a node, and the ways in that only a node has."""

import pytest

from tensortable_core.proto.cluster_pb2 import AllocateRequest, CommitRequest, ResolveRequest
from tensortable_core.proto.resource_pb2 import Destination, Pin, Ref, Shard
from tensortable_server import Cluster
from tests.server.access import test_every_rpc as walk
from tests.server.access.test_every_rpc import (  # noqa: F401
    test_a_lease_is_its_own_tokens,
    test_each_level_allows_just_what_it_says,
    test_no_one_field_leads_into_another_container,
    test_no_token_and_an_unknown_token_are_refused,
)
from tests.support.tokens import Guarded


@pytest.fixture(scope="module")
def running(etcd, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    (folder / "peer").touch()
    cluster = Cluster(etcd=etcd.new_cluster_url(), peer_token_file=folder / "peer")
    with Guarded(folder, cluster=cluster) as guarded:
        yield walk.World(guarded)


@pytest.fixture
def world(running):
    running.restock()
    return running


def shard_in(world, container):
    request = ResolveRequest(resources=[Ref(container=container, name="m")])
    (layout,) = world.stubs["* read"].Resolve(request).layouts
    return Shard(uid=layout.description.uid, node=layout.shards[0].nodes[0])


def test_the_walks_shards_are_ones_that_work(world):
    request, _ = walk.request_for("Describe")
    request.resource.shard.CopyFrom(shard_in(world, "ours"))
    assert world.stubs["reader"].outcome("Describe", request).code == "OK"


@walk.every_call
def test_a_shard_of_another_container_is_like_one_that_does_not_exist(world, name):
    ours, theirs = shard_in(world, "ours"), shard_in(world, "theirs")
    absent = Shard(uid="0" * 32, node=ours.node)
    for request, site, _ in walk.variants(name):
        if not isinstance(site, Ref | Destination) or name in ("Publish", "Allocate"):
            continue
        outcomes = []
        for shard in (theirs, absent):
            site.shard.CopyFrom(shard)
            outcomes.append(world.stubs["admin"].outcome(name, request))
        assert outcomes[0] == outcomes[1]


@walk.every_call
def test_a_pin_gives_no_more_than_its_token_has(world, name):
    theirs = shard_in(world, "theirs")
    for request, site, is_written in walk.variants(name):
        if isinstance(site, Ref | Destination):
            site.pin.CopyFrom(world.pin("other admin", "ours"))
            assert world.stubs["admin"].outcome(name, request)[:2] == walk.DENIED
        if isinstance(site, Ref) and is_written and name != "Commit":
            if name == "SetReplicas":
                request.replica_count = 1
            site.pin.CopyFrom(world.pin("mixed", "theirs"))
            site.shard.CopyFrom(theirs)
            for site.container in ("theirs", ""):
                assert world.stubs["mixed"].outcome(name, request)[:2] == walk.DENIED
            site.container = "ours"
            outcome = world.stubs["mixed"].outcome(name, request)
            assert outcome.reason in ("NOT_GRANTED", "LAYOUT_CHANGED", "IN_CLUSTER"), outcome


def test_commit_hands_nothing_to_another_container(world):
    stubs, theirs = world.stubs["mixed"], world.pin("mixed", "theirs")
    (layout,) = stubs.Resolve(ResolveRequest(resources=[Ref(pin=theirs)])).layouts
    draft = {"container": "ours", "pin": Pin(lease=theirs.lease, number=next(walk.numbers))}
    spec = layout.description.spec
    stubs.Allocate(AllocateRequest(destination=draft, spec=spec, shard_count=1, replica_count=1))
    for container in ("ours", "theirs", ""):
        pinned = Ref(container=container, pin=theirs)
        for request in (
            CommitRequest(resource=draft, table=pinned),
            CommitRequest(resource=pinned, destination={"container": "ours", "name": "taken"}),
        ):
            assert stubs.outcome("Commit", request)[:2] == walk.DENIED
