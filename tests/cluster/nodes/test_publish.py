import pytest

import tensortable as tt
from tensortable_core.proto.catalog_pb2 import PublishRequest
from tensortable_core.proto.resource_pb2 import Ref, WriteId
from tests.cluster.nodes.rig import etcd_at, keys_in, mutable
from tests.support.plain import Stubs


def test_all_its_names_change_at_one_revision(start, url):
    _, client = start(1)
    first, second = mutable(client, "a"), mutable(client, "b")
    client.publish({"a": second, "b": first, "c": first})
    with etcd_at(url) as etcd:
        entries, _ = etcd.get_all()
    revisions = [it.revision for it in entries if it.key.startswith(("names/", "head"))]
    assert revisions == [revisions[0]] * 4


def test_a_retry_on_another_node_takes_effect_once(start):
    nodes, client = start()
    uids = [mutable(client, name).info().uid for name in "ab"]
    swap = PublishRequest(
        write_id=WriteId(writer=b"w" * 16, sequence=2),
        names={"a": Ref(name="b"), "b": Ref(name="a")},
    )
    versions = set()
    for server in nodes.servers[:2]:
        with Stubs(server.address) as stubs:
            versions.add(stubs.Publish(swap).version)
    assert len(versions) == 1
    swap.write_id.sequence = 1
    with Stubs(nodes.servers[2].address) as stubs:
        assert stubs.refusal("Publish", swap).reason == "SUPERSEDED"
    assert [each.uid for each in client.list_resources()] == uids[::-1]


def test_past_etcds_limit_it_is_refused_whole(start, url):
    _, client = start(1)
    table = mutable(client, "a")
    with pytest.raises(tt.InvalidArgumentError, match="--max-txn-ops") as caught:
        client.publish({f"n{number}": table for number in range(127)})
    assert caught.value.reason == "OVER_LIMIT"
    assert list(keys_in(url, "names/")) == ["default:a"]
    client.publish({f"n{number}": table for number in range(126)})
    assert len(keys_in(url, "names/")) == 127
