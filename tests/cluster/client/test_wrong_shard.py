"""Plain gRPC calls that send keys to a shard that does not own them."""

import numpy as np
import pytest

import tensortable as tt
from tensortable_core.proto.batches_pb2 import BatchRequest, Step, WriteBatchRequest
from tensortable_core.proto.cluster_pb2 import ResolveRequest
from tensortable_core.proto.resource_pb2 import Destination, Ref, Shard
from tensortable_core.proto.rows_pb2 import AddRequest, ApplyGradientsRequest, CopyRequest
from tensortable_core.proto.tables_pb2 import FillRequest, FindRequest, InsertRequest, RemoveRequest
from tests.cluster.client.samples import KEYS, SHARDS, counters
from tests.support.plain import Stubs, array_of, tensor

OWN, FOREIGN = (int(KEYS[shard == SHARDS][0]) for shard in (0, 1))


@pytest.fixture
def first_shard(nodes, container):
    """Gives the stubs of the node that has a name's shard 0, and the Ref for that shard."""
    opened = []

    def call(name):
        with Stubs(nodes.address) as any_node:
            answer = any_node.Resolve(
                ResolveRequest(resources=[Ref(container=container, name=name)])
            )
        (layout,) = answer.layouts
        node = layout.shards[0].nodes[0]
        opened.append(Stubs(next(each.address for each in answer.nodes if each.id == node)))
        shard = Shard(uid=layout.description.uid, number=0, node=node, version=layout.version)
        return opened[-1], Ref(container=container, name=name, shard=shard)

    yield call
    for stubs in opened:
        stubs.channel.close()


@pytest.mark.parametrize("tunnelled", [False, True])
def test_no_call_takes_another_shards_key(client, first_shard, tunnelled):
    table = counters(client, "t")
    stubs, ref = first_shard("t")
    keys, ones = tensor([OWN, FOREIGN]), tensor([1.0, 1.0])
    find = FindRequest(table=ref, keys=keys, defaults=[tensor(7.0)])
    step = ApplyGradientsRequest(resource=ref, keys=keys, gradients=ones)
    for name, request in {
        "Insert": InsertRequest(table=ref, keys=keys, values=[ones]),
        "Remove": RemoveRequest(table=ref, keys=keys),
        "Add": AddRequest(resource=ref, keys=keys, deltas=ones),
        "ApplyGradients": step,
        "Assign": FillRequest(table=ref, keys=keys, values=[ones], commit=True),
        "StreamFind": find,
        "RunBatch": BatchRequest(steps=[Step(find=find)]),
        "RunWriteBatch": WriteBatchRequest(steps=[Step(apply_gradients=step)]),
    }.items():
        refusal = stubs.outcome(name, request, tunnelled=tunnelled)
        assert (name, refusal.reason) == (name, "WRONG_SHARD")
        assert f"the key {FOREIGN} belongs to shard 1 of 3" in refusal.message
    assert (table.size(), table.find(KEYS).any()) == (len(KEYS), False)
    stubs.Insert(InsertRequest(table=ref, keys=tensor([OWN]), values=[tensor([5.0])]))
    assert table.find(OWN) == 5


def test_a_later_part_of_an_upload_is_checked_too(client, first_shard):
    table = counters(client, "t")
    stubs, ref = first_shard("t")
    first = FillRequest(table=ref, keys=tensor([OWN]), values=[tensor([1.0])])
    second = FillRequest(keys=tensor([FOREIGN]), values=[tensor([1.0])], commit=True)
    assert stubs.refusal("Assign", first, second).reason == "WRONG_SHARD"
    assert table.size() == len(KEYS)


def test_a_shard_is_not_copied_to_another_number(client, container, first_shard):
    counters(client, "t")
    stubs, ref = first_shard("t")
    destination = Destination(container=container, shard=ref.shard)
    destination.shard.number = 1
    copy = CopyRequest(resource=ref, destination=destination, mutable=True)
    assert stubs.refusal("Copy", copy).reason == "WRONG_SHARD"


def test_one_shards_oov_buckets_start_at_the_whole_size(client, first_shard):
    known = KEYS[KEYS != OWN]
    vocab = client.create_table(
        "v", key_dtype="int64", value_dtype="int64", mutable=False, shards=3
    )
    vocab.initialize(known, np.arange(len(known)))
    stubs, ref = first_shard("v")
    answer = stubs.Find(FindRequest(table=ref, keys=tensor([OWN]), oov_buckets=1))
    assert array_of(answer.values[0]).tolist() == [len(known)]


def test_a_buckets_id_on_a_shard_with_none_of_the_keys_is_noticed(client):
    vocab = client.create_table(
        "v", key_dtype="int64", value_dtype="int64", mutable=False, shards=3
    )
    vocab.initialize([OWN, FOREIGN], [1, 2])
    with pytest.raises(tt.InvalidArgumentError, match="the id 2, which a key"):
        vocab.find([OWN], tt.OovBuckets(1))
