"""Here a lone server's tests run on three nodes, with all that can be sharded and replicated."""

import inspect

import pytest

import tensortable as tt
from tests.server.conftest import embedding, ref, table  # noqa: F401
from tests.support.cluster import Balancer, Nodes
from tests.support.plain import Stubs


@pytest.fixture(scope="package")
def server(etcd):
    with Nodes(etcd.new_cluster_url()) as nodes:
        yield nodes


@pytest.fixture(scope="package")
def stubs(server):
    with Balancer(server.servers) as balancer, Stubs(balancer.address) as connected:
        yield connected


@pytest.fixture(autouse=True)
def spread(monkeypatch):
    """What a resource gets unless its test says otherwise."""
    defaults = {"shards": 3, "replicas": 2}
    makers = ("create_table", "create_embedding", "load_table", "load_embedding", "open_load")
    for kind, name in [
        *((tt.Client, name) for name in makers),
        (tt.Table, "copy"),
        (tt.Embedding, "copy"),
    ]:
        monkeypatch.setattr(kind, name, spreading(getattr(kind, name), defaults))
    return defaults


def spreading(make, defaults):
    is_mutable = inspect.signature(make).parameters["mutable"].default

    def spread(*given, **named):
        # These loads keep the shards and replicas of the table that they write.
        keeps = named.get("merge") or (named.get("replace") and "mutable" not in named)
        if named.get("max_rows") is None and not (keeps and make.__name__ == "load_table"):
            named.setdefault("shards", defaults["shards"])
            named.setdefault(
                "replicas", 1 if named.get("mutable", is_mutable) else defaults["replicas"]
            )
        return make(*given, **named)

    return spread
