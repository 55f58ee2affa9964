"""The shards see the caller's own token and trace context."""

import grpc
import pytest

import tensortable as tt
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.tables_pb2 import FindRequest, FindResponse, InsertRequest
from tensortable_server import Cluster, Server
from tensortable_server.access.token_edits import add_token
from tensortable_server.access.tokens import Level
from tensortable_server.monitoring import slow_calls
from tests.cluster.nodes.rig import KEYS, mutable
from tests.cluster.nodes.test_security import pem  # noqa: F401
from tests.support.cluster import Nodes
from tests.support.plain import Stubs, tensor
from tests.support.processes import wait_until

FIND = FindRequest(table=Ref(name="counts"), keys=tensor(KEYS))
INSERT = InsertRequest(table=Ref(name="counts"), keys=tensor(KEYS), values=[tensor(KEYS)])


@pytest.fixture
def guarded(tmp_path):
    """The options of nodes with tokens, and a token that may write."""
    tokens, peer_token = tmp_path / "tokens", tmp_path / "peer-token"
    peer_token.write_text(add_token(tokens, {"*": Level.READ}, None)[1])
    writer = add_token(tokens, {"default": Level.WRITE}, None)[1]
    return {"tokens": tokens, "cluster": {"peer_token_file": peer_token}}, writer


def test_a_shard_checks_the_callers_token_and_not_the_nodes(url, tmp_path, stack, guarded, caplog):
    caplog.set_level("DEBUG")
    options, writer = guarded
    nodes = stack.enter_context(Nodes(url, 1, **options))
    mutable(stack.enter_context(tt.connect(nodes.address, token=writer)))
    # Only the node without the shard knows the second token.
    (own := tmp_path / "own").write_bytes(options["tokens"].read_bytes())
    stranger = add_token(own, {"*": Level.ADMIN}, None)[1]
    entry = stack.enter_context(Server(tokens=own, cluster=Cluster(etcd=url, **options["cluster"])))
    with Stubs(entry.address, writer) as stubs:
        stubs.Insert(INSERT)
        assert stubs.Find(FIND).values[0] == tensor(KEYS)
    with Stubs(entry.address, stranger) as stubs:
        assert stubs.refusal("Find", FIND)[:2] == ("UNAUTHENTICATED", "BAD_TOKEN")
    assert writer not in caplog.text


@pytest.mark.parametrize("insecure", [False, True])
def test_a_token_leaves_loopback_in_the_clear_only_if_insecure(
    url, stack, guarded, monkeypatch, insecure
):
    options, writer = guarded
    nodes = stack.enter_context(Nodes(url, 1, insecure=insecure, **options))
    mutable(stack.enter_context(tt.connect(nodes.address, token=writer)))
    # The node takes itself for another machine.
    monkeypatch.setattr("tensortable._transport.endpoint.is_loopback", lambda address: False)
    with Stubs(nodes.address, writer) as stubs:
        assert stubs.outcome("Find", FIND).reason == (None if insecure else "INSECURE")


def test_a_node_forwards_with_its_own_certificate(url, stack, pem):  # noqa: F811
    options = {"tls_cert": pem["cert"], "tls_key": pem["key"], "tls_client_ca": pem["ca"]}
    nodes = stack.enter_context(Nodes(url, 2, **options))
    tls = tt.Tls(pem["ca"], pem["cert"], pem["key"])
    mutable(stack.enter_context(tt.connect(nodes.address, tls=tls)), shards=2)
    files = (pem[name].read_bytes() for name in ("ca", "key", "cert"))
    credentials = grpc.ssl_channel_credentials(*files)
    with grpc.secure_channel(
        nodes.address, credentials, [("grpc.enable_http_proxy", 0)]
    ) as channel:
        answer = channel.unary_unary("/tensortable.v1.Tables/Find")(FIND.SerializeToString())
    assert FindResponse.FromString(answer).values[0] == tensor(KEYS * 10)


def test_the_shards_get_the_callers_trace_context(start, caplog, monkeypatch):
    monkeypatch.setattr(slow_calls, "_MOST_LINES", 1000)
    nodes, client = start(1, slow_call_seconds=0)
    mutable(client, shards=2)
    metadata = [("traceparent", f"00-{'a' * 32}-{'b' * 16}-01")]
    caplog.set_level("INFO")
    with Stubs(nodes.address) as stubs:
        call = stubs.channel.unary_unary("/tensortable.v1.Tables/Insert")
        call(INSERT.SerializeToString(), metadata=metadata)

    def traced():
        return [it for it in caplog.messages if "Tables/Insert" in it and "a" * 32 in it]

    wait_until(lambda: len(traced()) == 3, "the node's line and each shard's")
